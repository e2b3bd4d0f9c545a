// The conversation among the leaders of steered calls. Each tells the dealer that it has begun.
// The dealer then orders chunks, and the others report what has come. A leader
// that has all its chunks, and has passed them on, says that it is done.
#pragma once

#include <coppice/detail/engine/chunk_exchange.hpp>
#include <coppice/detail/engine/context.hpp>
#include <coppice/detail/engine/group_table.hpp>
#include <coppice/detail/engine/peer_table.hpp>
#include <coppice/detail/engine/receiver.hpp>
#include <coppice/steering/cheapest.hpp>
#include <coppice/steering/detail/dealer.hpp>

#include <algorithm>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

class steerer {
 public:
  steerer(engine_context& context, peer_table& peers, group_table& groups, transport_set& pipes,
          control_handler& control)
      : context_(context), peers_(peers), groups_(groups), pipes_(pipes), control_(control) {}

  const link_model& model() const { return model_; }
  void use_model(const link_model& known) { model_ = known; }

  bool is_busy() const { return !calls_.empty(); }

  instant next_deadline() const {
    return std::min(dealing_.empty() ? instant::max() : next_deal_,
                    alarms_.empty() ? instant::max() : alarms_.begin()->first);
  }

  void begin(operation& op) {
    state& call = calls_.try_emplace(op.serial, *this, op).first->second;
    // A grant is kept for a call that has not begun.
    if (!call.deals())
      peers_.post(call.leader_of(call.sites.dealer),
                  {frame_header::of(frame_kind::grant, op.entry.id, 1)});
  }

  void end(operation& op) {
    const auto found = calls_.find(op.serial);
    if (found == calls_.end()) return;
    state& call = found->second;
    for (const operation::link_state& link : op.links) peers_.withdraw_chunks(*link.other, op);
    held_ -= call.held;
    alarms_.erase({call.alarm, op.serial});
    if (call.deal) dealing_.erase({call.deal->bytes_left(), op.serial});
    calls_.erase(found);
  }

  /// The frame is in `from.in`.
  void take_message(peer& from) { take_message({from, from.in.header, from.in.text, false}); }

  /// Frames that will come again in their turn. Those that do not depend on it count now.
  void preview(peer& from, const_bytes bytes) {
    std::string_view rest(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    while (rest.size() >= sizeof(frame_header) && !from.is_expelled()) {
      const auto header = take_plain<frame_header>(rest);
      if (header.length() > rest.size()) return;
      if (header.kind() == frame_kind::steered && may_overtake(verb_of(header))) {
        std::string text(rest.substr(0, header.length()));
        take_message({from, header, text, true});
      }
      rest.remove_prefix(header.length());
    }
  }

  /// Wakes the calls whose time has come, and deals.
  void advance() {
    while (!alarms_.empty() && alarms_.begin()->first <= context_.now) {
      state& call = calls_.at(alarms_.extract(alarms_.begin()).value().second);
      call.alarm = instant::max();
      call.wake();
    }
    if (!dealing_.empty() && next_deal_ <= context_.now) deal();
  }

  void run(operation& op) {
    state& call = calls_.at(op.serial);
    if (call.finished) return;
    or_abandon(op, [&] {
      if (call.deals() && !call.deal && call.have_all_begun()) begin_dealing(call);
      if (call.chunks.run([&] { return peers_.queued_chunk_bytes() < dealer::most_held / 2; }))
        set_alarm(call, context_.now + call.status.horizon / 8);
      held_ += call.chunks.held() - std::exchange(call.held, call.chunks.held());
      if (call.status.arrivals == steering_status::still_dealing) return report(call);
      if (call.arrivals == call.status.arrivals && call.chunks.is_finished()) finish(call);
    });
  }

 private:
  struct message {
    peer& from;
    const frame_header& header;
    std::string& text;
    bool early;  // so it will come again
  };

  /// Of one call.
  struct state {
    state(steerer& owner, operation& running)
        : op(running),
          sites(*op.plan->among_sites),
          site(op.plan->site),
          chunks(op, [this, &owner](int to, const auto& one) { owner.queue(*this, to, one); }),
          offered(sites.size()),
          delivered(sites.size()),
          reports(sites.size()) {}

    operation& op;
    const site_call& sites;
    const int site;
    chunk_exchange chunks;
    std::unique_ptr<dealer> deal{};
    steering_status status{};
    std::vector<std::uint64_t> offered;    // bytes, by the site that they are for
    std::vector<std::uint64_t> delivered;  // by the site that sent it
    std::vector<std::uint32_t> reports;    // the number of each site's latest that is known here
    std::uint64_t arrivals = 0;
    std::uint64_t held = 0;  // as counted in the total
    std::uint64_t reported_held = 0;
    bool has_news = false;
    bool has_greeted = false;
    bool finished = false;
    instant next_report{};
    instant alarm = instant::max();

    bool deals() const { return site == sites.dealer; }

    // The links to the other leaders are the last of the program's.
    int first_link() const { return static_cast<int>(op.links.size()) - sites.size() + 1; }
    operation_link link_to(int other) const {
      return {&op, first_link() + other - (other > site ? 1 : 0)};
    }
    peer& leader_of(int other) const { return *link_to(other).state().other; }

    int site_on(int link) const {
      const int index = link - first_link();
      return index + (index >= site ? 1 : 0);
    }

    void wake() const { op.wake(op.code().links.back().sends.front()); }

    bool have_all_begun() const {
      return std::all_of(
          op.code().links.begin() + first_link(), op.code().links.end(),
          [&](const auto& link) { return op.states[link.sends.front()].granted > 0; });
    }

    void close(int task) const {
      const std::uint64_t length = op.task_at(task).length;
      if (std::exchange(op.states[task].moved, length) < length) op.advance(task, length);
    }
  };

  /// The policy and the operator are the user's.
  template <class Work>
  void or_abandon(operation& op, Work work) {
    try {
      work();
    } catch (...) {
      op.thrown = std::current_exception();
      groups_.abandon(*op.among);
    }
  }

  frame_header frame_for(const state& call, steering_verb verb, std::size_t length) const {
    const ledger::entry& entry = call.op.entry;
    return steering_frame(verb, entry.id, entry.record.signature,
                          timestamp_of(pipes_.now().time_since_epoch()), length);
  }

  /// Ahead of all chunks.
  void say(const state& call, int site, steering_verb verb, std::string text) {
    const frame_header header = frame_for(call, verb, text.size());
    peers_.post(
        call.leader_of(site),
        {header, {}, text.empty() ? nullptr : std::make_shared<std::string>(std::move(text))});
  }

  void queue(state& call, int site, const chunk_exchange::chunk& one) {
    call.offered[site] += call.chunks.payload_of(*one);
    call.has_news = true;
    peers_.queue_chunk(
        {call.link_to(site), frame_for(call, steering_verb::chunk, one->size()), one});
  }

  void take_message(const message& came) {
    const frame_header& header = came.header;
    const duration now = pipes_.now().time_since_epoch();
    if (verb_of(header) != steering_verb::chunk)
      meters_[came.from.rank].note_message(now, header.stream);
    const operation_link mine = came.from.business(header.id());
    if (!mine.op) return;  // a greeting or a report may be late
    const auto found = calls_.find(mine.op->serial);
    if (found == calls_.end() || header.value != mine.op->entry.record.signature)
      return control_.dispute(came.from, header.id());
    state& call = found->second;
    const int site = call.site_on(mine.link);
    if (site < 0 || !take(call, site, came, now))
      groups_.expel(context_.blame(errc::protocol, came.from.rank,
                                   {"sent a garbled part of a steered call"}));
    call.wake();
  }

  /// Once all have begun, so that it is read at once, and shows the base delay of its link.
  void greet(state& call) {
    if (std::exchange(call.has_greeted, true)) return;
    for (int site = 0; site < call.sites.size(); ++site) {
      if (site != call.site && site != call.sites.dealer)
        say(call, site, steering_verb::greeting, {});
    }
  }

  /// Returns whether the message is well formed.
  bool take(state& call, int site, const message& came, duration now) {
    std::string_view text = came.text;
    switch (verb_of(came.header)) {
      case steering_verb::greeting:
        return call.has_news = true;
      case steering_verb::status:
        if (text.size() != sizeof call.status || site != call.sites.dealer) return false;
        call.status = take_plain<steering_status>(text);
        call.has_news = true;
        greet(call);
        return call.status.horizon > duration{0} && call.status.horizon < std::chrono::hours(1);
      case steering_verb::orders:
        return take_orders(call, text);
      case steering_verb::report:
        return take_report(call, site, text, now);
      case steering_verb::chunk:
        return take_chunk(call, site, came, now);
      case steering_verb::done:
        call.close(call.link_to(site).code().sends.front());
        call.close(call.link_to(site).code().receives.front());
        return true;
    }
    return false;
  }

  static bool take_orders(state& call, std::string_view text) {
    const std::size_t size = call.sites.size() * sizeof(float);
    if (text.size() < size) return false;
    std::string_view paces = text.substr(text.size() - size);
    for (int to = 0; to < call.sites.size(); ++to) {
      const auto pace = take_plain<float>(paces);
      if (to != call.site)
        call.link_to(to).state().chunk_pace = {
            static_cast<std::uint64_t>(8 * (pace > 1e4F ? std::min(pace, 1e12F) : 1e4F))};
    }
    return call.chunks.take_orders(text.substr(0, text.size() - size));
  }

  bool take_chunk(state& call, int site, const message& came, duration now) {
    const std::optional<std::uint64_t> bytes = call.chunks.take_chunk(came.text, came.early);
    if (!bytes || *bytes == 0) return bytes.has_value();
    meters_[came.from.rank].note_chunk(now, came.header.stream, *bytes, call.status.horizon);
    call.delivered[site] += *bytes;
    ++call.arrivals;
    call.has_news = true;
    ++came.from.in.data_reads;
    context_.note_progress();
    return true;
  }

  static bool take_report(state& call, int site, std::string_view text, duration now) {
    std::vector<link_sample> samples(call.sites.size());
    if (!call.deal ||
        text.size() != sizeof(report_label) + (samples.size() - 1) * sizeof(link_sample))
      return false;
    const auto label = take_plain<report_label>(text);
    if (label.number <= call.reports[site]) return true;
    call.reports[site] = label.number;
    for (int from = 0; from < call.sites.size(); ++from) {
      if (from != site) samples[from] = take_plain<link_sample>(text);
    }
    call.deal->hear(
        site, samples,
        {std::uint64_t{label.held_kib} << 10U, std::chrono::microseconds(label.absence_us)}, now);
    return true;
  }

  void report(state& call) {
    if (!call.deal && !call.has_greeted) return;
    // A call that holds nothing goes on, since those that do may be waiting for it to end.
    const std::uint64_t held =
        ((call.held > 0 ? held_ : 0) + peers_.queued_chunk_bytes()) / 1024 * 1024;
    // Nothing else wakes a call when the queues have drained.
    const bool stops_dealer = call.reported_held > dealer::most_held;
    const duration interval = report_interval(call.status.horizon);
    if (stops_dealer || held > dealer::most_held) set_alarm(call, context_.now + interval);
    if (!call.has_news && stops_dealer == (held > dealer::most_held)) return;
    if (context_.now < call.next_report) return set_alarm(call, call.next_report);
    call.has_news = false;
    call.next_report = context_.now + interval;
    std::string text;
    call.reported_held = held;
    append_plain(text,
                 report_label{call.reports[call.site] + 1, static_cast<std::uint32_t>(held >> 10U),
                              timestamp_of(context_.absence)});
    for (int from = 0; from < call.sites.size(); ++from) {
      if (from == call.site) continue;
      link_sample sample = meters_[call.leader_of(from).rank].take(context_.now.time_since_epoch());
      sample.delivered = static_cast<std::uint32_t>(call.delivered[from] >> 10U);
      sample.offered = static_cast<std::uint32_t>(call.offered[from] >> 10U);
      append_plain(text, sample);
    }
    if (call.deals())
      return void(take_report(call, call.site, text, context_.now.time_since_epoch()));
    ++call.reports[call.site];
    say(call, call.sites.dealer, steering_verb::report, std::move(text));
  }

  void set_alarm(state& call, instant when) {
    if (when >= call.alarm) return;
    alarms_.erase({std::exchange(call.alarm, when), call.op.serial});
    alarms_.emplace(when, call.op.serial);
  }

  void finish(state& call) {
    call.finished = true;
    for (int site = 0; site < call.sites.size(); ++site) {
      if (site == call.site) continue;
      const operation_link mine = call.link_to(site);
      call.close(mine.code().receives.front());
      if (call.op.needs(mine.link))
        peers_.queue_chunk({mine, frame_for(call, steering_verb::done, 0)});
    }
  }

  void begin_dealing(state& call) {
    const std::shared_ptr<const steering::any_policy>& chosen = call.op.policy;
    call.deal =
        std::make_unique<dealer>(call.sites, model_, chosen ? *chosen : steering::cheapest<>{},
                                 context_.now.time_since_epoch());
    dealing_.emplace(call.deal->bytes_left(), call.op.serial);
    next_deal_ = context_.now;
    tell_status(call);
  }

  void tell_status(state& call) {
    for (int site = 0; site < call.sites.size(); ++site) {
      steering_status status{call.deal->horizon()};
      if (call.deal->bytes_left() == 0) status.arrivals = call.deal->arrivals_at(site);
      std::string text;
      append_plain(text, status);
      site == call.site ? void(call.status = status) : say(call, site, steering_verb::status, text);
    }
    call.has_news = true;
  }

  /// The call with the least left goes first. A few more are tried, which may use other links.
  void deal() {
    int tries = 4;
    duration pause = forever;
    std::vector<std::pair<std::uint64_t, std::uint64_t>> unfinished;
    while (tries > 0 && !dealing_.empty()) {
      state& call = calls_.at(dealing_.extract(dealing_.begin()).value().second);
      dealer::outcome result = dealer::outcome::finished;
      if (!call.op.among->failure) or_abandon(call.op, [&] { result = deal(call); });
      if (result != dealer::outcome::finished)
        unfinished.emplace_back(call.deal->bytes_left(), call.op.serial);
      if (result == dealer::outcome::booked) --tries;
      pause = std::min(pause, call.deal->pause());
    }
    dealing_.insert(unfinished.begin(), unfinished.end());
    next_deal_ = context_.now + pause;
  }

  dealer::outcome deal(state& call) {
    std::vector<std::string> orders(call.sites.size());
    const auto send = [&](int site) {
      std::string text = std::exchange(orders[site], {});
      if (text.empty()) return;
      for (int to = 0; to < call.sites.size(); ++to)
        append_plain(text, static_cast<float>(call.deal->pace(site, to)));
      if (site == call.site) return void(take_orders(call, text));
      say(call, site, steering_verb::orders, std::move(text));
    };
    const dealer::outcome result =
        call.deal->deal(context_.now.time_since_epoch(), [&](const chunk_order& next) {
          for (int site = 0; site < call.sites.size(); ++site) {
            if (!call.sites.flows[next.flow].starts_at(site)) continue;
            append_plain(orders[site],
                         order_label{next.offset, static_cast<std::uint32_t>(next.bytes),
                                     static_cast<std::uint32_t>(next.flow)});
            append_tree(orders[site], next.way.in);
            append_tree(orders[site], next.way.out);
            if (orders[site].size() > site_call::longest_chunk) send(site);
          }
        });
    for (int site = 0; site < call.sites.size(); ++site) send(site);
    const duration change = std::chrono::abs(call.deal->horizon() - call.status.horizon);
    if (result == dealer::outcome::finished || change > call.status.horizon / 4) tell_status(call);
    call.wake();
    return result;
  }

  engine_context& context_;
  peer_table& peers_;
  group_table& groups_;
  transport_set& pipes_;  // which have the clock
  control_handler& control_;
  link_model model_;
  std::map<int, link_meter> meters_;      // by peer
  std::map<std::uint64_t, state> calls_;  // by serial, as in the next two
  std::set<std::pair<instant, std::uint64_t>> alarms_;
  std::set<std::pair<std::uint64_t, std::uint64_t>> dealing_;  // by the bytes left
  instant next_deal_{};
  std::uint64_t held_ = 0;  // by all calls
};

}  // namespace coppice::detail
