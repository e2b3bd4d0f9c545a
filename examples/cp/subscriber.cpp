#include "subscriber.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "hook.hpp"
#include "receiver.hpp"
#include "wire.hpp"

namespace cp {

subscriber::subscriber(coppice::communicator comm, const settings& asked, std::optional<int> number,
                       joiner join)
    : agent(std::move(comm), asked.stays, std::move(join)), asked_(asked) {
  if (!stands_ && !members_.is_here(0)) {
    throw std::runtime_error("rank 0, which has the source, is missing");
  }
  own_.number = number.value_or(own_.number);
  start();
}

outcome subscriber::run() {
  while (const std::shared_ptr<intake> coming = await_edition()) {
    take(*coming);
    if (!stands_) break;
    const std::string& cause = report_.error.empty() ? report_.hook_error : report_.error;
    const std::string flaw = cause.empty() ? " is incomplete" : ": " + cause;
    say(report_.host + ": " + report_.path + ": version " + std::to_string(coming->head().serial) +
        (report_.result == outcome::complete ? " is in place" : flaw));
    retry_once_unlocked();
  }
  return conclude();
}

std::shared_ptr<intake> subscriber::await_edition() {
  lock held(mutex_);
  await(held, [&] { return is_due_ || (!stands_ && !has_source()); });
  if (!std::exchange(is_due_, false)) return nullptr;
  was_cut_off_ = false;
  latest_->begin();
  own_.reached = stage::working;
  told_.erase(topic::report);
  progress.begin(phase::preparing, 0);
  return latest_;
}

void subscriber::take(intake& coming) {
  rank_report report;
  {
    const lock held(mutex_);
    report = {.number = own_.number,
              .host = printable(own_.host.data()),
              .path = printable(asked_.destination)};
  }
  try {
    report.result = copy(coming, report);
  } catch (const cut_off& why) {
    report.error = why.what();
  } catch (const bad_manifest& why) {
    report.error = why.what();
  }
  reach(coming, stage::written, report.result);
  {
    const lock held(mutex_);
    const bool may_try_again = stands_ && was_cut_off_;
    may_try_again ? coming.rest() : coming.finish();
  }
  if (report.result == outcome::complete && !asked_.hook.empty() && !source_.empty()) {
    progress.enter(phase::hook);
    report.hook_error = run_hook(asked_, source_);
    if (!report.hook_error.empty()) report.result = outcome::partial;
  }
  progress.enter(phase::done);
  report_ = std::move(report);
  const lock held(mutex_);
  if (&coming != latest_.get()) return;
  own_.reached = stage::done;
  send_status(chair_rank(), coming.head().id, true);
  tell_chair({topic::report, 0, static_cast<std::uint64_t>(report_.result), report_.encode()});
}

chair_line subscriber::line_for(const intake& coming) {
  chair_line line;
  line.ask = [&](const question& asked) { return ask(coming, asked); };
  line.demand = [&](const std::vector<std::uint32_t>& pages) {
    const lock held(mutex_);
    if (&coming == latest_.get()) tell_chair({topic::demand, 0, 0, packed(pages)});
  };
  line.stand = [this](std::shared_ptr<const seat> place, const digest& terms) {
    const lock held(mutex_);
    own_.place = place ? place->print() : footprint{};
    own_.terms = terms;
    own_.writes = false;  // or two that both try again would wait for each other
    seat_ = std::move(place);
  };
  line.write = [&] {
    const lock held(mutex_);
    own_.writes = &coming == latest_.get();
  };
  return line;
}

/// Leaves `source_` empty unless the hook is to run.
outcome subscriber::copy(intake& coming, rank_report& report) {
  source_.clear();
  const listing& told = coming.await_listing();
  if (!told.error.empty()) {
    report.error = "rank 0 has nothing to give: " + told.error;
    return outcome::failed;
  }
  if (!told.options.dry_run) source_ = told.source;
  chair_line line = line_for(coming);
  // Sharers meet a lock one after another, so waiting for a writer that fails counts as well.
  instant waits_since = instant::max();
  for (;; line.is_late = true) {
    {
      const lock held(mutex_);
      line.can_search = !stands_ || has_source();
      line.ranks = members_.job_size();
    }
    const rank_report blank = report;
    outcome own = outcome::failed;
    try {
      own = receiver(line, asked_, coming, report, progress).run();
    } catch (const locked_out& why) {
      report = blank;
      waits_since = std::min(waits_since, now());
      await_lock(coming, why, waits_since);
      continue;
    }
    if (!report.error.empty()) return outcome::failed;
    if (report.written_by == report.number || report.written_by == coming.head().publisher) {
      return own;
    }
    coming.rest();
    waits_since = std::min(waits_since, now());
    const std::optional<outcome> theirs = await_writer(coming, report.written_by);
    if (theirs != outcome::failed) waits_since = instant::max();
    // A late rank's claim may have disturbed the writer's last touches, so it looks for itself.
    // So does one that alone was told to flush, and one whose writer may succeed only later.
    const bool looks = line.is_late || (asked_.options.sync && !told.options.sync) ||
                       (stands_ && theirs == outcome::failed);
    if (theirs && !looks) return *theirs;
    report = blank;
  }
}

/// A chair has a rank wait for any writer that it knows. So while there is one, a lock that lasts
/// is a stranger's, or that of a rank which was given up and may never wake. Without one, ranks
/// take turns by the lock, and each turn may last as long as a rank may be silent.
void subscriber::await_lock(intake& coming, const locked_out& why, instant since) {
  using namespace std::chrono_literals;
  coming.rest();
  const auto gives_up = [&, turn = now()] {
    if (&coming != latest_.get()) throw cut_off("a later version has come");
    const bool has_chair = stands_ || has_source();
    return now() - since >= 10s && (has_chair || now() - turn >= members_.timeout());
  };
  lock held(mutex_);
  if (await_unlocking(held, *why.lock, gives_up)) return;
  was_cut_off_ = true;  // so it goes on fetching
  lock_in_way_ = why.lock;
  throw cut_off(why.what());
}

void subscriber::retry_once_unlocked() {
  const std::shared_ptr<descriptor> file = std::exchange(lock_in_way_, nullptr);
  lock held(mutex_);
  if (file && await_unlocking(held, *file, [&] { return is_due_; })) is_due_ = true;
}

/// Returns false if it `gives_up` first. The disk may hang, so the agent goes on while it looks.
bool subscriber::await_unlocking(lock& held, const descriptor& file,
                                 const std::function<bool()>& gives_up) {
  for (;;) {
    held.unlock();
    const bool is_free = !is_locked(file);
    held.lock();
    if (is_free || gives_up()) return is_free;
    await(held, [next = now() + std::chrono::milliseconds(50)] { return now() >= next; });
  }
}

/// Empty if the writer is lost, or there is nobody to say how it fared.
std::optional<outcome> subscriber::await_writer(intake& coming, int writer) {
  const answer given = ask(coming, {query::writer, static_cast<std::uint64_t>(writer)});
  if (given.what == ruling::written) return static_cast<outcome>(given.number);
  lock held(mutex_);
  await(held, [&] { return given.what != ruling::unanswered || !members_.is_fetching(writer); });
  return std::nullopt;
}

answer subscriber::ask(const intake& coming, const question& asked) {
  lock held(mutex_);
  const auto is_outdated = [&] { return &coming != latest_.get(); };
  if (!is_outdated()) {
    answer_.reset();
    send_status(chair_rank(), coming.head().id, true);
    tell_chair({topic::question, 0, ++questions_, packed(asked.what, asked.number, asked.text)});
    await(held, [&] { return answer_ || is_outdated() || (!stands_ && !has_source()); });
    told_.erase(topic::question);
  }
  if (is_outdated()) throw cut_off("a later version has come");
  return answer_.value_or(answer{ruling::unanswered});
}

void subscriber::reach(const intake& coming, stage step, outcome result) {
  const lock held(mutex_);
  if (&coming != latest_.get()) return;
  own_.reached = step;
  own_.result = static_cast<std::uint8_t>(result);
  send_status(chair_rank(), coming.head().id, true);
}

/// It stays to serve the others: until rank 0 has heard from all, or else for as long as any fetch.
outcome subscriber::conclude() {
  lock held(mutex_);
  await(held, [&] {
    return verdict_ || (!has_source() && (!members_.running() || members_.running()->is_over()));
  });
  members_.close_door();
  if (!verdict_) {
    const bool is_whole = report_.result == outcome::complete;
    say(is_whole ? "the copy here is complete, but " + source_lost() : source_lost());
    return is_whole ? outcome::complete : outcome::failed;
  }
  if (verdict_->first == outcome::complete) return outcome::complete;
  const std::string& cause = report_.error.empty() ? report_.hook_error : report_.error;
  say(report_.host + ": " + report_.path + ": " +
      (cause.empty() ? "the copy is incomplete" : cause));
  return verdict_->second;
}

bool subscriber::has_source() const {
  if (!stands_) return loss_.empty();
  return latest_ && members_.is_here(static_cast<int>(latest_->head().publisher));
}

int subscriber::chair_rank() const {
  return stands_ && has_source() ? static_cast<int>(latest_->head().publisher) : members_.leader();
}

std::string subscriber::source_lost() const {
  if (stands_) return "its publisher has gone";
  return "rank 0, which has the source, was lost or went on without this rank: " + loss_;
}

void subscriber::tell_chair(letter message) {
  message.edition = latest_->head().id;
  told_[message.what] = message;
  repeat_at_ = now() + std::chrono::seconds(1);
  members_.send(chair_rank(), std::move(message));
}

void subscriber::settle_in() {
  told_to_ = -1;
  if (latest_) {
    members_.replicate(latest_);
    is_due_ = is_due_ || (stands_ && was_cut_off_);
    for (const int rank : members_.ranks()) deputy_->admit(rank);
  }
  has_greeted_ = false;
}

/// The leader does it, and so does the next, since that one may have been lost before it could.
void subscriber::greet() {
  if (!stands_ || members_.leader() != members_.me() || std::exchange(has_greeted_, true)) return;
  if (latest_) members_.send_to_others({topic::offer, 0, 0, packed(latest_->head())});
  if (members_.is_stranded()) return members_.send_to_others({topic::refusal});
  std::vector<status> absent;
  for (const int rank : members_.left_out()) {
    if (others_.contains(rank) && !members_.is_guest(rank)) absent.push_back(others_[rank]);
  }
  members_.send_to_others({topic::welcome, 0, 1, packed(absent)});
}

void subscriber::adopt(const edition& head) {
  if (latest_) latest_->set_cut_off("a later version has come");
  latest_ =
      std::make_shared<intake>(head, !members_.dependents().empty(), members_.longest_round_trip());
  is_due_ = true;
  own_.reached = stage::working;
  own_.writes = false;
  told_.clear();
  deputy_ = std::make_unique<chair>([this, id = head.id](int rank, letter message) {
    message.edition = id;
    members_.send(rank, std::move(message));
  });
  for (const int rank : members_.ranks()) deputy_->admit(rank);
  members_.replicate(latest_);
}

void subscriber::hear(const letter& came) {
  if (came.what == topic::welcome) return check_welcome(came);
  if (came.what == topic::status) return hear_status(came);
  if (came.what >= topic::lost) {
    const int rank = static_cast<int>(came.number);
    if (rank == 0) loss_ = came.text;
    others_.erase(rank);
    if (deputy_) deputy_->lose(came);
    return;
  }
  if (came.what == topic::offer) {
    if (!members_.is_here(came.from)) return;  // it was left out, and can serve nobody
    edition head;
    unpack(came.text, head);
    if (!latest_ || head.is_after(latest_->head())) {
      adopt(head);
      // The publisher may be lost before all have heard of it.
      if (stands_ && members_.leader() == members_.me()) members_.send_to_others(came);
    } else if (head.id != latest_->head().id) {
      members_.send(came.from, {topic::offer, 0, 0, packed(latest_->head())});
    }
    return;
  }
  if (came.what == topic::verdict) {
    auto& [here, for_all] = verdict_.emplace();
    unpack(came.text, here, for_all);
  } else if (!latest_ || came.edition != latest_->head().id) {
    return;
  } else if (came.what == topic::answer) {
    if (came.number != questions_ || answer_) return;
    answer& given = answer_.emplace();
    unpack(came.text, given.what, given.number, given.text);
  } else if (came.what == topic::look) {
    look_for_claim(came);
  } else if (came.what == topic::question || came.what == topic::seen) {
    deputy_->hear(came.from, came);
  }
}

void subscriber::hear_status(const letter& came) {
  status said;
  unpack(came.text, said);
  said.host.back() = '\0';
  if (others_.insert_or_assign(came.from, said).second) {
    std::erase_if(others_, [&](const auto& each) {
      return each.first < came.from && each.second.number == said.number;
    });
  }
  if (stands_ && latest_ && came.edition == latest_->head().id) deputy_->hear(came.from, came);
}

void subscriber::look_for_claim(const letter& came) {
  looks_.emplace_back(
      came, std::async(std::launch::async, [place = seat_, names = came.text, bell = bell_] {
        const sighting seen = place ? place->look_for(names) : sighting::nowhere;
        bell->ring();
        return seen;
      }));
}

void subscriber::work() {
  greet();
  const std::uint64_t id = latest_ ? latest_->head().id : 0;
  if (latest_) {
    std::size_t beyond = intake::past_all;
    for (const int rank : members_.dependents()) beyond = std::min(beyond, others_[rank].front);
    latest_->set_front_beyond(beyond);
    own_.front = latest_->front();
    latest_->set_orphaned(!has_source());
    const std::string why = members_.running() ? members_.running()->failure() : "";
    if (!why.empty() && !was_cut_off_ && own_.reached == stage::working) {
      was_cut_off_ = true;
      latest_->set_cut_off(has_source() ? why : source_lost() + ", and " + why);
    }
    if (!members_.may_be_left_behind()) deputy_->work();  // or a later version may be in place
  }
  const bool is_new_chair = std::exchange(told_to_, chair_rank()) != chair_rank();
  send_status(chair_rank(), id, is_new_chair);
  const bool repeats = now() >= repeat_at_;
  if (repeats) repeat_at_ = now() + std::chrono::seconds(1);
  for (const auto& [what, message] : told_) {
    if (is_new_chair || (repeats && stands_ && what == topic::question)) {
      members_.send(chair_rank(), message);
    }
  }
  looks_.remove_if([&](auto& each) {
    auto& [asked, seen] = each;
    if (!is_ready(seen)) return false;
    members_.send(asked.from, {topic::seen, asked.edition, asked.number, packed(seen.get())});
    return true;
  });
}

void subscriber::give_up(const std::string& cause) {
  if (latest_) latest_->set_cut_off(cause);
}

}  // namespace cp
