#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>

#include "text.hpp"

namespace cp {

/// One line on standard error, which is wiped at the end.
class progress_bar {
 public:
  explicit progress_bar(std::uint64_t total) : total_(total) { draw(0); }
  progress_bar(const progress_bar&) = delete;
  progress_bar& operator=(const progress_bar&) = delete;
  ~progress_bar() { wipe(); }

  static void wipe() { std::fputs("\r\033[K", stderr); }

  void draw(double share) const {
    winsize window{};
    ::ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    const std::size_t columns = window.ws_col > 0 ? window.ws_col : 80;
    std::fprintf(stderr, "\r%s\033[K", line(share).substr(0, columns - 1).c_str());
  }

 private:
  using clock = std::chrono::steady_clock;

  std::string line(double share) const {
    constexpr std::size_t width = 20;
    const auto filled = std::min(static_cast<std::size_t>(share * width), width);
    std::string text = "sending [" + std::string(filled, '#') + std::string(width - filled, '-') +
                       "] " + std::to_string(static_cast<int>(share * 100)) + "% of " +
                       size_text(total_);
    const double seconds = std::chrono::duration<double>(clock::now() - began_).count();
    if (seconds < 1 || share <= 0) return text;
    const auto left = static_cast<long long>(seconds / share - seconds);
    std::array<char, 48> time{};
    std::snprintf(time.data(), time.size(), "/s, %lld:%02lld left", left / 60, left % 60);
    const double done = share * static_cast<double>(total_);
    return text + ", " + size_text(static_cast<std::uint64_t>(done / seconds)) + time.data();
  }

  std::uint64_t total_;
  clock::time_point began_ = clock::now();
};

}  // namespace cp
