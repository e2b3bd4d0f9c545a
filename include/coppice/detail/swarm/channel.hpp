// Carries notes and chunks to and from one other rank. The two have a group of their own, so the
// loss of a third rank does not touch them, and nobody has to shrink or agree.
#pragma once

#include <coppice/communicator.hpp>
#include <coppice/detail/swarm/chunk_set.hpp>
#include <coppice/detail/swarm/limit_shares.hpp>
#include <coppice/detail/swarm/notes.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <system_error>
#include <utility>

namespace coppice::detail::swarm {

/// Rung when a transfer ends, on whichever thread drives the job.
class bell {
 public:
  void ring() {
    const std::scoped_lock held(mutex_);
    rung_ = true;
    changed_.notify_all();
  }

  void hush() { rung_.exchange(false); }
  const std::atomic<bool>& has_rung() const { return rung_; }

  void await(duration longest) {
    std::unique_lock held(mutex_);
    changed_.wait_for(held, longest, [&] { return rung_.load(); });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> rung_ = false;
};

/// It is never withdrawn, so the sender is given room before it asks.
inline request start_fixed_receive(communicator& pair, std::span<std::byte> room, int peer,
                                   std::uint32_t key, std::error_code& code) {
  request started;
  without_throwing(code, [&] {
    started = backend_of(pair).start(
        {.kind = collective::send_receive, .output = room, .root = peer}, {.key = key});
  });
  return started;
}

/// A send or a receive, with its buffer.
class transfer : public std::enable_shared_from_this<transfer> {
 public:
  enum class state : std::uint8_t { running, done, failed };

  explicit transfer(std::size_t size, chunk_id of = 0, std::uint64_t which = 0)
      : chunk(of), parts(which), bytes_(new std::byte[size]), size_(size) {}

  std::span<std::byte> bytes() { return {bytes_.get(), size_}; }

  const chunk_id chunk;
  const std::uint64_t parts;
  std::atomic<state> outcome = state::running;

 private:
  std::unique_ptr<std::byte[]> bytes_;  // NOLINT(*-avoid-c-arrays): pages are touched as needed
  std::size_t size_;
};

class channel {
 public:
  channel(communicator& all, int peer, std::uint32_t key, std::shared_ptr<bell> news)
      : pair_(all.group({std::min(all.rank(), peer), std::max(all.rank(), peer)}, key)),
        news_(std::move(news)) {}

  /// Both ranks give the same limits: from the lower rank to the higher, and back.
  void open(rate forth, rate back) {
    if (forth.limited() || back.limited()) backend_of(pair_).use_network(pair_within(forth, back));
    listen();
  }

  void revoke() { pair_.revoke(); }
  int job_rank() const { return pair_.job_rank(1 - pair_.rank()); }

  /// What ended it, once all that came before has been taken.
  std::optional<error> failure() const {
    if (!(broken_ || is(hearing_, state::failed) || is(saying_, state::failed))) return {};
    if (is(hearing_, state::done) || arrival()) return {};
    return pair_.failure().value_or(error(errc::closed, "the communicator is closed"));
  }

  /// Whether both have said their last, and all chunks have gone or been taken.
  bool is_over() const {
    return !hearing_ && said_last_ && is(saying_, state::done) && coming_.empty() && going_.empty();
  }

  // Notes.

  std::optional<message> take_message() {
    if (!is(hearing_, state::done)) return std::nullopt;
    message came;
    std::memcpy(came.data(), hearing_->bytes().data(), sizeof came);
    hearing_.reset();
    if (!has_last(came)) listen();
    return came;
  }

  bool can_say() const { return !said_last_ && (!saying_ || is(saying_, state::done)); }

  void say(const message& notes) {
    saying_ = std::make_shared<transfer>(sizeof notes);
    std::memcpy(saying_->bytes().data(), notes.data(), sizeof notes);
    said_last_ = has_last(notes);
    start(saying_, true, notes_key);
  }

  // Chunks.

  void expect(chunk_id chunk, std::uint64_t parts, std::size_t size) {
    start(coming_.emplace_back(std::make_shared<transfer>(size, chunk, parts)), false, chunks_key);
  }

  /// The oldest chunk that is expected, if it is here.
  transfer* arrival() const {
    return !coming_.empty() && is(coming_.front(), state::done) ? coming_.front().get() : nullptr;
  }

  void discard_arrival() { coming_.pop_front(); }

  void send(std::shared_ptr<transfer> chunk) {
    start(going_.emplace_back(std::move(chunk)), true, chunks_key);
  }

  std::size_t sending() const { return going_.size(); }

  /// Frees what has been sent, and notices a failure of any chunk.
  void tidy() {
    while (!going_.empty() && is(going_.front(), state::done)) going_.pop_front();
    for (const auto* queue : {&coming_, &going_})
      broken_ |= !queue->empty() && is(queue->front(), state::failed);
  }

  /// After a failure. A transfer that still runs keeps its own buffer.
  void clear() {
    coming_.clear();
    going_.clear();
  }

 private:
  using state = transfer::state;
  static constexpr std::uint32_t notes_key = 0;
  static constexpr std::uint32_t chunks_key = 1;

  static bool is(const std::shared_ptr<transfer>& one, state so) {
    return one && one->outcome == so;
  }

  static bool has_last(const message& notes) {
    return std::any_of(notes.begin(), notes.end(),
                       [](const note& each) { return each.what == note::verb::last; });
  }

  void listen() {
    hearing_ = std::make_shared<transfer>(sizeof(message));
    start(hearing_, false, notes_key);
  }

  void start(const std::shared_ptr<transfer>& made, bool sends, std::uint32_t key) {
    const auto end = [made, news = news_](std::error_code code) {
      made->outcome = code ? state::failed : state::done;
      news->ring();
    };
    const int other = 1 - pair_.rank();
    std::error_code refused;
    request started = sends ? pair_.isend(made->bytes(), other, {.key = key}, refused)
                            : start_fixed_receive(pair_, made->bytes(), other, key, refused);
    refused ? end(refused) : started.then(end);
  }

  communicator pair_;
  std::shared_ptr<bell> news_;
  std::shared_ptr<transfer> hearing_;
  std::shared_ptr<transfer> saying_;
  std::deque<std::shared_ptr<transfer>> coming_;
  std::deque<std::shared_ptr<transfer>> going_;
  bool said_last_ = false;
  bool broken_ = false;
};

}  // namespace coppice::detail::swarm
