// What all parts of the engine read: who this rank is, what time it is, and how to name others.
#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/engine/fault.hpp>
#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/engine/waiting_policy.hpp>
#include <coppice/error.hpp>
#include <coppice/log.hpp>
#include <coppice/network/network.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory_resource>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

inline constexpr duration default_timeout = std::chrono::minutes(5);

struct engine_settings {
  duration timeout = default_timeout;  // `forever` for none
  bool pacing = true;
  std::uint64_t allowance_pool = 16U << 20U;  // for all peers, beyond their initial allowances
  waiting when_idle = waiting::sleeps;
  std::pmr::memory_resource* memory = nullptr;  // for what grows with the data
  log_sink log{};
  std::vector<int> launch_ranks{};  // if the job started without some
};

class engine_context {
 public:
  engine_context(int me, network job, engine_settings chosen)
      : rank(me), settings(std::move(chosen)), net(std::move(job)) {}

  const int rank;
  const engine_settings settings;
  network net;    // only the engine itself sets this
  instant now{};  // and this
  // And this: its last absence that was long enough for others to give up on it, and a moment more.
  std::pair<instant, instant> away{instant::max(), instant::max()};
  // And this: for how long it stays away at a time, if it only polls now and then.
  duration absence{0};

  /// How long a quiet peer is left alone.
  duration patience() const {
    return std::min<duration>(settings.timeout / 4, std::chrono::seconds(1));
  }

  /// For the engine's tables, so that a steady job allocates nothing.
  std::pmr::memory_resource* nodes() { return &nodes_; }

  void note_progress() { ++progress_; }
  std::uint64_t progress() const { return progress_; }

  int launch_rank(int other) const {
    return settings.launch_ranks.empty() || other < 0 ? other : settings.launch_ranks[other];
  }

  std::string name_of(int other) const {
    return concat({"rank ", launch_rank(other), " (host ", net.host_of(other), ")"});
  }

  std::string names_of(std::span<const int> ranks) const {
    constexpr std::size_t most_named = 16;
    std::string names;
    for (const int other : ranks.first(std::min(ranks.size(), most_named))) {
      names += concat({names.empty() ? "" : ", ", name_of(other)});
    }
    if (ranks.size() > most_named) names += concat({" and ", ranks.size() - most_named, " more"});
    return names;
  }

  fault blame(errc code, int other, std::initializer_list<text_piece> deed) const {
    return {code, other, concat({name_of(other), " ", concat(deed)})};
  }

  /// Blames one of several silent ranks.
  fault silence_of(std::span<const int> silent, int blamed, std::string_view more = {}) const {
    return {errc::timed_out, blamed,
            concat({names_of(silent), " neither sent nor answered for ",
                    format_duration(settings.timeout), " (COPPICE_TIMEOUT)", more})};
  }

  error error_of(std::string_view call, const fault& what) const {
    return {what.code, concat({call, call.empty() ? "" : ": ", what.cause}),
            launch_rank(what.rank)};
  }

  void log(log_level level, std::initializer_list<text_piece> line) const {
    try {
      if (settings.log) settings.log(level, concat(line));
    } catch (...) {  // NOLINT(bugprone-empty-catch): a line is not worth a half-handled failure
    }
  }

 private:
  std::uint64_t progress_ = 0;
  std::array<std::byte, 65536> first_nodes_;  // NOLINT(*-member-init)
  std::pmr::monotonic_buffer_resource blocks_{first_nodes_.data(), first_nodes_.size(),
                                              std::pmr::new_delete_resource()};
  std::pmr::unsynchronized_pool_resource nodes_{
      {.max_blocks_per_chunk = 0, .largest_required_pool_block = 256}, &blocks_};
};

}  // namespace coppice::detail
