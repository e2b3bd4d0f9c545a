// Among many teams the packer sees only some pairs, since all routes would take too long to find.
#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/base/min_queue.hpp>
#include <coppice/planners/detail/teams.hpp>

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace coppice::detail {

class neighbour_finder {
 public:
  neighbour_finder(const topology& net, const std::vector<team>& teams)
      : net_(net),
        teams_(teams),
        count_(static_cast<int>(teams.size())),
        team_at_(net.places().size(), vacant),
        seen_by_(net.places().size(), -1),
        chosen_(count_) {
    for (int index = 0; index < count_; ++index) {
      for (int id = home_of(index); id >= 0; id = net.places()[id].parent) {
        team_at_[id] = team_at_[id] == vacant ? index : shared;
      }
    }
  }

  /// Each team's partners, in increasing order. They are mutual, and `root` has all in its reach.
  std::vector<std::vector<int>> find(int root) && {
    std::vector<int> groups(count_);
    for (int index = 0; index < count_; ++index) groups[index] = index;
    const auto group_of = [&](int index) {
      while (groups[index] != index) index = groups[index] = groups[groups[index]];
      return index;
    };
    for (int index = 0; index < count_; ++index) {
      std::vector<option> options = options_of(index);
      const std::size_t taken = index == root ? options.size() : choose(index, options);
      for (std::size_t i = 0; i < options.size(); ++i) {
        // The pairs must join all that the links join.
        if (i >= taken && group_of(index) == group_of(options[i].team)) continue;
        groups[group_of(index)] = group_of(options[i].team);
        chosen_[index].push_back(options[i].team);
        chosen_[options[i].team].push_back(index);
      }
    }
    for (int index = 1; index < count_; ++index) {  // islands may have a route without a link
      if (group_of(index) == group_of(index - 1)) continue;
      chosen_[index].push_back(index - 1);
      chosen_[index - 1].push_back(index);
    }
    for (std::vector<int>& partners : chosen_) {
      std::sort(partners.begin(), partners.end());
      partners.erase(std::unique(partners.begin(), partners.end()), partners.end());
    }
    return std::move(chosen_);
  }

 private:
  static constexpr int vacant = -1;
  static constexpr int shared = -2;
  static constexpr std::size_t few = 10;
  static constexpr std::size_t most_pairs = 128'000;

  struct option {
    int team = 0;
    duration latency{0};
    rate speed{};
  };

  int home_of(int index) const { return net_.place_of(teams_[index].front()); }

  static std::uint64_t luck(int index, int other) { return mix(mix(1, index), other) >> 8U; }

  /// The teams that links lead to with no other team between, and the next ones if those are few.
  /// Without links, any others are as good.
  std::vector<option> options_of(int index) {
    std::vector<option> found;
    std::vector<std::pair<int, option>> stops;
    for (int id = home_of(index); id >= 0 && team_at_[id] == index; id = net_.places()[id].parent) {
      seen_by_[id] = index;
      stops.emplace_back(id, option{index});
    }
    for (std::size_t next = 0; next < stops.size(); ++next) {
      const auto [at, way] = stops[next];
      if (way.team >= 0 && way.team != index && found.size() >= few) continue;
      for (const int id : net_.places()[at].links_out) {
        const auto& link = net_.graph().links()[id];
        if (std::exchange(seen_by_[link.head], index) == index) continue;
        const option longer{team_at_[link.head], add(way.latency, link.latency),
                            std::min(way.speed, net_.resources()[id].capacity)};
        stops.emplace_back(link.head, longer);
        if (longer.team >= 0 && longer.team != index) found.push_back(longer);
      }
    }
    for (int turn = 0; found.size() < few * 3 && stops.size() < few + 1 && turn < count_; ++turn) {
      const int other =
          turn == 0 ? (index + 1) % count_ : static_cast<int>(luck(index, turn) % count_);
      if (other != index) found.push_back({other, forever, rate{1}});
    }
    return found;
  }

  /// Moves to the front the nearest, some at random, and the fastest until they could carry twice
  /// what the team can send. Returns how many those are.
  std::size_t choose(int index, std::vector<option>& options) const {
    const std::size_t most = std::max(3 * few, most_pairs / count_);
    std::size_t taken = 0;
    const auto take = [&](std::size_t count, auto key) {
      const auto first = options.begin() + static_cast<std::ptrdiff_t>(taken);
      taken = std::min(taken + count, options.size());
      std::partial_sort(first, options.begin() + static_cast<std::ptrdiff_t>(taken), options.end(),
                        [&](const option& a, const option& b) {
                          if (key(a) != key(b)) return key(a) < key(b);
                          return std::pair{luck(index, a.team), a.team} <
                                 std::pair{luck(index, b.team), b.team};
                        });
    };
    if (options.size() <= std::min<std::size_t>(most, 128)) return options.size();
    take(few, [](const option& one) { return one.latency; });
    take(few, [](const option& /*one*/) { return 0; });
    take(most - taken, [](const option& one) { return ~one.speed.bits_per_second; });
    const int leader = teams_[index].front();
    const rate own = std::min(net_.resources()[net_.port_of(net_.host_of(leader))].capacity,
                              net_.resources()[net_.uplink_of(net_.site_of(leader))].capacity);
    std::size_t enough = 2 * few;
    for (wide sum = 0; enough < taken && (enough < 3 * few || sum / 2 < own.bits_per_second);) {
      sum += options[enough++].speed.bits_per_second;
    }
    return enough;
  }

  const topology& net_;
  const std::vector<team>& teams_;
  int count_;
  std::vector<int> team_at_;  // by place
  std::vector<int> seen_by_;  // by place: the last team whose search came there
  std::vector<std::vector<int>> chosen_;
};

}  // namespace coppice::detail
