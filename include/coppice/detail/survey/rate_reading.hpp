// What the bins of a load say about its path's rate.
#pragma once

#include <coppice/detail/survey/instruments.hpp>

#include <algorithm>
#include <span>

namespace coppice::detail {

/// A window is the shortest time over which a rate is believed.
class rate_reading {
 public:
  static constexpr int bins_per_window = 4;

  rate steady{0};     // the highest that held for two windows, if any did
  int held = 0;       // from how many bins on it did
  rate best{0};       // in one window
  rate rough{0};      // at which the median byte arrived
  rate crest{0};      // at which TCP's bursts arrived, if they agree
  bool blip = false;  // it was over so soon that the path may be far faster

  rate_reading(std::span<const std::int64_t> bins, duration window) {
    find_plateau(bins, window);
    std::int64_t total = 0;
    for (const std::int64_t bytes : bins) total += bytes;
    const std::int64_t usual = bin_of_byte(bins, total / 2);
    rough = rate_of(usual, window / bins_per_window);
    blip = 6 * usual >= total;
    find_crest(bins, bin_of_byte(bins, total - total / 4), window / bins_per_window);
  }

 private:
  /// How full the bin of that byte is, counting from the emptiest.
  static std::int64_t bin_of_byte(std::span<const std::int64_t> bins, std::int64_t byte) {
    for (const int i : ascending(bins)) {
      byte -= bins[i];
      if (byte <= 0 && bins[i] > 0) return bins[i];
    }
    return 0;
  }

  /// TCP's slow start, and a rank that reads late, both show as windows that disagree.
  void find_plateau(std::span<const std::int64_t> bins, duration window) {
    const auto window_at = [&](std::size_t first) {
      std::int64_t sum = 0;
      for (std::size_t i = first; i < std::min(first + bins_per_window, bins.size()); ++i) {
        sum += bins[i];
      }
      return sum;
    };
    std::int64_t top = 0;
    numbers agreeing;
    for (std::size_t i = 0; i < bins.size(); ++i) {
      const std::int64_t first = window_at(i);
      const std::int64_t second = window_at(i + bins_per_window);
      best = std::max(best, rate_of(first, window));
      if (first == 0 || 100 * std::min(first, second) < 94 * std::max(first, second)) continue;
      top = std::max(top, agreeing.emplace_back(first + second));
    }
    std::erase_if(agreeing, [&](std::int64_t bytes) { return 100 * bytes < 90 * top; });
    held = static_cast<int>(agreeing.size());
    steady = rate_of(median(agreeing), 2 * window);
  }

  /// While TCP's window is too small to keep the path busy, each burst still comes at its rate.
  void find_crest(std::span<const std::int64_t> bins, std::int64_t high, duration width) {
    constexpr std::int64_t least_bytes = 20'000;  // so that one packet matters little
    std::int64_t sum = 0;
    int count = 0;
    for (const std::int64_t bytes : bins) {
      if (100 * bytes < 88 * high || 100 * bytes > 112 * high) continue;
      sum += bytes;
      ++count;
    }
    if (high >= least_bytes && count >= 3) crest = rate_of(sum, count * width);
  }
};

}  // namespace coppice::detail
