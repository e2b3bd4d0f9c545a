// Bytes from one process to another, through memory that both have mapped.
//
// The stream is cut into records. Each has a cell, which is one cache line and holds a short record
// itself, so that a short message costs one line's journey. Longer ones lie in the bulk area.
#pragma once

#include <coppice/detail/base/payload_copy.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

namespace coppice::detail::shm {

inline constexpr std::size_t cache_line = 64;

/// Starts to take a line from the other end, so that a later store need not wait for it. It is only
/// a hint, and orders nothing.
inline void claim_line(const void* line) {
#ifdef __x86_64__
  // The builtin needs a flag to do more than read.
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(line)));
#else
  __builtin_prefetch(line, 1);
  asm("");  // or g++ drops calls of this, as having no effect
#endif
}

/// The same for a later load.
inline void fetch_line(const void* line) {
  __builtin_prefetch(line);
  asm("");
}

enum class record_kind : std::uint8_t {
  bytes,
  unlent_bytes,  // of a write that could have been lent
  prelude,       // the bytes of a write that come before an offer
  offer,         // see lending.hpp
};

struct alignas(cache_line) cell {
  struct label {
    std::uint32_t length : 28;
    std::uint32_t kind : 2;
    std::uint32_t rewinds : 1;  // the record lies at the start of the bulk area
    std::uint32_t ends_write : 1;
  };

  std::atomic<std::uint32_t> number;  // of its record, from 1; stored last
  label about;
  std::array<std::byte, cache_line - 8> bytes;
};

/// What a sleeping rank wants to be woken for.
enum wake_reason : std::uint32_t { for_bytes = 1, for_room = 2 };

/// See lending.hpp.
struct alignas(2 * cache_line) loan_desk {
  std::atomic<std::uint64_t> word;
  std::atomic<std::uint32_t> wanted;  // by the reader
  std::uint64_t mark;  // tells this ring from whatever else a process has at its address
};

/// The start of a ring's memory, all zero at first. The bulk area follows.
struct alignas(4096) ring_head {
  static constexpr std::uint32_t cell_count = 248;

  // Processors fetch lines in pairs.
  alignas(2 * cache_line) std::atomic<std::uint64_t> cells_read;
  std::atomic<std::uint64_t> bulk_read;
  alignas(2 * cache_line) std::atomic<std::uint32_t> wake_writer;
  loan_desk loans;
  alignas(2 * cache_line) std::array<cell, cell_count> cells;
};

static_assert(sizeof(cell) == cache_line && std::atomic<std::uint64_t>::is_always_lock_free);

/// One end's own position in a ring.
class ring_end {
 public:
  ring_end() = default;

  /// The bulk area's size is a power of two.
  explicit ring_end(std::span<std::byte> memory)
      : head_(reinterpret_cast<ring_head*>(memory.data())),
        bulk_(memory.subspan(sizeof(ring_head))),
        cell_(head_->cells.data()) {}

  std::atomic<std::uint32_t>& wake_writer() const { return head_->wake_writer; }
  loan_desk& loans() const { return head_->loans; }

 protected:
  static bool is_bulky(std::size_t length) { return length > sizeof(cell::bytes); }
  static std::size_t padded(std::size_t length) { return (length + cache_line - 1) & -cache_line; }

  /// A reader's processor fetches beyond the end of a message of some KiB, and would take the lines
  /// that the next is being written to. So a gap follows it.
  static std::size_t room_for(std::size_t length, bool ends_write) {
    constexpr std::size_t gap = 1024;
    return padded(length) + (ends_write && length > gap && length < 8 * gap ? gap : 0);
  }

  std::span<std::byte> bulk_ahead() const { return bulk_.subspan(bulk_used_ & (bulk_.size() - 1)); }
  std::uint32_t next_number() const { return static_cast<std::uint32_t>(cells_used_ + 1); }

  void rewind() { bulk_used_ = (bulk_used_ + bulk_.size() - 1) & -bulk_.size(); }

  void pass(std::size_t length, bool ends_write) {
    if (is_bulky(length)) bulk_used_ += room_for(length, ends_write);
    is_near_miss_ = is_bulky(length) && length <= 2 * cache_line;
    ++cells_used_;
    if (++cell_ == head_->cells.data() + ring_head::cell_count) cell_ = head_->cells.data();
  }

  ring_head* head_ = nullptr;
  std::span<std::byte> bulk_;
  cell* cell_ = nullptr;
  std::uint64_t cells_used_ = 0;
  std::uint64_t bulk_used_ = 0;
  bool is_near_miss_ = false;  // the last record was only just too long for a cell
};

class ring_writer : public ring_end {
 public:
  using ring_end::ring_end;

  /// It leaves out the first `skip` bytes of the first piece.
  void begin(std::span<const std::span<const std::byte>> pieces,
             record_kind kind = record_kind::bytes, std::size_t skip = 0) {
    piece_ = pieces.data();
    kind_ = kind;
    skip_ = skip;
    left_ = 0;
    for (const auto& piece : pieces) left_ += piece.size();
    left_ -= skip;
    // The reader copies one record out while the writer copies the next in.
    record_ = std::min(std::max(padded(left_ / 4), least_record), bulk_.size() / 8);
    if (is_bulky(left_) && bulk_used_ >= next_rewind_) rewind_if_empty();
  }

  bool unfinished() const { return left_ > 0; }
  std::size_t next_length() const { return std::min({left_, bulk_ahead().size(), record_}); }

  /// For when a write is about to come: claims what the reader polls, and will soon take back.
  void claim_polled_lines() const {
    claim_line(cell_);
    if (is_near_miss_) claim_bulk_ahead(2 * cache_line);
  }

  /// The reader's line is looked at only when the ring seems full.
  bool has_room() {
    if (fits()) return true;
    look_at_reader();
    return fits();
  }

  /// Writes one record, for which there must be room.
  void put(bool past_cache = false) {
    const std::size_t length = next_length();
    std::byte* to = is_bulky(length) ? bulk_ahead().data() : cell_->bytes.data();
    for (std::size_t wanted = length; wanted > 0;) {
      const std::size_t count = std::min(wanted, piece_->size() - skip_);
      (past_cache ? copy_past_cache : copy_payload)(to, piece_->data() + skip_, count);
      to += count;
      wanted -= count;
      skip_ += count;
      if (skip_ < piece_->size()) continue;
      ++piece_;
      skip_ = 0;
    }
    left_ -= length;
    publish({static_cast<std::uint32_t>(length), static_cast<std::uint32_t>(kind_),
             std::exchange(rewound_, false) ? 1U : 0U, left_ == 0 ? 1U : 0U});
    if (left_ == 0 && is_bulky(length) && !past_cache) claim_bulk_ahead(length);
  }

  /// Where a short write can be put as one record, or null if it is not known to fit.
  std::byte* reserve(std::size_t length) const {
    if (cells_used_ - cells_read_ >= ring_head::cell_count) return nullptr;
    if (!is_bulky(length)) return cell_->bytes.data();
    const std::span<std::byte> free = free_ahead();
    return bulk_used_ < next_rewind_ && room_for(length, true) <= free.size() ? free.data()
                                                                              : nullptr;
  }

  void commit(std::size_t length) {
    publish({static_cast<std::uint32_t>(length), 0, 0, 1});
    if (is_bulky(length)) claim_bulk_ahead(length);
  }

 private:
  static constexpr std::size_t least_record = 8192;
  static constexpr std::size_t rewind_every = 32768;

  void publish(cell::label about) {
    cell_->about = about;
    cell_->number.store(next_number(), std::memory_order_release);
    pass(about.length, about.ends_write != 0);
    claim_cell_ahead();
  }

  /// Whole lines of the bulk area, which the reader is known to be through with.
  std::span<std::byte> free_ahead() const {
    const std::span<std::byte> ahead = bulk_ahead();
    return ahead.first(std::min(ahead.size(), bulk_.size() - (bulk_used_ - bulk_read_)));
  }

  /// The reader is polling the next one, and would only take that back.
  void claim_cell_ahead() const {
    constexpr std::size_t ahead = 2;
    if (cells_used_ + ahead - cells_read_ >= ring_head::cell_count) return;
    const std::size_t index = static_cast<std::size_t>(cell_ - head_->cells.data()) + ahead;
    if (index < ring_head::cell_count) claim_line(cell_ + ahead);
  }

  /// The next write is likely to be as long as the last. Further on, the processor fetches ahead
  /// by itself.
  void claim_bulk_ahead(std::size_t length) const {
    constexpr std::size_t most = 1024;
    const std::span<std::byte> next = free_ahead();
    const std::size_t wanted = std::min({length, most, next.size()});
    for (std::size_t at = 0; at < wanted; at += cache_line) claim_line(&next[at]);
  }

  void look_at_reader() {
    cells_read_ = head_->cells_read.load(std::memory_order_acquire);
    bulk_read_ = std::max(bulk_read_, head_->bulk_read.load(std::memory_order_acquire));
  }

  /// So that light traffic keeps to a few pages, which stay in the cache. Among many ranks, most
  /// would otherwise never be touched twice.
  void rewind_if_empty() {
    look_at_reader();
    rewound_ = bulk_read_ == bulk_used_;
    if (rewound_) {
      rewind();
      bulk_read_ = bulk_used_;
    }
    next_rewind_ = bulk_used_ + rewind_every;
  }

  bool fits() const {
    return cells_used_ - cells_read_ < ring_head::cell_count &&
           bulk_used_ - bulk_read_ + room_for(next_length(), next_length() == left_) <=
               bulk_.size();
  }

  const std::span<const std::byte>* piece_ = nullptr;
  std::size_t skip_ = 0;
  std::size_t left_ = 0;
  std::size_t record_ = 0;
  std::uint64_t cells_read_ = 0;
  std::uint64_t bulk_read_ = 0;
  std::uint64_t next_rewind_ = rewind_every;
  record_kind kind_ = record_kind::bytes;
  bool rewound_ = false;  // and the reader is yet to be told
};

class ring_reader : public ring_end {
 public:
  struct record {
    std::span<const std::byte> bytes;
    record_kind kind = record_kind::bytes;
    bool ends_write = false;
  };

  using ring_end::ring_end;

  bool has_record() const { return cell_->number.load(std::memory_order_acquire) == next_number(); }

  /// After a near miss, the lines that another would take are polled along with the cell, so that
  /// they travel beside it and not after it.
  void look_ahead() const {
    if (!is_near_miss_) return;
    const std::span<const std::byte> next = bulk_ahead();
    fetch_line(next.data());
    if (next.size() > cache_line) fetch_line(&next[cache_line]);
  }

  /// A damaged cell gives wrong bytes, or none, but never those outside the ring.
  record front() {
    const cell::label about = cell_->about;
    if (about.rewinds != 0) rewind();
    const std::size_t length = about.length;
    const std::span<const std::byte> area = is_bulky(length) ? bulk_ahead() : cell_->bytes;
    return {area.first(std::min(length, area.size())), static_cast<record_kind>(about.kind),
            about.ends_write != 0};
  }

  /// Returns whether the writer was told of new room, which after short records it seldom is.
  bool pop(const record& taken) {
    pass(taken.bytes.size(), taken.ends_write);
    if (!is_bulky(taken.bytes.size()) && cells_used_ % 64 != 0) return false;
    head_->bulk_read.store(bulk_used_, std::memory_order_release);
    head_->cells_read.store(cells_used_, std::memory_order_release);
    return true;
  }
};

}  // namespace coppice::detail::shm
