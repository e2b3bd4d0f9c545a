// One rank's steps with their dependencies made explicit. The engine, the simulator and the
// verifier all run this form, so they cannot disagree about what a schedule means.
#pragma once

#include <coppice/schedule/schedule.hpp>

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace coppice::detail {

/// The peer of a step whose bytes are steered.
inline constexpr int other_sites = -2;

/// A range, and where it starts among the bytes that its task works through.
struct piece : byte_range {
  std::uint64_t position = 0;
};

/// Bytes from `position` on have to wait until `task` is past the matching ones from `theirs` on.
struct dependency {
  std::uint64_t position = 0;
  std::uint64_t theirs = 0;
  std::uint64_t size = 0;
  int task = 0;
};

/// A step, except that a reduce becomes a receive into scratch and a combine.
struct task {
  static constexpr std::size_t most_operands = 64;

  /// Of a copy or a combine. See float_work.hpp.
  enum class method : std::uint8_t { plain, fold, widen, narrow };

  struct operand {
    std::vector<piece> pieces;
    std::uint32_t ranks = 1;
  };

  action kind = action::send;
  int step = 0;
  int link = -1;   // sends and receives: into program::links
  int stream = 0;  // its number among the sends, or the receives, of that link
  std::uint64_t length = 0;
  std::uint64_t segment = 1;
  std::uint64_t lead = 0;
  std::uint64_t window = 0;  // of the scratch that a receive fills, if smaller than that scratch
  bool feeds_next = false;   // the receive of a reduce, whose combine is the next task
  bool peer_first = false;
  bool steered = false;  // no stream carries it
  method how = method::plain;
  std::vector<piece> left{};
  std::vector<piece> right{};
  std::vector<piece> target{};
  std::vector<operand> operands{};  // of a fold, in place of `left` and `right`
  std::vector<dependency> needs{};  // by position
  std::vector<int> wakes{};
};

/// Which combines become folds. Those that follow each other into one target are then one task.
enum class folding : std::uint8_t {
  never,
  of_three_or_more,
  always,
  in_pairs,  // always, but each by itself
};

struct program {
  struct link {
    int peer = 0;
    rate pace{};
    std::vector<int> sends{};
    std::vector<int> receives{};
    std::uint64_t inbound = 0;  // bytes
    bool binding = false;       // the pace enforces a limit, so it is never turned off
  };

  struct ring {
    std::uint64_t offset = 0;  // in the rank's scratch memory
    std::uint64_t window = 0;
  };

  std::vector<task> tasks;
  std::vector<link> links;   // in order of first use
  std::vector<int> by_peer;  // the links' indices, by increasing peer
  std::vector<ring> scratch;
  std::uint64_t scratch_bytes = 0;
  std::uint64_t staged_bytes = 0;  // of those, what stands in for the input or the output
  link border{other_sites};        // it is not among the links
  bool widened = false;            // offsets in the input and the output are twice the real ones

  std::size_t position_of(int peer) const {
    const auto before = [&](int index) { return links[index].peer < peer; };
    return std::partition_point(by_peer.begin(), by_peer.end(), before) - by_peer.begin();
  }

  /// The index of the link to `peer`, or -1.
  int link_to(int peer) const {
    const std::size_t at = position_of(peer);
    return at < by_peer.size() && links[by_peer[at]].peer == peer ? by_peer[at] : -1;
  }

  /// The longest run of real memory at `position`; all of scratch is one buffer here.
  byte_range locate(const std::vector<piece>& pieces, std::uint64_t position) const {
    const auto begun = [&](const piece& p) { return p.position <= position; };
    const piece& found = *(std::partition_point(pieces.begin() + 1, pieces.end(), begun) - 1);
    const std::uint64_t skipped = position - found.position;
    byte_range run{found.buffer, found.offset + skipped, found.size - skipped};
    if (run.buffer < byte_range::first_scratch) return run;
    const ring& home = scratch[run.buffer - byte_range::first_scratch];
    const std::uint64_t at = run.offset % home.window;
    return {byte_range::first_scratch, home.offset + at, std::min(run.size, home.window - at)};
  }
};

/// How far a task may go, given how far all of its rank's tasks are. A send stops at a segment.
inline std::uint64_t reach(const task& work, std::span<const std::uint64_t> done) {
  std::uint64_t limit = work.length;
  for (const dependency& need : work.needs) {
    if (need.position >= limit) break;
    const std::uint64_t theirs = done[need.task];
    if (theirs >= need.theirs + need.size) continue;
    limit = std::min(limit, need.position + (theirs > need.theirs ? theirs - need.theirs : 0));
  }
  return limit == work.length || work.kind == action::receive ? limit
                                                              : limit - limit % work.segment;
}

/// Whether send `a` is less advanced than send `b`, so that all trees finish together.
inline bool more_urgent(const task& a, std::uint64_t a_done, const task& b, std::uint64_t b_done) {
  return (wide{a_done} * b.length + wide{b.lead} * a.length) <
         (wide{b_done} * a.length + wide{a.lead} * b.length);
}

}  // namespace coppice::detail
