#pragma once

#include <array>
#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

namespace papers {

inline std::string decimal(double value, int digits) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), "%.*f", digits, value);
  return text.data();
}

/// Prints Markdown, and counts the figures that miss their tolerance.
class report {
 public:
  static void heading(const char* title) { std::printf("## %s\n", title); }
  static void text(const std::string& paragraph) { std::printf("\n%s\n", paragraph.c_str()); }

  static void table(const std::vector<std::string>& columns) {
    std::puts("");
    row(columns);
    row(std::vector<std::string>(columns.size(), "---"));
  }

  static void row(const std::vector<std::string>& cells) {
    for (const std::string& cell : cells) std::printf("| %s ", cell.c_str());
    std::puts("|");
  }

  /// The text of a figure that must lie within `tolerance` of `target`.
  std::string held(double value, int digits, double target, double tolerance) {
    ++held_;
    if (std::abs(value - target) <= tolerance) return decimal(value, digits);
    ++missed_;
    return "**" + decimal(value, digits) + " misses " + decimal(target, digits) + "**";
  }

  /// The text of a figure that must round to `target`.
  std::string exact(double value, int digits, double target) {
    return held(value, digits, target, 0.5001 * std::pow(10, -digits));
  }

  /// Prints the tally, and tells whether all held.
  bool conclude() const {
    std::printf("%d of %d checked figures are within their tolerance.\n", held_ - missed_, held_);
    return missed_ == 0;
  }

 private:
  int held_ = 0;
  int missed_ = 0;
};

}  // namespace papers
