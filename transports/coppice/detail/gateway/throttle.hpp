#pragma once

#include <coppice/detail/gateway/message.hpp>
#include <coppice/detail/model/place_graph.hpp>

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

/// Enforces the limits of links and uplinks. Chains that wait for one take turns.
class throttle {
  struct budget {
    rate limit{};
    instant free_at{};
    int waiting = 0;
  };

 public:
  static constexpr std::size_t largest_portion = std::size_t{1} << 16U;

  /// One chain's share of it.
  struct meter {
    std::vector<std::pair<std::string, std::string>> legs;  // by name, which outlasts a number
    std::vector<budget*> budgets;
    std::size_t portion = largest_portion;  // of one turn
    std::function<void()> resume;
    bool queued = false;
    bool has_turn = false;
  };

  throttle(io::event_loop& loop, place_graph& places)
      : places_(places), alarm_(loop, [this] { serve(); }) {
    read_limits();
  }

  /// For when the places have changed. Every chain's meter must then be renewed.
  void read_limits() {
    for (const auto& chain : queue_) chain->budgets.clear();
    if (!queue_.empty()) alarm_.set(clock::now());
    links_.clear();
    uplinks_.clear();
    for (const auto& link : places_.links()) links_.push_back({link.limit});
    for (const auto& place : places_.nodes()) uplinks_.push_back({place.uplink_limit});
  }

  /// Charges the chain for the way from one place to another.
  void add_leg(meter& chain, int from, int to) {
    chain.legs.emplace_back(places_.nodes()[from].name, places_.nodes()[to].name);
    add_way(chain, from, to);
  }

  void renew(meter& chain) {
    chain.budgets.clear();
    chain.portion = largest_portion;
    for (const auto& [from, to] : chain.legs) add_way(chain, nearest(from), nearest(to));
  }

  /// Whether the chain may move a portion now. If not, it is resumed when it may.
  bool admits(const std::shared_ptr<meter>& chain) {
    if (chain->budgets.empty() || std::exchange(chain->has_turn, false)) return true;
    if (chain->queued) return false;
    const bool contested = std::any_of(chain->budgets.begin(), chain->budgets.end(),
                                       [](const budget* one) { return one->waiting > 0; });
    if (!contested && free_at(*chain) <= clock::now()) return true;
    set_queued(*chain, true);
    queue_.push_back(chain);
    alarm_.set(free_at(*chain));
    return false;
  }

  static void charge(const meter& chain, std::size_t bytes) {
    constexpr std::size_t record = 16384;
    constexpr std::size_t record_overhead = 22;
    for (budget* one : chain.budgets) {
      one->free_at = std::max(one->free_at, clock::now() - slack) +
                     transfer_time(bytes + ceil_div(bytes, record) * record_overhead, one->limit);
    }
  }

 private:
  // Any second has at most this much more than its due: 2.5%.
  static constexpr milliseconds turn{10};
  static constexpr milliseconds slack{15};  // to make up for a late wake-up

  /// The place; or if it has gone, its site; or -1.
  int nearest(const std::string& name) const {
    const int place = places_.find(name);
    return place >= 0 ? place : places_.find(name.substr(0, name.find('/')));
  }

  void add_way(meter& chain, int from, int to) {
    if (from < 0 || to < 0) return;
    const place_graph::way way = places_.find_way(from, to);
    for (const int link : way.links) add(chain, links_[link]);
    for (; from != way.common; from = places_.nodes()[from].parent) add(chain, uplinks_[from]);
  }

  static void add(meter& chain, budget& one) {
    if (!one.limit.limited()) return;
    chain.budgets.push_back(&one);
    one.waiting += chain.queued ? 1 : 0;
    chain.portion = std::clamp<std::uint64_t>(bytes_in(turn, one.limit), 1, chain.portion);
  }

  static instant free_at(const meter& chain) {
    instant latest{};
    for (const budget* one : chain.budgets) latest = std::max(latest, one->free_at);
    return latest;
  }

  static void set_queued(meter& chain, bool queued) {
    chain.queued = queued;
    for (budget* one : chain.budgets) one->waiting += queued ? 1 : -1;
  }

  /// A chain that has had its turn and wants another joins the end of the queue.
  void serve() {
    std::vector<std::shared_ptr<meter>> passed_over;
    for (const std::shared_ptr<meter>& chain : std::exchange(queue_, {})) {
      if (chain->resume && free_at(*chain) > clock::now()) {
        passed_over.push_back(chain);
        continue;
      }
      set_queued(*chain, false);
      chain->has_turn = true;
      call_if_set(chain->resume);
      chain->has_turn = false;
    }
    passed_over.insert(passed_over.end(), queue_.begin(), queue_.end());
    queue_ = std::move(passed_over);
    for (const auto& chain : queue_) alarm_.set(free_at(*chain));
  }

  place_graph& places_;
  std::vector<budget> links_;
  std::vector<budget> uplinks_;
  std::vector<std::shared_ptr<meter>> queue_;
  io::timer alarm_;
};

}  // namespace coppice::detail::gateways
