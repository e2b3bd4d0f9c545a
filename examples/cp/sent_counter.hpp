#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>

namespace cp {

/// Adds to a total the bytes of files that have left through a stream, which holds hashes too.
class sent_counter {
 public:
  explicit sent_counter(std::atomic<std::uint64_t>& total) : total_(total), written_{0, total} {}

  /// Before a block and its hash are written.
  void add_block(std::uint64_t in_stream, std::uint64_t of_file) {
    constexpr std::uint64_t least_apart = 64U << 10U;  // so that small files need few marks
    const std::scoped_lock lock(mutex_);
    written_ = {written_.position + in_stream, written_.total + of_file};
    if (marks_.empty() || written_.position - marks_.back().position >= least_apart) {
      marks_.push_back(written_);
    }
  }

  /// From any thread.
  void note_sent(std::uint64_t in_stream) {
    const std::scoped_lock lock(mutex_);
    sent_ += in_stream;
    for (; !marks_.empty() && marks_.front().position <= sent_; marks_.pop_front()) {
      total_ = marks_.front().total;
    }
    if (sent_ == written_.position) total_ = written_.total;
  }

 private:
  struct mark {
    std::uint64_t position;  // in the stream
    std::uint64_t total;     // once that has left
  };

  std::atomic<std::uint64_t>& total_;
  std::mutex mutex_;
  mark written_;
  std::uint64_t sent_ = 0;
  std::deque<mark> marks_;
};

}  // namespace cp
