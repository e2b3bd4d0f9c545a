// What the ranks of a replication tell each other, beside the chunks.
#pragma once

#include <coppice/detail/swarm/chunk_set.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>

namespace coppice::detail::swarm {

struct note {
  enum class verb : std::uint32_t {
    nothing,
    // For all ranks.
    hello,       // the two numbers are a fingerprint of the manifest
    have,        // a run of chunks
    lack,        // a chunk after all
    introduced,  // all that the sender began with has been named
    seek,        // a chunk that only one other site had
    rest,        // 1 if it takes no duties for now, or else 0
    complete,
    failed,
    // For neighbours.
    claim,
    release,
    seek_near,  // a chunk that only one neighbour had
    // For one rank.
    confirm,  // how many of its claims have been heard
    parts,    // the two numbers say what the next request asks for of its chunk
    request,  // a chunk, which is always answered by as many bytes: a receive cannot be withdrawn
    reject,   // a chunk that failed its digest
    enquire,  // whether more will come, with a number for the answer
    exhausted,
    last,
  };

  verb what = verb::nothing;
  std::uint32_t first = 0;
  std::uint32_t count = 1;

  static note with_number(verb what, std::uint64_t number) {
    return {what, static_cast<std::uint32_t>(number >> 32U), static_cast<std::uint32_t>(number)};
  }

  std::uint64_t number() const { return std::uint64_t{first} << 32U | count; }

  bool is_for_neighbours() const { return what >= verb::claim && what <= verb::seek_near; }

  bool names_chunks() const {
    return what == verb::have || what == verb::lack || is_for_neighbours() || what == verb::seek ||
           what == verb::request || what == verb::reject;
  }
};

/// A receive must know its size. One that has no note shows that its sender is there.
using message = std::array<note, 21>;

/// The notes for all ranks. Each has its own place in it, so a frozen one costs no queue.
class journal {
 public:
  void add(note next) { notes_.push_back(next); }
  std::uint64_t end() const { return begin_ + notes_.size(); }
  const note& operator[](std::uint64_t place) const { return notes_[place - begin_]; }

  void forget_before(std::uint64_t place) {
    for (; begin_ < place; ++begin_) notes_.pop_front();
  }

 private:
  std::deque<note> notes_;
  std::uint64_t begin_ = 0;
};

}  // namespace coppice::detail::swarm
