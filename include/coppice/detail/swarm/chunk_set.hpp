#pragma once

#include <coppice/units.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace coppice::detail::swarm {

using chunk_id = std::uint32_t;

/// Some of the numbers below a size, as bits.
class chunk_set {
 public:
  static constexpr chunk_id word_size = 64;

  explicit chunk_set(chunk_id size = 0) : words_(ceil_div(size, word_size)), size_(size) {}

  chunk_id size() const { return size_; }
  chunk_id count() const { return count_; }
  bool empty() const { return count_ == 0; }
  bool full() const { return count_ == size_; }
  bool contains(chunk_id id) const { return (words_[id / word_size] & bit_of(id)) != 0; }

  /// These two return whether anything has changed.
  bool add(chunk_id id) {
    if (contains(id)) return false;
    words_[id / word_size] |= bit_of(id);
    ++count_;
    return true;
  }

  bool remove(chunk_id id) {
    if (!contains(id)) return false;
    words_[id / word_size] &= ~bit_of(id);
    --count_;
    return true;
  }

  chunk_id words() const { return static_cast<chunk_id>(words_.size()); }
  std::uint64_t word(chunk_id index) const { return words_[index]; }

  void set_word(chunk_id index, std::uint64_t bits) {
    count_ += std::popcount(bits) - std::popcount(words_[index]);
    words_[index] = bits;
  }

  /// The least member that is at least `from`, or else the size.
  chunk_id next(chunk_id from) const {
    for (; from < size_; from += word_size - from % word_size) {
      const std::uint64_t rest = words_[from / word_size] >> from % word_size;
      if (rest != 0) return from + std::countr_zero(rest);
    }
    return size_;
  }

  /// Calls `visit(first, count)` for each run of members.
  template <class Visit>
  void for_each_run(Visit visit) const {
    for (chunk_id first = next(0); first < size_;) {
      chunk_id end = first + 1;
      while (end < size_ && contains(end)) ++end;
      visit(first, end - first);
      first = next(end);
    }
  }

  /// Calls `visit` with each number that `bits` stand for as the word of that index.
  template <class Visit>
  static void for_each_in(chunk_id index, std::uint64_t bits, Visit visit) {
    for (; bits != 0; bits &= bits - 1) visit(index * word_size + std::countr_zero(bits));
  }

 private:
  static std::uint64_t bit_of(chunk_id id) { return std::uint64_t{1} << id % word_size; }

  std::vector<std::uint64_t> words_;
  chunk_id size_;
  chunk_id count_ = 0;
};

}  // namespace coppice::detail::swarm
