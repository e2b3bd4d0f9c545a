#include "membership.hpp"

#include <coppice/survey.hpp>

#include <algorithm>
#include <chrono>
#include <utility>

#include "text.hpp"
#include "wire.hpp"

namespace cp {

using namespace std::chrono_literals;

membership::era::era(coppice::communicator job, bool stands, const std::shared_ptr<doorbell>& bell)
    : comm(std::move(job)), mail(comm, stands, bell) {
  comm.use_progress_thread();
  for (int rank = 0; rank < comm.size(); ++rank) places[comm.job_rank(rank)] = rank;
}

membership::circle::circle(coppice::communicator group, std::vector<int> members,
                           std::shared_ptr<doorbell> bell)
    : group_(std::move(group)), members_(std::move(members)) {
  grown_ = std::async(std::launch::async, [this, bell = std::move(bell)] {
    std::optional<coppice::communicator> grown;
    try {
      coppice::communicator next = group_.grow({.quorum = coppice::quorum::none});
      if (next.size() > group_.size()) grown = std::move(next);
    } catch (const coppice::error&) {
      grown.reset();  // the leader makes another circle
    }
    bell->ring();
    return grown;
  });
}

void membership::circle::break_up() {
  if (!std::exchange(broken_, true)) group_.revoke();
}

bool membership::circle::is_over() const { return is_ready(grown_); }

membership::membership(coppice::communicator comm, bool stands, std::shared_ptr<doorbell> bell,
                       joiner join)
    : stands_(stands),
      bell_(std::move(bell)),
      join_(std::move(join)),
      now_(std::make_unique<era>(std::move(comm), stands, bell_)) {
  // Growing ends the seconds in which a rank that is claimed twice is found out.
  const bool is_whole = now_->comm.size() == job_size();
  next_circle_ = now() + (is_whole && !stands ? 3s : 0s);
}

int membership::leader() const { return stands_ ? ranks().front() : 0; }

std::vector<int> membership::ranks() const {
  std::vector<int> here;
  for (const auto& [rank, place] : now_->places) {
    if (!now_->mail.is_lost(place)) here.push_back(rank);
  }
  return here;
}

bool membership::is_here(int rank) const {
  return now_->places.contains(rank) && !now_->mail.is_lost(now_->places.at(rank));
}

coppice::duration membership::longest_round_trip() const {
  const coppice::network net = coppice::network_of(now_->comm);
  const int own = now_->comm.rank();
  coppice::duration longest{0};
  for (int other = 0; other < net.size(); ++other) {
    if (other == own || !coppice::are_linked(now_->comm, own, other)) continue;
    longest = std::max(longest, net.latency(own, other) + net.latency(other, own));
  }
  return longest;
}

std::vector<int> membership::dependents() const {
  std::vector<int> here;
  for (const int place : now_->mail.dependents()) {
    if (!now_->mail.is_lost(place)) here.push_back(now_->comm.job_rank(place));
  }
  return here;
}

int membership::upstream() const {
  return stands_ ? leader() : now_->comm.job_rank(now_->mail.way_to(0));
}

bool membership::is_fetching(int rank) const {
  return now_->running && now_->places.contains(rank) &&
         running()->is_fetching(now_->places.at(rank));
}

std::vector<int> membership::left_out_of(const era& former) const {
  std::vector<int> out;
  for (const auto& [rank, place] : former.places) {
    if (former.mail.has_line_to(place) && !former.mail.is_lost(place) &&
        !now_->places.contains(rank)) {
      out.push_back(rank);
    }
  }
  return out;
}

std::vector<int> membership::left_out() const {
  std::vector<int> all;
  for (const std::unique_ptr<era>& each : former_) {
    for (const int rank : left_out_of(*each)) all.push_back(rank);
  }
  return all;
}

void membership::send(int rank, letter message) {
  era* way = now_.get();
  for (auto each = former_.rbegin(); !way->places.contains(rank); ++each) {
    if (each == former_.rend()) return;
    way = each->get();
  }
  way->mail.send(way->places.at(rank), std::move(message));
}

void membership::send_to_others(const letter& message) {
  for (const int rank : ranks()) {
    if (rank != me()) send(rank, message);
  }
}

template <class Thing>
void membership::discard(std::unique_ptr<Thing> thing) {
  chores_.remove_if(is_ready<void>);
  if (!thing) return;
  chores_.push_back(
      std::async(std::launch::async, [gone = std::move(thing)]() mutable { gone.reset(); }));
}

void membership::replicate(std::shared_ptr<cargo> load) {
  // The ranks of a standing job are all connected anyway, and their source leaves.
  const std::optional<int> hub = stands_ || !is_fully_linked() ? std::nullopt : std::optional(0);
  discard(
      std::exchange(now_->running, std::make_unique<exchange>(now_->comm, std::move(load), hub)));
}

std::vector<letter> membership::work() {
  if (const auto away = now() - std::exchange(last_work_, now()); away > 1s) {
    woke_ = now();
    dazed_until_ = std::min(woke_ + away, woke_ + 10s);
  }
  std::vector<letter> letters;
  tend_circles();
  tend_joining(letters);
  read(*now_, letters);
  for (std::unique_ptr<era>& each : former_) {
    read(*each, letters);
    // Others may move a little later, and must not take this rank for lost.
    if (now() - each->ended > 5s && left_out_of(*each).empty()) discard(std::move(each));
  }
  former_.remove(nullptr);
  if (is_joining() || is_closed_) return letters;
  if (stands_) scout_.count(receivers());
  if (scout_.has_found()) {
    send_to_others({topic::moved});
    join_again();
  } else if (stands_ && was_left_behind()) {
    join_again();
  } else if (leader() == me()) {
    lead();
  }
  return letters;
}

void membership::read(era& from, std::vector<letter>& letters) {
  const bool is_current = &from == now_.get();
  for (letter& came : from.mail.take()) {
    if (came.what >= topic::lost) {
      const int rank = from.comm.job_rank(static_cast<int>(came.number));
      if (!is_current && now_->places.contains(rank)) continue;
      if (is_current) note_loss(rank, came.what == topic::silenced);
      letters.push_back({came.what, 0, static_cast<std::uint64_t>(rank), std::move(came.text)});
      continue;
    }
    from.heard[came.from] = now();
    came.from = from.comm.job_rank(came.from);
    strangers_.erase(came.from);
    // Until then, the side that it has joined may be stranded too.
    if (came.what == topic::welcome && std::exchange(awaits_welcome_, false)) scout_ = {};
    if (came.what == topic::guest) guests_.insert(came.from);
    if (came.what == topic::circle) {
      std::vector<int> members;
      unpack(came.text, members);
      if (!is_current || is_closed_) continue;
      circles_.emplace_back(from.comm.group(members, static_cast<std::uint32_t>(came.number)),
                            members, bell_);
    } else if (came.what == topic::moved) {
      if (is_current && !is_joining() && !is_closed_) join_again();
    } else {
      letters.push_back(std::move(came));
    }
  }
}

void membership::note_loss(int rank, bool by_silence) {
  next_circle_ = std::max(next_circle_, now() + 300ms);
  if (!stands_ || is_guest(rank)) return;
  const bool is_doubtful = by_silence || now() < dazed_until_;
  if (is_doubtful) doubts_.push_back(now());
  // Every receiver speaks to its leader, and a scout does not.
  const bool was_scout = !is_doubtful && rank > me() && leader() == me() &&
                         now_->heard[now_->places.at(rank)] == instant{};
  if (!was_scout) scout_.note_loss(is_doubtful);
}

std::size_t membership::receivers() const {
  return std::ranges::count_if(
      ranks(), [&](int rank) { return !is_guest(rank) && !strangers_.contains(rank); });
}

void membership::tend_circles() {
  std::optional<coppice::communicator> grown;
  circles_.remove_if([&](circle& each) {
    if (!each.is_over()) return false;
    if (std::optional<coppice::communicator> next = each.take()) grown = std::move(next);
    return true;
  });
  if (!grown) return;
  const bool led = leader() == me();
  move_to(std::move(*grown));
  if (!led) return;
  for (const int rank : ranks()) {
    if (!former_.back()->places.contains(rank)) strangers_.insert(rank);
  }
  for (const int rank : left_out_of(*former_.back())) send(rank, {topic::moved});
}

void membership::lead() {
  if (!now_->mail.is_fully_linked() || scout_.is_out()) return;
  // A publisher that is here would be left alone if the scout found another job.
  if (scout_.is_due() && receivers() == ranks().size()) {
    for (circle& each : circles_) each.break_up();
    if (circles_.empty() && (!looking_.valid() || is_ready(looking_))) scout_.set_out(join_);
    return;
  }
  if (circles_.empty() && (now() < next_circle_ || !has_joiners())) return;
  std::vector<int> fit;
  for (const auto& [rank, place] : now_->places) {
    const instant heard = std::max({now_->heard[place], now_->began, woke_});
    if (rank == me() || (is_here(rank) && now() - heard < 1500ms)) fit.push_back(place);
  }
  for (circle& each : circles_) {
    if (each.members() != fit) each.break_up();
  }
  if (!circles_.empty()) return;
  // Leaders follow each other, and their keys must differ.
  const std::uint32_t key = static_cast<std::uint32_t>(now_->comm.rank()) << 20U | ++circles_made_;
  circles_.emplace_back(now_->comm.group(fit, key), fit, bell_);
  for (const int place : std::span(fit).subspan(1)) {
    now_->mail.send(place, {topic::circle, 0, key, packed(fit)});
  }
}

/// It only begins to look, or says what the last look has found.
bool membership::has_joiners() {
  if (!looking_.valid()) {
    looking_ = std::async(std::launch::async, [alone = now_->comm.group({now_->comm.rank()}),
                                               bell = bell_]() mutable {
      const bool found = coppice::communicator(std::move(alone)).has_joiners();
      if (found) bell->ring();
      return found;
    });
  }
  if (!is_ready(looking_)) return false;
  next_circle_ = now() + 250ms;
  return looking_.get();
}

/// The others have given this rank up, or it is on the smaller side of a cut.
bool membership::was_left_behind() const {
  const auto is_recent = [](instant then) { return now() - then < 10s; };
  return std::cmp_greater(std::ranges::count_if(doubts_, is_recent), receivers());
}

void membership::join_again() {
  for (circle& each : circles_) each.break_up();
  joining_ = detached([join = join_] { return join({}); });
}

void membership::tend_joining(std::vector<letter>& letters) {
  if (!is_joining() || !is_ready(joining_)) return;
  try {
    move_to(joining_.get());
    awaits_welcome_ = true;
  } catch (const coppice::error& why) {
    if (!stands_) return letters.push_back({topic::lost, 0, 0, printable(why.what())});
    say("still trying to join the job again: " + printable(why.what()));
    doubts_.clear();
    scout_.count(receivers());
    if (!scout_.give_up_waiting()) join_again();
  }
}

void membership::move_to(coppice::communicator comm) {
  for (circle& each : circles_) each.break_up();
  if (now_->running) now_->running->stop();
  now_->ended = now();
  former_.push_back(std::exchange(now_, std::make_unique<era>(std::move(comm), stands_, bell_)));
  doubts_.clear();
  strangers_.clear();
  const std::vector<int> out = left_out();
  std::erase_if(guests_, [&](int rank) {
    return !now_->places.contains(rank) && std::ranges::count(out, rank) == 0;
  });
  has_moved_ = true;
}

bool membership::close_door() {
  is_closed_ = true;
  for (circle& each : circles_) each.break_up();
  return circles_.empty();
}

}  // namespace cp
