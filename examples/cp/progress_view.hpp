#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "meter.hpp"
#include "post.hpp"
#include "progress.hpp"

namespace cp {

/// Shows at the source how far each rank has come, and names those that lag.
class progress_view {
 public:
  struct row {
    int number = 0;
    std::string host{};
    meter::reading progress{};
    bool is_silent = false;
    bool competes = true;  // it writes a copy, or may yet
  };

  explicit progress_view(bool wanted);

  void begin_sending(std::uint64_t bytes);
  bool is_due() const { return now() >= next_; }
  void show(std::span<const row> rows, double seconds);

 private:
  struct history {
    meter::reading shown{};
    instant shown_at{};
    meter::reading seen{};
    instant moved_at = now();
    bool lagged = false;
  };

  bool is_lagging(const row& one, history& past) const;
  static void print(const row& one, bool lags, double seconds);

  bool has_bar_;
  bool has_lines_;
  std::optional<progress_bar> bar_;
  std::deque<double> usual_;  // how far the middle rank was in the last few seconds
  std::map<int, history> ranks_;
  instant next_{};
};

}  // namespace cp
