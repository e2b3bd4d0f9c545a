// Steers a call in simulated time, over links that the dealer may be wrong about. Only what passes
// between sites is simulated, chunk by chunk: each link, uplink and downlink is a queue.
#pragma once

#include <coppice/planners/planner.hpp>
#include <coppice/steering/cheapest.hpp>
#include <coppice/steering/detail/dealer.hpp>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

namespace coppice::steering {

struct conditions {
  /// The network as it really is from each time on, with the same ranks in the same sites. Before
  /// the first of those times, it is as the dealer believes.
  std::map<duration, network> actual{};
  /// The share of packets that are lost, each of which makes its chunk a round trip late.
  double loss = 0;
  /// The last is the one reported. What the dealer learns stays from each call to the next.
  int calls = 1;
};

struct outcome {
  struct link {
    std::string from;
    std::string to;
    std::uint64_t bytes = 0;
  };

  duration time{0};
  std::uint64_t chunks = 0;
  std::vector<link> links{};  ///< Those that carried anything.
};

}  // namespace coppice::steering

namespace coppice::detail {

inline site_call steerable(const network& net, const call& given) {
  const topology& model = topology_of(net);
  const call what = normalized(given, net.size());
  std::optional<site_call> made = among_sites(model, what, site_teams(model, what));
  if (made) return std::move(*made);
  fail(errc::unsupported,
       {"this ", name_of(given.kind),
        " cannot be steered: that takes data in no set order, among 2 to ", site_call::most_sites,
        " sites that reach each other and have no limit"});
}

class steering_simulator {
 public:
  steering_simulator(const network& believed, const call& what, const steering::conditions& world)
      : world_(world), believed_(believed), call_(steerable(believed, what)) {
    meters_.resize(call_.links.size());
  }

  steering::outcome run(const steering::any_policy& policy) {
    const int sites = call_.size();
    const duration began = now_;
    dealer_ = std::make_unique<dealer>(call_, model_, policy, now_);
    delivered_.assign(call_.links.size(), 0);
    offered_ = delivered_;
    reporting_.assign(sites, false);
    chunks_ = 0;
    duration ready = now_;
    for (int pair = 0; pair < sites * sites; ++pair) {
      const duration greeted = now_ + latency(pair / sites, pair % sites);
      meters_[pair].note_message(greeted, timestamp_of(now_));
      if (pair % sites == call_.dealer) ready = std::max(ready, greeted);
    }
    for (int site = 0; site < sites; ++site)
      at(ready + latency(call_.dealer, site), [this, site] { report(site); });
    at(ready, [this] { deal(); });
    while (!events_.empty()) {
      const auto next = events_.extract(events_.begin());
      now_ = next.key();
      next.mapped()();
    }
    steering::outcome result{ended_ - began, chunks_};
    for (int pair = 0; pair < sites * sites; ++pair) {
      if (delivered_[pair] > 0)
        result.links.push_back({place_of(pair / sites), place_of(pair % sites), delivered_[pair]});
    }
    now_ += std::chrono::seconds(1);
    return result;
  }

 private:
  static constexpr std::uint64_t framing = 64;
  static constexpr double packet = 1448;

  struct chunk {
    chunk_order order;
    int parts_missing = 0;
  };

  const topology& actual() const {
    const auto later = world_.actual.upper_bound(now_);
    return topology_of(later == world_.actual.begin() ? believed_ : std::prev(later)->second);
  }

  route route_of(int from, int to) const {
    return actual().route_between(call_.sites[from].leader, call_.sites[to].leader);
  }

  duration latency(int from, int to) const { return route_of(from, to).latency(); }

  std::string place_of(int site) const {
    const topology& model = topology_of(believed_);
    return model.places()[homes_of(model)[model.place_of(call_.sites[site].leader)]].name;
  }

  void at(duration time, std::function<void()> event) { events_.emplace(time, std::move(event)); }

  void deal() {
    const dealer::outcome result = dealer_->deal(now_, [&](const chunk_order& order) {
      ++chunks_;
      const bool sum = call_.flows[order.flow].is_sum();
      const auto dealt = std::make_shared<chunk>(chunk{order, sum ? call_.size() : 1});
      for (int site = 0; site < call_.size(); ++site) {
        if (call_.flows[order.flow].starts_at(site))
          tell(call_.dealer, site, [this, dealt, site] { gather(dealt, site); });
      }
    });
    if (result != dealer::outcome::finished) at(now_ + dealer_->pause(), [this] { deal(); });
  }

  void gather(const std::shared_ptr<chunk>& one, int site) {
    const int parent = one->order.way.in.parent(site);
    if (parent != tree::none)
      return send(site, parent, one->order.bytes, [this, one, parent] { gather(one, parent); });
    if (--one->parts_missing == 0) spread(one, site);
  }

  void spread(const std::shared_ptr<chunk>& one, int site) {
    ended_ = now_;
    for (const int child : one->order.way.out.children(site))
      send(site, child, one->order.bytes, [this, one, child] { spread(one, child); });
  }

  struct passage {
    int from = 0;
    int to = 0;
    std::uint64_t bytes = 0;
    duration ready{0};
    std::function<void()> then;
    std::vector<int> resources{};  // still to come, last first
    duration gap{0};               // at the slowest so far
  };

  void send(int from, int to, std::uint64_t bytes, std::function<void()> then) {
    offered_[from * call_.size() + to] += bytes;
    if (bytes > 0) note_news(from);
    passage next{from, to, bytes, now_, std::move(then)};
    route_of(from, to).for_each_resource([&](int id) { next.resources.push_back(id); });
    std::reverse(next.resources.begin(), next.resources.end());
    pass(std::move(next));
  }

  /// Orders and reports wait in the same queues.
  void tell(int from, int to, std::function<void()> then) {
    from == to ? at(now_, std::move(then)) : send(from, to, 0, std::move(then));
  }

  /// A chunk is many packets, so it moves on from each queue as soon as its turn there has come.
  void pass(passage one) {
    if (one.resources.empty()) return arrive(std::move(one));
    const int id = one.resources.back();
    one.resources.pop_back();
    const std::vector<resource>& all = actual().resources();
    const duration gap = id < std::ssize(all)
                             ? all[id].occupancy(one.bytes > 0 ? one.bytes + framing : 0)
                             : duration{0};
    const duration turn = std::max(now_, free_[id]);
    free_[id] = turn + gap;
    one.gap = std::max(one.gap, gap);
    at(turn, [this, next = std::move(one)] { pass(next); });
  }

  void arrive(passage one) {
    const int pair = one.from * call_.size() + one.to;
    const double whole = std::pow(1 - world_.loss, static_cast<double>(one.bytes) / packet);
    const int trips = static_cast<double>(dice_()) / std::minstd_rand::max() > whole ? 3 : 1;
    const duration when = now_ + one.gap + trips * latency(one.from, one.to);
    if (one.bytes == 0) return at(when, std::move(one.then));
    at(when, [this, pair, came = std::move(one)] {
      meters_[pair].note_chunk(now_, timestamp_of(came.ready), came.bytes, dealer_->horizon());
      delivered_[pair] += came.bytes;
      note_news(came.to);
      came.then();
    });
  }

  void note_news(int site) {
    if (!reporting_[site])
      at(now_ + report_interval(dealer_->horizon()), [this, site] { report(site); });
    reporting_[site] = true;
  }

  void report(int site) {
    reporting_[site] = false;
    std::vector<link_sample> samples;
    for (int pair = site; pair < std::ssize(meters_); pair += call_.size()) {
      samples.push_back(meters_[pair].take(now_));
      samples.back().delivered = static_cast<std::uint32_t>(delivered_[pair] >> 10U);
      samples.back().offered =
          static_cast<std::uint32_t>(offered_[site * call_.size() + pair / call_.size()] >> 10U);
    }
    tell(site, call_.dealer, [this, site, samples] {
      if (dealer_->bytes_left() > 0) dealer_->hear(site, samples, {}, now_);
    });
  }

  const steering::conditions& world_;
  network believed_;
  site_call call_;
  link_model model_;
  std::unique_ptr<dealer> dealer_;
  std::multimap<duration, std::function<void()>> events_;
  duration now_{0};
  duration ended_{0};
  std::uint64_t chunks_ = 0;
  std::map<int, duration> free_;  // by resource
  std::vector<bool> reporting_;   // by site
  // By pair of sites.
  std::vector<link_meter> meters_;
  std::vector<std::uint64_t> offered_;
  std::vector<std::uint64_t> delivered_;
  std::minstd_rand dice_;  // NOLINT(cert-msc*): the same call gives the same outcome
};

}  // namespace coppice::detail

namespace coppice::steering {

/// Throws errc::unsupported if the call cannot be steered on that network.
inline outcome simulate(const network& believed, const call& what, const conditions& world = {},
                        const any_policy& choose = cheapest<>{}) {
  for (const auto& [time, net] : world.actual) {
    if (net.size() != believed.size() ||
        detail::site_teams(topology_of(net), detail::barrier_call) !=
            detail::site_teams(topology_of(believed), detail::barrier_call)) {
      detail::fail(errc::invalid_argument, {"the actual network has other ranks or other sites"});
    }
    detail::steerable(net, what);
  }
  detail::steering_simulator simulator(believed, what, world);
  outcome last = simulator.run(choose);
  for (int call = 1; call < world.calls; ++call) last = simulator.run(choose);
  return last;
}

}  // namespace coppice::steering
