#pragma once

#include <coppice/detail/link/stream_buffer.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <span>
#include <vector>

namespace coppice::detail::tcp {

/// The sending half of a link: what has been written and not acknowledged, and which connection
/// each part went on. It does no I/O.
class send_window {
 public:
  /// Any link may keep this much. More is allowed while all together keep less than `shared`.
  static constexpr std::size_t assured = std::size_t{1} << 19U;
  static constexpr std::size_t shared = std::size_t{96} << 20U;
  /// About what one socket can have in flight under Linux's default limits.
  static constexpr std::size_t per_connection = std::size_t{4} << 20U;
  static constexpr std::size_t most = std::size_t{64} << 20U;
  static constexpr int nobody = -1;

  explicit send_window(block_pool& pool) : pool_(pool), kept_(pool, per_connection) {
    flights_.reserve(per_connection / stream_buffer::block_size + 2);
  }

  std::uint64_t acknowledged() const { return acknowledged_; }
  std::uint64_t end() const { return end_; }
  duration latency() const { return latency_; }
  bool has_gap() const { return furthest_ > acknowledged_; }

  /// From sending to hearing of it. It is a second until that has happened.
  duration least_latency() const { return least_latency_; }
  void forget_latency() { least_latency_ = std::chrono::seconds(1); }

  /// The pieces are copied as they are sent, and are in use until then.
  void write(std::span<const const_bytes> pieces) {
    unsent_ = pieces;
    skip_ = 0;
    write_began_ = end_;
  }

  bool begins_write(byte_range bytes) const { return bytes.begin == write_began_; }
  bool ends_write(byte_range bytes) const { return bytes.end == end_ && unsent_.empty(); }

  /// Whether every byte has been given to a connection that is still trusted with it.
  bool is_all_sent() const { return unsent_.empty() && !has_orphans_; }

  /// Up to `longest` bytes for a connection to send: those to be sent again come first. Empty if
  /// there are none, or if the window for that many connections is full.
  byte_range next(int connection, std::size_t longest, std::size_t connections, instant now) {
    if (has_orphans_) return adopt(connection, longest, now);
    const std::uint64_t stop = std::min(end_ + longest, acknowledged_ + size_for(connections));
    const std::uint64_t begin = end_;
    while (!unsent_.empty() && end_ < stop) {
      const const_bytes rest = unsent_.front().subspan(skip_);
      const const_bytes part = rest.first(std::min<std::uint64_t>(rest.size(), stop - end_));
      kept_.store(end_, part);
      end_ += part.size();
      skip_ = part.size() == rest.size() ? 0 : skip_ + part.size();
      if (skip_ == 0) unsent_ = unsent_.subspan(1);
    }
    if (begin == end_) return {};
    if (flights_.empty() || flights_.back().connection != connection ||
        flights_.back().bytes.size() >= stream_buffer::block_size) {
      flights_.push_back({{begin, end_}, connection, now});
    } else {
      flights_.back().bytes.end = end_;
      flights_.back().sent = now;
    }
    return {begin, end_};
  }

  /// The start of a range that `next` gave. The receiver skips what it has acknowledged, so any
  /// bytes stand for those.
  const_bytes bytes_at(byte_range bytes) {
    static constexpr std::array<std::byte, 4096> filler{};
    if (bytes.begin >= acknowledged_) return kept_.at(bytes);
    const std::uint64_t stop = std::min(bytes.end, acknowledged_);
    return const_bytes(filler).first(std::min<std::uint64_t>(stop - bytes.begin, filler.size()));
  }

  /// The receiver has all before `position`, and the byte before `furthest`.
  void acknowledge(std::uint64_t position, std::uint64_t furthest, instant now) {
    if (furthest > furthest_) {
      furthest_ = furthest;
      const flight& arrived = *flight_with(furthest - 1);
      const instant sent = arrived.sent;
      latest_arrived_ = std::max(latest_arrived_, sent);
      if (!arrived.again && arrived.bytes.end == furthest)
        least_latency_ = std::min<duration>(least_latency_, now - sent);
      // A receiver that has been computing answers late, whatever the route is like.
      latency_ += (std::min<duration>(now - sent, std::chrono::seconds(2)) - latency_) / 8;
    }
    if (position <= acknowledged_) return;
    acknowledged_ = position;
    kept_.forget_before(position);
    flights_.erase(flights_.begin(), flight_with(position));
    if (!flights_.empty()) flights_.front().bytes.begin = position;
    has_orphans_ = has_orphans_ && first_orphan() != flights_.end();
  }

  /// What that connection was given, from an offset on, is to be sent again.
  void send_again(int connection, std::uint64_t from = 0) {
    for (flight& one : flights_) {
      if (one.connection != connection || one.bytes.end <= from) continue;
      one.connection = nobody;
      has_orphans_ = true;
    }
  }

  /// Likewise, only those bytes.
  void send_again(byte_range bytes) {
    const auto split_at = [&](std::uint64_t offset) {
      const auto one = flight_with(offset);
      if (one == flights_.end() || one->bytes.begin >= offset) return;
      flight rest = *one;
      rest.bytes.begin = one->bytes.end = offset;
      flights_.insert(one + 1, rest);
    };
    split_at(bytes.begin);
    split_at(bytes.end);
    for (auto one = flight_with(bytes.begin); one != flights_.end() && one->bytes.end <= bytes.end;
         ++one) {
      one->connection = nobody;
      has_orphans_ = true;
    }
  }

  /// Whether bytes that were sent then are overdue, and later ones have arrived. A receiver that
  /// merely does not read gives no such sign.
  bool is_overtaken(instant sent, instant now, duration patience) const {
    return sent < latest_arrived_ && now - sent > patience;
  }

  /// The connection that holds up the stream.
  int straggler(instant now, duration patience) const {
    return !flights_.empty() && is_overtaken(flights_.front().sent, now, patience)
               ? flights_.front().connection
               : nobody;
  }

 private:
  struct flight {
    byte_range bytes;
    int connection;
    instant sent;        // its last byte
    bool again = false;  // so an acknowledgement may be for an earlier copy (Karn's rule)
  };

  /// On a short path a larger window would only fill queues, with a copy of each byte kept here.
  std::size_t size_for(std::size_t connections) const {
    constexpr rate fastest{400'000'000'000};
    if (pool_.bytes_in_use() >= shared) return assured;
    return std::clamp<std::uint64_t>(
        bytes_in(least_latency_, fastest), per_connection,
        std::clamp(connections * per_connection, per_connection, most));
  }

  std::vector<flight>::iterator flight_with(std::uint64_t offset) {
    return std::partition_point(flights_.begin(), flights_.end(),
                                [&](const flight& one) { return one.bytes.end <= offset; });
  }

  std::vector<flight>::iterator first_orphan() {
    return std::find_if(flights_.begin(), flights_.end(),
                        [](const flight& one) { return one.connection == nobody; });
  }

  byte_range adopt(int connection, std::size_t longest, instant now) {
    const auto orphan = first_orphan();
    const byte_range all = orphan->bytes;
    const byte_range taken{all.begin, std::min(all.end, all.begin + longest)};
    *orphan = {taken, connection, now, true};
    if (taken.end < all.end) flights_.insert(orphan + 1, {{taken.end, all.end}, nobody, now});
    has_orphans_ = first_orphan() != flights_.end();
    return taken;
  }

  block_pool& pool_;
  stream_buffer kept_;
  std::vector<flight> flights_;  // in order, from `acknowledged_` to `end_`
  bool has_orphans_ = false;     // flights of nobody's
  std::span<const const_bytes> unsent_;
  std::size_t skip_ = 0;  // of its first piece
  std::uint64_t write_began_ = 0;
  std::uint64_t acknowledged_ = 0;
  std::uint64_t furthest_ = 0;
  std::uint64_t end_ = 0;
  instant latest_arrived_{};  // when that was sent
  duration latency_{0};       // from sending to hearing of it, on the quicker connections
  duration least_latency_ = std::chrono::seconds(1);
};

}  // namespace coppice::detail::tcp
