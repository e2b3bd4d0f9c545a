// Cuts one call's flows into chunks, and has a policy route each when the links have room for it.
// It does no I/O and reads no clock.
#pragma once

#include <coppice/steering/detail/link_model.hpp>
#include <coppice/steering/detail/site_call.hpp>
#include <coppice/steering/policy.hpp>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

/// A flow's next bytes, and their way.
struct chunk_order {
  int flow = 0;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  steering::route way;
};

/// Calls `visit(from, to)` for each time that a chunk, or a part of it, crosses a link.
template <class Visit>
void for_each_hop(const steering::route& way, Visit visit) {
  for (int site = 0; site < way.out.size(); ++site) {
    for (int at = site; way.in.parent(at) != tree::none; at = way.in.parent(at))
      visit(at, way.in.parent(at));
    if (way.out.parent(site) != tree::none) visit(way.out.parent(site), site);
  }
}

/// How often a site tells the dealer what has come.
inline duration report_interval(duration horizon) { return horizon * 2 / 5; }

class dealer {
 public:
  /// A site that holds more than this, of chunks that wait, stops the dealing.
  static constexpr std::uint64_t most_held = 32U << 20U;

  dealer(const site_call& call, link_model& model, steering::any_policy policy, duration now)
      : call_(call),
        policy_(std::move(policy)),
        sites_(call.size()),
        lanes_(sites_ * (sites_ + 2)),
        dealt_(call.flows.size()),
        leaders_(sites_),
        arrivals_(sites_),
        began_(seconds(now)) {
    view_ = {sites_, std::vector<steering::outlook::link>(call.links.size()),
             std::vector<duration>(sites_), std::vector<duration>(sites_)};
    for (const site_call::flow& one : call.flows) total_ += one.bytes;
    for (int a = 0; a < sites_; ++a) {
      const site_call::site& here = call.sites[a];
      for (int b = 0; b < sites_; ++b) {
        link(a, b).state = &model.between(here.key, call.sites[b].key);
        link(a, b).round_trip = &model.round_trip(here.key, call.sites[b].key);
        link(a, b).hint = call.links[a * sites_ + b].speed;
      }
      uplink(a) = {&model.between(here.key, link_model::anywhere), here.uplink};
      downlink(a) = {&model.between(link_model::anywhere, here.key), here.downlink};
    }
    fit_horizon();
    for (lane& one : lanes_) {
      one.state->resume(began_, horizon_);
      one.is_new = one.state->usual == 0;
      if (one.state->capacity == 0 && one.hint.limited())
        one.state->capacity = static_cast<double>(one.hint.bits_per_second) / 8;
    }
  }

  duration horizon() const { return duration_of(horizon_); }
  duration pause() const { return horizon() / 4; }  // after which dealing may go on
  std::uint64_t bytes_left() const { return total_ - total_dealt_; }

  /// In bytes a second.
  double pace(int from, int to) const {
    const lane& one = lanes_[from * sites_ + to];
    return one.state->pace(one.speed);
  }

  /// How many chunks and parts have been dealt to links into that site.
  std::uint64_t arrivals_at(int site) const { return arrivals_[site]; }

  /// Of a site's leader.
  struct standing {
    std::uint64_t held = 0;  // the bytes that wait there
    duration absence{0};     // between its polls
  };

  /// `samples` has one for each site that sends to `site`.
  void hear(int site, std::span<const link_sample> samples, standing leader, duration time) {
    const double now = seconds(time);
    leaders_[site] = leader;
    for (int from = 0; from < sites_; ++from) {
      if (from == site) continue;
      lane& in = link(from, site);
      in.state->observe(samples[from], now, horizon_);
      in.delivered = in.up_to(samples[from].delivered);
      link(site, from).offered = link(site, from).up_to(samples[from].offered);
      in.base = samples[from].base;
      const timestamp back = link(site, from).base;
      if (const auto sum = static_cast<std::int32_t>(in.base + back);
          in.base != 0 && back != 0 && sum > 0)
        *in.round_trip = std::chrono::microseconds(std::min(sum, 2'000'000));
      if (samples[from].capacity > 0)
        observe_shared(uplink(from), now, [&](int to) -> lane& { return link(from, to); });
    }
    observe_shared(downlink(site), now, [&](int from) -> lane& { return link(from, site); });
    fit_horizon();
  }

  enum class outcome : std::uint8_t {
    finished,
    booked,   // the links have enough for now
    stalled,  // chunks that were dealt have not arrived
  };

  /// Gives `take` each chunk for which there is room now.
  template <class Take>
  outcome deal(duration time, Take take) {
    const double now = seconds(time);
    if (std::ranges::any_of(leaders_, [](const standing& one) { return one.held > most_held; }))
      return outcome::stalled;
    while (bytes_left() > 0) {
      look(now);
      const int flow = least_advanced();
      chunk_order next{flow, dealt_[flow], 0, policy_(view_, call_.flows[flow])};
      check(next.way, call_.flows[flow]);
      for_each_hop(next.way, [&](int from, int to) {
        for (lane* one : {&link(from, to), &uplink(from), &downlink(to)}) ++one->uses;
      });
      outcome obstacle = outcome::finished;
      double slowest = 1e12;
      for (const lane& one : lanes_) {
        if (one.uses == 0 || one.speed == 0) continue;
        slowest = std::min(slowest, one.speed / one.uses);
        if (one.state->booked_until - now > horizon_)
          obstacle = std::max(obstacle, outcome::booked);
        if (one.overdue > horizon_) obstacle = outcome::stalled;
      }
      if (obstacle != outcome::finished) return obstacle;
      next.bytes = std::min(chunk_size(slowest), call_.flows[flow].bytes - dealt_[flow]);
      book(next, now);
      take(next);
    }
    return outcome::finished;
  }

 private:
  static constexpr double shortest_chunk = 2700;  // with its headers, it fills two packets
  static constexpr double first_guess = 1e6;

  /// One of the model's bottlenecks, and this call's use of it.
  struct lane {
    bottleneck* state = nullptr;
    rate hint{};
    duration* round_trip = nullptr;  // only links have this
    timestamp base = 0;
    bool is_new = false;  // it had not been measured when the call began
    std::uint64_t dealt = 0;
    std::uint64_t offered = 0;  // by its sender
    std::uint64_t delivered = 0;
    // For the chunk at hand.
    double speed = 0;  // 0 for no limit
    double overdue = 0;
    int uses = 0;

    /// A count from a sample, in bytes. It is not far behind what was dealt.
    std::uint64_t up_to(std::uint32_t kibibytes) const {
      const std::uint32_t behind = static_cast<std::uint32_t>(dealt >> 10U) - kibibytes;
      return dealt - std::min(dealt, std::uint64_t{behind} << 10U);
    }
  };

  static duration duration_of(double time) {
    return duration{static_cast<std::int64_t>(std::min(time, 1e6) * 1e9)};
  }

  lane& link(int from, int to) { return lanes_[from * sites_ + to]; }
  lane& uplink(int site) { return lanes_[sites_ * sites_ + site]; }
  lane& downlink(int site) { return lanes_[sites_ * (sites_ + 1) + site]; }

  /// Long enough for news of a link to come back, for a few chunks on slow ones, and for
  /// the links to stay busy while a leader is away.
  void fit_horizon() {
    double sum = 0;
    for (int pair = 0; pair < sites_ * sites_; ++pair) {
      if (pair / sites_ == pair % sites_) continue;
      const duration measured = *lanes_[pair].round_trip;
      view_.links[pair].latency = measured > duration{0} ? measured / 2 : call_.links[pair].latency;
      sum += 2 * seconds(view_.links[pair].latency);
    }
    horizon_ = std::max(1.5 * sum / (sites_ * (sites_ - 1)), 0.02);
    for (const standing& one : leaders_) horizon_ = std::max(horizon_, 2 * seconds(one.absence));
    view_.horizon = horizon();
  }

  /// If all of a site's busy links have a queue at once, it may be one that they share.
  template <class Links>
  void observe_shared(const lane& shared, double now, Links link_with) {
    link_sample all{.queueing = 1e9F};
    const auto flow_on = [&](int site) {
      const bottleneck& one = *link_with(site).state;
      return now - one.heard < horizon_ ? one.throughput : 0;
    };
    for (int site = 0; site < sites_; ++site) all.throughput += static_cast<float>(flow_on(site));
    int busy = 0;
    for (int site = 0; site < sites_; ++site) {
      if (flow_on(site) <= all.throughput / (4.0 * sites_)) continue;
      ++busy;
      all.queueing = std::min(all.queueing, static_cast<float>(link_with(site).state->queueing));
    }
    if (busy < 2) all.queueing = 0;
    all.capacity = all.throughput;
    if ((shared.state->capacity > 0 || bottleneck::shows_full(all.queueing, horizon_)))
      shared.state->observe(all, now, horizon_);
  }

  /// What a link's real backlog adds to its price, whatever it is thought to carry. From a horizon
  /// on it is dealt no more, which bounds the memory behind a link that has stopped.
  double overdue_on(const lane& one) const {
    const double capacity = one.state->capacity;
    const auto queued = static_cast<double>(one.offered - std::min(one.offered, one.delivered));
    const double backlog = (queued - 2 * shortest_chunk) / capacity - seconds(*one.round_trip) / 2;
    // Chunks that are still on earlier links count here too, so this has a price only near its end.
    double window = std::min(12 * horizon_ * capacity + 4 * shortest_chunk, 2.0 * most_held);
    // A rate from a file may be far too high, so a link starts slowly, as TCP does.
    if (one.is_new)
      window = std::min(window, 8000 + 6e5 * horizon_ + 2 * static_cast<double>(one.delivered));
    const double filled = static_cast<double>(one.dealt - one.delivered) / window;
    return std::max(backlog / 2 - horizon_,
                    horizon_ * (one.is_new ? 2 * filled - 1 : 4 * filled - 3));
  }

  void look(double now) {
    for (lane& one : lanes_) {
      const bool is_link = one.round_trip != nullptr;
      if (is_link && one.state->capacity == 0) one.state->capacity = first_guess;
      one.speed = one.state->allowed_rate(now, horizon_);
      one.overdue = is_link ? overdue_on(one) : 0;
      one.uses = 0;
    }
    const auto wait_at = [&](const lane& one) {
      if (one.speed == 0) return duration{0};
      return duration_of(std::max({0.0, one.state->booked_until - now, one.overdue}) +
                         shortest_chunk / one.speed);
    };
    for (int site = 0; site < sites_; ++site) {
      view_.uplinks[site] = wait_at(uplink(site));
      view_.downlinks[site] = wait_at(downlink(site));
    }
    for (int pair = 0; pair < sites_ * sites_; ++pair) {
      view_.links[pair].speed = {static_cast<std::uint64_t>(8 * lanes_[pair].state->capacity)};
      view_.links[pair].wait = wait_at(lanes_[pair]);
    }
    const double pace = static_cast<double>(total_dealt_ + 1) / (now - began_ + horizon_);
    view_.remaining =
        call_.sustained ? forever / 2 : duration_of(static_cast<double>(bytes_left()) / pace);
  }

  int least_advanced() const {
    std::size_t least = 0;
    for (std::size_t flow = 1; flow < dealt_.size(); ++flow) {
      if (wide{dealt_[flow]} * call_.flows[least].bytes <
          wide{dealt_[least]} * call_.flows[flow].bytes) {
        least = flow;
      }
    }
    return static_cast<int>(least);
  }

  void check(const steering::route& way, const site_call::flow& flow) const {
    const auto reject = [](const char* cause) {
      fail(errc::invalid_schedule, {"the steering policy's route ", cause});
    };
    if (way.in.size() != sites_ || way.out.size() != sites_)
      reject("is not among the call's sites");
    if (way.in.root() != way.out.root()) reject("has two roots");
    if (!flow.starts_at(way.out.root())) reject("does not begin at the chunk's source");
    const auto reached_in = [&](const tree& shape) {
      std::vector<bool> reached(sites_);
      for (const int site : shape.breadth_first()) reached[site] = true;
      return reached;
    };
    const std::vector<bool> parts = reached_in(way.in);
    const std::vector<bool> served = reached_in(way.out);
    for (int site = 0; site < sites_; ++site) {
      if (flow.is_sum() ? !parts[site] : way.in.parent(site) != tree::none)
        reject(flow.is_sum() ? "leaves out a site's part" : "gathers parts of what is no sum");
      if (!served[site] && (flow.ends_at(site) || way.out.parent(site) != tree::none))
        reject("does not reach a site");
    }
  }

  /// A chunk is passed on only once it is whole, so it holds its slowest link only briefly. Far
  /// from the end of a call, the headers and acknowledgements of short ones cost more than that.
  std::uint64_t chunk_size(double slowest) const {
    const double brief = slowest * horizon_ * 0.08;
    const double thrifty = std::min({2 * brief, slowest * seconds(view_.remaining) / 50, 32e3});
    const double wanted =
        std::clamp<double>(std::max(brief, thrifty), shortest_chunk, site_call::longest_chunk);
    return std::max<std::uint64_t>(1, static_cast<std::uint64_t>(wanted) / call_.grain) *
           call_.grain;
  }

  void book(const chunk_order& next, double now) {
    dealt_[next.flow] += next.bytes;
    total_dealt_ += next.bytes;
    for_each_hop(next.way, [&](int /*from*/, int to) { ++arrivals_[to]; });
    for (lane& one : lanes_) {
      if (one.uses == 0 || one.speed == 0) continue;
      const std::uint64_t bytes = next.bytes * one.uses;
      one.dealt += bytes;
      double& until = one.state->booked_until;
      until = std::max(until, now) + static_cast<double>(bytes) / one.speed;
    }
  }

  const site_call& call_;
  steering::any_policy policy_;
  int sites_;
  std::vector<lane> lanes_;           // the links, then the uplinks, then the downlinks
  std::vector<std::uint64_t> dealt_;  // by flow
  std::vector<standing> leaders_;
  std::vector<std::uint64_t> arrivals_;
  std::uint64_t total_ = 0;
  std::uint64_t total_dealt_ = 0;
  double began_;
  double horizon_ = 0;
  steering::outlook view_;
};

}  // namespace coppice::detail
