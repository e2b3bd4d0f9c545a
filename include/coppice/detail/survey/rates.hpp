// Measures what limits the traffic among some sibling places: links, uplinks or downlinks.
//
// Each direction of each pair runs alone. Then each place sends to all at once, and receives from
// all at once. A limit is stated only where nothing that is already known explains a rate.
#pragma once

#include <coppice/detail/survey/trials.hpp>
#include <coppice/network/description.hpp>

#include <algorithm>
#include <vector>

namespace coppice::detail {

/// Shorter windows would show the scheduler, and not the network.
inline constexpr duration least_window = std::chrono::milliseconds(30);

inline rate tidy(rate speed) {
  return speed.limited() ? rate{static_cast<std::uint64_t>(rounded(speed.bits_per_second))} : speed;
}

class sibling_rates {
 public:
  struct sibling {
    place* entry = nullptr;
    std::vector<int> speakers{};  // several, so that they can send more than one port does
    rate ports{};                 // of the speakers together
  };

  /// `links[a * count + b]` goes from a to b, and has its latency.
  sibling_rates(std::vector<sibling> siblings, std::vector<network_link*> links)
      : siblings_(std::move(siblings)), links_(std::move(links)), count_(std::ssize(siblings_)) {}

  void measure(trial_runner& runner) {
    list_pairs();
    runner.run_briefly(pairs_);
    do {
      expect_from_neighbours();
    } while (runner.advance(pairs_));
    for (int id = 0; id < count_ && count_ > 2; ++id) {
      siblings_[id].entry->uplink = shared_limit(runner, id, true);
      siblings_[id].entry->downlink = shared_limit(runner, id, false);
    }
    state_links();
  }

 private:
  static constexpr std::uint64_t explained = 92;  // per cent of a known limit

  network_link& link_of(const trial& pair) const {
    return *links_[pair.places[0] * count_ + pair.places[1]];
  }

  /// A place either sends or receives, since acknowledgements would queue behind its own data.
  /// Pairs come in the order of a round-robin tournament, which keeps all places busy.
  void list_pairs() {
    const int odd = (count_ - 1) | 1;
    for (int round = 0; round < 2 * odd; ++round) {
      for (int a = 0; a < odd; ++a) {
        int b = (round / 2 + odd - a) % odd;
        if (b == a) b = odd;
        if (b <= a || b >= count_) continue;
        round % 2 == 0 ? add_pair(a, b) : add_pair(b, a);
      }
    }
  }

  void add_pair(int a, int b) {
    const sibling& from = siblings_[a];
    const sibling& to = siblings_[b];
    trial& pair = pairs_.emplace_back();
    pair.name = concat({from.entry->name, " -> ", to.entry->name});
    pair.places = {a, b};
    pair.window = std::max(least_window, 2 * link_of(pair).latency);
    pair.ceiling = std::min(from.ports, to.ports);
    for (std::size_t i = 0; i < std::max(from.speakers.size(), to.speakers.size()); ++i) {
      pair.flows.push_back(
          {from.speakers[i % from.speakers.size()], to.speakers[i % to.speakers.size()], 1});
    }
  }

  /// A pair is likely to reach its sender's best, unless its receiver has held back a faster
  /// sender.
  void expect_from_neighbours() {
    numbers out(count_);
    numbers in(count_);
    numbers offered(count_);
    for (const trial& pair : pairs_) {
      const std::int64_t reached = pair.done() ? pair.result.bits_per_second : 0;
      out[pair.places[0]] = std::max(out[pair.places[0]], reached);
      in[pair.places[1]] = std::max(in[pair.places[1]], reached);
    }
    for (const trial& pair : pairs_) {
      std::int64_t& most = offered[pair.places[1]];
      if (pair.done()) most = std::max(most, out[pair.places[0]]);
    }
    for (trial& pair : pairs_) {
      const int to = pair.places[1];
      const std::int64_t limit = 10 * in[to] < 9 * offered[to] ? in[to] : out[pair.places[0]];
      pair.expected.bits_per_second = std::min(out[pair.places[0]], limit);
    }
  }

  /// The rate of all that leaves or enters a place, if that is less than its pairs' rates add up
  /// to.
  rate shared_limit(trial_runner& runner, int id, bool outward) const {
    trial all;
    all.name = concat({outward ? "out of " : "into ", siblings_[id].entry->name});
    std::uint64_t sum = 0;
    for (const trial& pair : pairs_) {
      if (pair.places[outward ? 0 : 1] != id || !pair.settled) continue;
      sum += pair.result.bits_per_second;
      // The connections are warm, so they do not send in bursts of one round trip.
      all.window = std::max({all.window, least_window, link_of(pair).latency});
      all.expected = std::max(all.expected, pair.result);
      for (flow part : pair.flows) {
        part.bytes = 1 + pair.result.bits_per_second / pair.flows.size();
        part.by_departure = outward;
        all.flows.push_back(part);
      }
    }
    if (all.flows.empty()) return {};
    const rate widest = all.expected;
    all.safe = widest;
    all.window = std::max(all.window, transfer_time(trial_runner::least_in_window, widest));
    all.ceiling = std::min(rate{sum}, siblings_[id].ports);
    all.enough = percent_of(all.ceiling, 97);
    if (widest >= percent_of(all.ceiling, explained)) return {};
    while (runner.advance({&all, 1})) {
    }
    if (!all.settled || all.result >= percent_of(all.ceiling, explained)) return {};
    // Where the two agree, the trial of all was the steadier.
    return tidy(all.result >= percent_of(widest, 96) ? all.result : widest);
  }

  /// What the budget did not reach is assumed to be as slow as the slowest that it did.
  void state_links() {
    rate slowest{};
    for (const trial& pair : pairs_) {
      if (pair.settled) slowest = std::min(slowest, pair.result);
    }
    for (const trial& pair : pairs_) {
      network_link& link = link_of(pair);
      const rate known = std::min({pair.ceiling, siblings_[pair.places[0]].entry->uplink,
                                   siblings_[pair.places[1]].entry->downlink});
      link.assumed = !pair.settled;
      if (pair.settled) {
        link.bandwidth = pair.result >= percent_of(known, explained) ? rate{} : tidy(pair.result);
      } else if (pair.done() && pair.result > rate{0}) {
        link.bandwidth = tidy(pair.result);
      } else if (slowest.limited()) {
        link.bandwidth = tidy(slowest);
      }
    }
  }

  std::vector<sibling> siblings_;
  std::vector<network_link*> links_;
  int count_;
  std::vector<trial> pairs_;
};

}  // namespace coppice::detail
