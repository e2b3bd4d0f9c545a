#include "progress_view.hpp"

#include <nlohmann/json.hpp>

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <vector>

#include "text.hpp"

namespace cp {
namespace {

constexpr std::size_t seconds_behind = 3;

phase phase_of(const meter::reading& seen) { return static_cast<phase>(seen.step); }

/// The number of its phase, and the share of that which is done.
double position_of(const meter::reading& seen) {
  if (phase_of(seen) >= phase::finishing) return static_cast<double>(phase::finishing);
  return static_cast<double>(seen.step) +
         static_cast<double>(seen.bytes) / static_cast<double>(seen.total + 1);
}

}  // namespace

progress_view::progress_view(bool wanted)
    : has_bar_(wanted && ::isatty(STDERR_FILENO) == 1), has_lines_(wanted && !has_bar_) {}

void progress_view::begin_sending(std::uint64_t bytes) {
  if (has_bar_ && bytes > 0) bar_.emplace(bytes);
}

bool progress_view::is_lagging(const row& one, history& past) const {
  if (std::exchange(past.seen, one.progress) != one.progress) past.moved_at = now();
  const phase step = phase_of(one.progress);
  const bool is_behind = usual_.size() > seconds_behind && position_of(one.progress) < usual_[0];
  const bool is_stuck = step > phase::preparing && now() - past.moved_at > std::chrono::seconds(30);
  return step < phase::hook && (one.is_silent || (one.competes && (is_behind || is_stuck)));
}

void progress_view::show(std::span<const row> rows, double seconds) {
  using namespace std::chrono_literals;
  next_ = now() + 1s;
  std::vector<double> positions;
  for (const row& each : rows) {
    if (each.competes) positions.push_back(position_of(each.progress));
  }
  std::ranges::sort(positions);
  usual_.push_back(positions.empty() ? 0 : positions[positions.size() / 2]);
  if (usual_.size() > seconds_behind + 1) usual_.pop_front();
  if (bar_) bar_->draw(std::clamp(usual_.back() - static_cast<double>(phase::receiving), 0., 1.));

  for (const row& each : rows) {
    history& past = ranks_[each.number];
    const bool lags = is_lagging(each, past);
    const bool turned = std::exchange(past.lagged, lags) != lags;
    if (turned && lags && !has_lines_) {
      if (bar_) progress_bar::wipe();
      say("rank " + std::to_string(each.number) +
          (each.host.empty() ? "" : " (" + each.host + ")") +
          (each.is_silent ? " is silent" : " lags") + "; the others go on");
    }
    if (!has_lines_ || seconds < 1) continue;  // a short copy is silent
    if (!lags && !turned && each.progress == past.shown && now() - past.shown_at < 9s) continue;
    print(each, lags, seconds);
    past.shown = each.progress;
    past.shown_at = now();
  }
}

void progress_view::print(const row& one, bool lags, double seconds) {
  nlohmann::ordered_json line{{"type", "progress"},
                              {"seconds", seconds},
                              {"rank", one.number},
                              {"host", one.host},
                              {"phase", name_of(phase_of(one.progress))},
                              {"bytes", one.progress.bytes},
                              {"total", one.progress.total}};
  if (lags) line["lagging"] = true;
  std::fputs((line.dump() + "\n").c_str(), stderr);
}

}  // namespace cp
