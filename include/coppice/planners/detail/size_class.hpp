// Similar calls share one choice of plan, which is made for a typical call of their class.
#pragma once

#include <coppice/collective.hpp>
#include <coppice/detail/base/blocks.hpp>
#include <coppice/detail/model/topology.hpp>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

namespace coppice::detail {

class size_class {
 public:
  size_class(const topology& net, const call& what) : typical_(what) {
    constexpr std::uint64_t overlapping = 64;
    constexpr std::uint64_t long_enough = std::uint64_t{1} << 34;
    constexpr std::uint64_t all_latency = 4096;
    typical_.counts = {};
    if (std::exchange(typical_.sustained, false) && what.bytes() < long_enough) {
      typical_.count *= overlapping;
    }
    typical_.count = std::max<std::uint64_t>(1, rounded(typical_.count));
    if (!what.counts.empty() && whole_bytes(what, net.size()) > all_latency) smooth(net, what);
  }

  /// Its counts are this object's.
  call typical() const {
    call what = typical_;
    what.counts = counts_;
    return what;
  }

  /// Whether some rank has well over the share of the data that it has in the typical call.
  bool is_rough() const { return is_rough_; }

  friend bool operator==(const size_class&, const size_class&) = default;

 private:
  /// Sizes within a quarter of each other round alike. A power of two is in the middle of its
  /// class.
  static std::uint64_t rounded(std::uint64_t count) {
    const int low_bits = std::max(static_cast<int>(std::bit_width(count)) - 3, 0);
    return (count + (std::uint64_t{1} << low_bits >> 1U)) >> low_bits << low_bits;
  }

  /// The typical mean, times the power of four that is nearest to `count` / `mean`. With finer
  /// steps, some count among many would cross one in every call. A packing is refitted for the
  /// rest.
  static std::uint64_t near_mean(std::uint64_t count, std::uint64_t mean) {
    const std::uint64_t base = std::max<std::uint64_t>(1, rounded(mean));
    if (wide{count} * 8 < mean) return base / 16;
    if (wide{count} * 2 < mean) return base / 4;
    std::uint64_t times = 1;
    while (wide{mean} * times * 2 < count) times *= 4;
    return base * times;
  }

  struct sum {
    std::uint64_t elements = 0;
    std::uint64_t ranks = 0;
  };

  /// A rank counts as the mean of its place unless it stands out, so that counts which vary from
  /// call to call seldom change their class.
  void smooth(const topology& net, const call& what) {
    std::vector<sum> all(net.places().size());
    std::vector<sum> ordinary(all.size());
    const auto stands_out = [&](int rank) {
      const sum& place = all[net.place_of(rank)];
      return wide{what.counts[rank]} * place.ranks * 2 > wide{place.elements} * 5;
    };
    const auto add = [&](sum& place, int rank) {
      place.elements += what.counts[rank];
      place.ranks += 1;
    };
    for (int rank = 0; rank < net.size(); ++rank) add(all[net.place_of(rank)], rank);
    for (int rank = 0; rank < net.size(); ++rank) {
      if (!stands_out(rank)) add(ordinary[net.place_of(rank)], rank);
    }
    for (int rank = 0; rank < net.size(); ++rank) {
      const sum& place = ordinary[net.place_of(rank)];
      const std::uint64_t count =
          stands_out(rank) ? what.counts[rank] : ceil_div(place.elements, place.ranks);
      counts_.push_back(near_mean(count, what.count));
    }
    const wide whole = std::accumulate(what.counts.begin(), what.counts.end(), wide{0});
    const wide typical_whole = std::accumulate(counts_.begin(), counts_.end(), wide{0});
    for (int rank = 0; rank < net.size(); ++rank) {
      is_rough_ |= what.counts[rank] * typical_whole * 10 > counts_[rank] * whole * 11;
    }
    if (std::count(counts_.begin(), counts_.end(), counts_[0]) == net.size()) counts_.clear();
  }

  call typical_;
  std::vector<std::uint64_t> counts_;  // none if they are even
  bool is_rough_ = false;
};

}  // namespace coppice::detail
