// How a rank finds that what it lacks is nowhere.
#pragma once

#include <coppice/detail/swarm/object.hpp>
#include <coppice/detail/swarm/peer.hpp>
#include <coppice/error.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::swarm {

/// A chunk that nobody has may still be on its way to someone, from a rank that is lost. So it is
/// missing only once all have said that they expect nothing more.
class enquiry {
 public:
  /// Says that to those who have asked.
  static void answer(std::deque<peer>& peers) {
    for (peer& each : peers) {
      if (!each.due_answer || !each.rejected.empty()) continue;
      each.notes.push_back(*each.due_answer);
      each.due_answer.reset();
    }
  }

  /// Asks all, unless it has. Returns whether they have answered.
  bool pursue(std::deque<peer>& peers) {
    if (!std::exchange(is_open_, true)) {
      ++number_;
      for (peer& each : peers) {
        if (each.is_heeded()) each.notes.push_back({note::verb::enquire, number_});
      }
    }
    return std::ranges::none_of(peers, [&](const peer& each) {
      return each.is_heeded() && each.answered_enquiry != number_;
    });
  }

  /// The answers so far no longer count.
  void drop() { is_open_ = false; }

 private:
  std::uint32_t number_ = 0;
  bool is_open_ = false;
};

inline error missing_bytes(const std::vector<object_range>& gaps, const std::deque<peer>& peers) {
  constexpr std::size_t most_named = 8;
  std::string text = "replication: no rank has bytes ";
  for (std::size_t at = 0; at < std::min(gaps.size(), most_named); ++at) {
    const auto [offset, size] = gaps[at];
    text += concat({at == 0 ? "" : ", ", offset, " to ", offset + size - 1});
  }
  if (gaps.size() > most_named) text += concat({" and ", gaps.size() - most_named, " more ranges"});
  for (const peer& each : peers) {
    if (each.loss)
      return {errc::peer_failed, concat({text, ", and ", each.loss->what()}), each.loss->rank()};
  }
  return {errc::peer_failed, text};
}

}  // namespace coppice::detail::swarm
