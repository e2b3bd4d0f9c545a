#include "chair.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "wire.hpp"

namespace cp {
namespace {

// How long the others wait for a rank that says nothing, and for one whose disk keeps it.
constexpr std::chrono::milliseconds wait_for_silent{1500};
constexpr std::chrono::seconds wait_for_busy{3};
constexpr std::size_t crowd = 16;

outcome verdict_on(const rank_report& report, const summary& all) {
  const bool lacks_some = report.result == outcome::complete && all.ranks[0].problems.count > 0;
  return lacks_some ? outcome::partial : report.result;
}

}  // namespace

void chair::open(searcher look_in_source, std::uint64_t token) {
  search_ = std::move(look_in_source);
  token_ = token;
  gate_ = query::inspected;
  for (auto& [rank, each] : ranks_) each.heard = now();
}

void chair::admit(int rank) {
  const auto [place, is_new] = ranks_.try_emplace(rank);
  if (!is_new) return;
  place->second.said.number = rank;
  place->second.is_late = search_ != nullptr;
  numbered_.emplace(rank, rank);
  has_news_ = true;
}

void chair::dismiss(int rank) {
  if (const auto gone = ranks_.extract(rank)) numbered_.erase({gone.mapped().said.number, rank});
}

void chair::note_missed(int number, std::string host, std::string cause) {
  missed_[number] = {.attendance = rank_report::presence::missed,
                     .host = std::move(host),
                     .error = std::move(cause)};
}

void chair::lose(const letter& came) {
  const auto found = ranks_.find(static_cast<int>(came.number));
  if (found == ranks_.end()) return;
  attendee& gone = found->second;
  gone.waits.reset();
  gone.heard = {};
  gone.is_late = true;
  gone.may_wake = came.what == topic::silenced;
  gone.had_seat = std::exchange(gone.said.writes, false) || gone.had_seat;
  if (gone.has_reported) return;
  gone.report.attendance = rank_report::presence::lost;
  gone.report.error = came.text;
  has_news_ = true;
}

void chair::hear(int rank, const letter& came) {
  const auto found = ranks_.find(rank);
  if (found == ranks_.end() || !found->second.is_present()) return;
  attendee& from = found->second;
  from.heard = now();
  if (came.what == topic::status) return hear_status(rank, came);
  if (came.what == topic::seen) return hear_sighting(rank, came);
  if (came.what == topic::report) {
    from.report = rank_report::decode(came.text);
    from.report.result = static_cast<outcome>(came.number);
    has_news_ = from.has_reported = true;
  } else if (came.number > from.asked) {
    from.asked = came.number;
    from.answered.reset();
    question& asked = from.waits.emplace();
    unpack(came.text, asked.what, asked.number, asked.text);
  } else if (from.answered) {
    send_(rank, *from.answered);  // the first may have gone astray while the job grew
  }
}

void chair::note_heard(int rank) {
  if (const auto found = ranks_.find(rank); found != ranks_.end()) found->second.heard = now();
}

void chair::hear_status(int rank, const letter& came) {
  attendee& from = ranks_.at(rank);
  const bool wrote = from.said.writes;
  const int number = from.said.number;
  unpack(came.text, from.said);
  if (from.said.number != number) {
    numbered_.erase({number, rank});
    numbered_.emplace(from.said.number, rank);
  }
  from.said.writes = from.said.writes || wrote;
  from.said.host.back() = '\0';
  if (!from.report.host.empty()) return;
  from.report.host = printable(from.said.host.data());
  has_news_ = true;
  // It may have been here before, under another job rank.
  for (auto each = numbered_.lower_bound({from.said.number, 0}); each->second != rank;) {
    const int earlier = (each++)->second;
    if (ranks_.at(earlier).said.process == from.said.process) dismiss(earlier);
  }
}

bool chair::is_silent(const attendee& one) const {
  return now() - one.heard > wait_for_silent * slowness_among(ranks_.size() + 1);
}

/// It was started again. But two that both answer were only given one number, and both count.
bool chair::is_replaced(int rank) const {
  const attendee& one = ranks_.at(rank);
  const auto next = numbered_.upper_bound({one.said.number, rank});
  return next != numbered_.end() && next->first == one.said.number && is_silent(one);
}

void chair::reply(int rank, const answer& given) {
  attendee& to = ranks_.at(rank);
  to.waits.reset();
  to.answered = {topic::answer, 0, to.asked, packed(given.what, given.number, given.text)};
  send_(rank, *to.answered);
}

void chair::work() {
  tend_gate();
  searches_.remove_if([&](search& each) {
    if (!is_ready(each.found)) return false;
    const answer seen{ruling::sighted, 0, each.found.get()};
    for (const auto& [rank, asked] : each.askers) {
      if (ranks_.contains(rank) && ranks_.at(rank).asked == asked) reply(rank, seen);
    }
    return true;
  });
  tend_inquiry();
  for (auto& [rank, each] : ranks_) {
    if (each.waits) answer_alone(rank, question(*each.waits));
  }
  tend_inquiry();
}

void chair::tend_gate() {
  if (gate_ > query::ballot) return;
  std::vector<int> there;
  std::vector<int> behind;
  bool waits = false;
  for (const auto& [rank, each] : ranks_) {
    if (each.is_late || each.said.reached != stage::working) continue;
    const bool has_come = each.waits && each.waits->what == gate_;
    (has_come ? there : behind).push_back(rank);
    waits = waits || (!has_come && !is_silent(each));
  }
  if (there.empty()) return;
  // While a crowd is still coming, it is this rank that is slow. Each would cost more if late.
  const bool is_crowded = behind.size() > crowd;
  const bool has_grown = std::exchange(at_gate_, there.size()) < there.size();
  if (!first_at_gate_) first_at_gate_ = waits_since_ = now();
  if (is_crowded && has_grown && now() - *first_at_gate_ < 3 * wait_for_busy) waits_since_ = now();
  if ((waits || is_crowded) && now() - waits_since_ < wait_for_busy) return;
  for (const int rank : behind) ranks_.at(rank).is_late = true;
  first_at_gate_.reset();
  open_gate(there);
}

void chair::open_gate(const std::vector<int>& there) {
  const query gate = std::exchange(gate_, static_cast<query>(static_cast<int>(gate_) + 1));
  const auto writes = [](const auto& each) { return each.second.said.writes; };
  if (gate == query::ballot && std::ranges::any_of(ranks_, writes)) {
    // A late rank has overtaken them, and only an inquiry shows who shares its destination.
    for (const int rank : there) ranks_.at(rank).is_late = true;
    return;
  }
  std::map<int, std::uint64_t> numbers;
  for (const int rank : there) numbers[rank] = ranks_.at(rank).waits.value_or(question{}).number;
  if (gate == query::inspected) {
    if (std::ranges::any_of(there, [&](int rank) { return numbers[rank] != 0; })) {
      return start_search(there, token_);
    }
    gate_ = query::claimed;  // the two between concern only such claims
  }
  for (const int rank : there) {
    status& own = ranks_.at(rank).said;
    const bool disagrees =
        gate == query::ballot && std::ranges::any_of(there, [&](int other) {
          return numbers[other] == numbers[rank] && ranks_.at(other).said.terms != own.terms;
        });
    if (gate == query::ballot) own.writes = !disagrees && std::cmp_equal(numbers[rank], own.number);
    reply(rank, {disagrees ? ruling::disagreed : ruling::go_on});
  }
}

void chair::start_search(const std::vector<int>& askers, std::uint64_t token) {
  search next;
  std::vector<std::int64_t> numbers;
  for (const int rank : askers) {
    attendee& each = ranks_.at(rank);
    each.waits.reset();
    next.askers[rank] = each.asked;
    numbers.push_back(each.said.number);
  }
  next.found = search_(token, std::move(numbers));
  searches_.push_back(std::move(next));
}

void chair::answer_alone(int rank, const question& asked) {
  if (asked.what <= query::ballot) {
    if (!ranks_.at(rank).is_late && asked.what == gate_) return;
    ranks_.at(rank).is_late = true;
    return reply(rank, {ruling::late});
  }
  ranks_.at(rank).is_late = true;
  if (asked.what == query::search) {
    return search_ ? start_search({rank}, asked.number) : reply(rank, {ruling::unanswered});
  }
  if (asked.what == query::seat) {
    if (!inquiry_) begin_inquiry(rank, asked);
    return;
  }
  for (const auto& [other, each] : ranks_) {
    if (std::cmp_not_equal(asked.number, each.said.number) || !each.said.writes) continue;
    if (is_replaced(other)) continue;
    if (each.said.reached != stage::working) reply(rank, {ruling::written, each.said.result});
    return;
  }
  reply(rank, {ruling::late});
}

void chair::begin_inquiry(int rank, const question& asked) {
  inquiry& next = inquiry_.emplace(inquiry{rank, ++inquiries_});
  std::string names;
  unpack(asked.text, names, next.around.above, next.around.cleared);
  for (const auto& [other, each] : ranks_) {
    if (other == rank || (!each.said.writes && !each.had_seat)) continue;
    next.unheard.insert(other);
    if (is_silent(each)) continue;
    next.awaited.insert(other);
    send_(other, {topic::look, 0, next.id, names});
  }
}

void chair::hear_sighting(int rank, const letter& came) {
  if (!inquiry_ || came.number != inquiry_->id || !ranks_.contains(inquiry_->asker)) return;
  inquiry_->awaited.erase(rank);
  inquiry_->unheard.erase(rank);
  sighting seen{};
  unpack(came.text, seen);
  inquiry_->weigh(seen, ranks_.at(rank).said, ranks_.at(inquiry_->asker).said);
}

void chair::inquiry::weigh(sighting seen, const status& writer, const status& late) {
  if (seen == sighting::above && result.what == ruling::go_on) result.what = ruling::encloses;
  if (seen < sighting::here || result.what == ruling::disagreed) return;
  if (seen == sighting::here && writer.terms != late.terms) {
    result.what = ruling::disagreed;
  } else if (writer.reached == stage::working) {
    result = {ruling::follow, static_cast<std::uint64_t>(writer.number)};
  }
}

/// Writers that have not looked for the claim are judged by their footprints.
answer chair::conclude(inquiry& over) const {
  const status& late = ranks_.at(over.asker).said;
  for (const int rank : over.unheard) {
    if (!ranks_.contains(rank)) continue;
    const attendee& writer = ranks_.at(rank);
    const sighting seen = over.around.seen_from(writer.said.place, late.place);
    if (writer.said.writes && !is_replaced(rank)) {
      over.weigh(seen, writer.said, late);
      continue;
    }
    // Nobody can wait for it. But its copy may stand, or it may go on where it had stopped.
    const bool had_finished = writer.said.reached != stage::working;
    const bool may_wake = writer.may_wake || writer.said.writes;
    if (seen == sighting::beneath && may_wake && !had_finished) return {ruling::enclosed};
    if (seen == sighting::above && (may_wake || had_finished)) over.weigh(seen, writer.said, late);
  }
  return over.result;
}

void chair::tend_inquiry() {
  if (!inquiry_) return;
  if (!inquiry_->awaited.empty() && now() - inquiry_->began < wait_for_busy) return;
  inquiry over = std::move(*inquiry_);
  inquiry_.reset();
  const auto found = ranks_.find(over.asker);
  if (found == ranks_.end() || !found->second.waits) return;
  const answer given = conclude(over);
  status& late = found->second.said;
  late.writes =
      given.what == ruling::go_on || (given.what == ruling::encloses && late.place.clears == 0);
  reply(over.asker, given);
}

bool chair::has_all_reports() const {
  return std::ranges::all_of(ranks_, [&](const auto& each) {
    return each.second.has_reported || !each.second.is_present() || is_replaced(each.first);
  });
}

void chair::sum_up(summary& all) const {
  std::multimap<int, rank_report> by_number;
  for (const auto& [rank, each] : ranks_) {
    if (!is_replaced(rank)) by_number.emplace(each.said.number, each.report);
  }
  for (const auto& [number, report] : missed_) {
    if (!by_number.contains(number)) by_number.emplace(number, report);
  }
  all.ranks.resize(1);
  bool all_complete = !by_number.empty();
  bool all_failed = true;
  for (auto& [number, report] : by_number) {
    report.number = number;
    report.result = verdict_on(report, all);
    all_complete = all_complete && report.result == outcome::complete;
    all_failed = all_failed && report.result == outcome::failed;
    all.ranks.push_back(std::move(report));
  }
  all.result = all_failed ? outcome::failed : outcome::partial;
  if (all_complete) all.result = outcome::complete;
}

std::vector<progress_view::row> chair::rows() const {
  std::vector<progress_view::row> all;
  for (const auto& [rank, each] : ranks_) {
    if (!each.is_present() || is_replaced(rank)) continue;
    const status& said = each.said;
    const bool has_failed =
        said.reached != stage::working && static_cast<outcome>(said.result) == outcome::failed;
    const bool follows = !said.writes && !each.is_late && gate_ > query::ballot;
    all.push_back(
        {said.number, each.report.host, said.progress, is_silent(each), !has_failed && !follows});
  }
  return all;
}

void chair::send_verdicts(const summary& all) {
  for (const auto& [rank, each] : ranks_) {
    send_(rank, {topic::verdict, 0, 0, packed(verdict_on(each.report, all), all.result)});
  }
}

}  // namespace cp
