// How the copy went: at each rank, and as a whole.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "manifest.hpp"
#include "problems.hpp"

namespace cp {

/// The values are the exit codes.
enum class outcome : std::uint8_t { complete = 0, failed = 1, partial = 3 };

/// What a dry run found to do at one destination.
struct preview {
  struct change {
    std::string action;
    std::string path;
  };

  std::uint64_t bytes = 0;  // that it lacks
  std::uint64_t count = 0;
  std::vector<change> first{};
};

/// Texts are printable.
struct rank_report {
  enum class presence : std::uint8_t { present, lost, missed };

  int number = 0;  // at launch, or else on joining
  presence attendance = presence::present;
  outcome result = outcome::failed;
  std::string host{};
  std::string path{};
  std::string error{};  // why this destination was given up
  int written_by = -1;  // the rank that writes here: this one, one that shares it, or the source
  std::uint64_t files_written = 0;
  std::uint64_t bytes_written = 0;
  std::uint64_t deleted = 0;
  problem_list problems{};
  problem_list warnings{};  // which leave the copy complete
  std::string hook_error{};
  std::optional<preview> would{};

  std::string encode() const;
  static rank_report decode(std::string_view bytes);
};

struct summary {
  using clock = std::chrono::steady_clock;

  clock::time_point began = clock::now();
  outcome result = outcome::failed;
  bool dry_run = false;
  double seconds = 0;
  std::uint64_t files = 0;
  std::uint64_t directories = 0;
  std::uint64_t links = 0;
  std::uint64_t bytes = 0;
  std::uint64_t bytes_sent = 0;
  std::vector<rank_report> ranks{};  // the source's, and then the destinations'

  /// In seconds, to the millisecond.
  double elapsed() const;

  void count(const manifest& tree);

  /// Rank 0 stops. A destination that has not reported stays failed.
  void give_up(const std::string& cause);

  std::string json() const;

  /// On standard error.
  void print() const;
};

}  // namespace cp
