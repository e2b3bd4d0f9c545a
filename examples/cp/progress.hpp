#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>

#include "meter.hpp"
#include "text.hpp"

namespace cp {

/// Moves a meter through a phase. If that has a bar, it is one line on standard error, which is
/// wiped at the end.
class progress_bar {
 public:
  progress_bar(meter& progress, phase step, std::uint64_t total)
      : progress_(progress),
        shown_(progress.has_bar && total > 0),
        verb_(name_of(step)),
        total_(total) {
    progress.begin(step, total);
    advance(0);
  }
  progress_bar(const progress_bar&) = delete;
  progress_bar& operator=(const progress_bar&) = delete;
  ~progress_bar() {
    if (shown_) std::fputs("\r\033[K", stderr);
  }

  void advance(std::uint64_t bytes) {
    progress_.advance(bytes);
    done_ += bytes;
    if (!shown_ || clock::now() < next_drawing_) return;
    next_drawing_ = clock::now() + std::chrono::milliseconds(100);
    winsize window{};
    ::ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    const std::size_t columns = window.ws_col > 0 ? window.ws_col : 80;
    std::fprintf(stderr, "\r%s\033[K", line().substr(0, columns - 1).c_str());
  }

 private:
  using clock = std::chrono::steady_clock;

  std::string line() const {
    constexpr std::size_t width = 20;
    const double share = static_cast<double>(done_) / static_cast<double>(total_);
    const auto filled = std::min(static_cast<std::size_t>(share * width), width);
    std::string text = std::string(verb_) + " [" + std::string(filled, '#') +
                       std::string(width - filled, '-') + "] " +
                       std::to_string(static_cast<int>(share * 100)) + "% of " + size_text(total_);
    const double seconds = std::chrono::duration<double>(clock::now() - began_).count();
    if (seconds < 1 || done_ == 0) return text;
    const auto left = static_cast<long long>(seconds / share - seconds);
    std::array<char, 48> time{};
    std::snprintf(time.data(), time.size(), "/s, %lld:%02lld left", left / 60, left % 60);
    return text + ", " + size_text(static_cast<std::uint64_t>(done_ / seconds)) + time.data();
  }

  meter& progress_;
  bool shown_;
  const char* verb_;
  std::uint64_t total_;
  std::uint64_t done_ = 0;
  clock::time_point began_ = clock::now();
  clock::time_point next_drawing_ = began_;
};

}  // namespace cp
