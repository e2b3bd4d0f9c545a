#pragma once

#include <coppice/detail/base/one_way_delay.hpp>
#include <coppice/detail/link/stream_buffer.hpp>
#include <coppice/runtime/transport.hpp>

#include <algorithm>
#include <cstdint>
#include <set>
#include <span>
#include <vector>

namespace coppice::detail::tcp {

/// The receiving half of a link. It takes bytes in any order and any number of times, and reports
/// them once and in order. It does no I/O.
class receive_window {
 public:
  receive_window(block_pool& pool, transport_events& events, int peer)
      : early_(pool), events_(events), peer_(peer) {}

  std::uint64_t delivered() const { return delivered_; }
  std::uint64_t furthest() const { return held_.empty() ? delivered_ : held_.back().end; }
  bool has_gap() const { return !held_.empty(); }

  /// A segment that waited for nothing at the peer has come.
  void note_timed(timestamp sent, instant now) {
    least_queued_ = std::min(least_queued_, delay_.note(now.time_since_epoch(), sent));
  }

  /// The standing queue on the way here since the last call, or as it was if nothing has shown it.
  duration take_queueing(instant now) {
    const double least = std::exchange(least_queued_, unseen);
    if (least < unseen) queueing_ = duration{static_cast<std::int64_t>(1e9 * least)};
    return delay_.base(now.time_since_epoch()) != 0 ? queueing_ : duration{0};
  }

  /// Where the start of these bytes may be read to, before `filled`; or nowhere.
  std::span<std::byte> room_for(byte_range bytes) {
    if (bytes.empty() || bytes.begin != delivered_) return {};
    const std::span<std::byte> room = events_.room(peer_);
    return room.first(std::min(room.size(), bytes.size()));
  }

  void filled(std::size_t bytes) {
    events_.filled(peer_, bytes);
    advance(bytes);
  }

  /// Before a segment's bytes: whether one of the peer's writes begins or ends with it.
  void note_edges(byte_range segment, bool begins, bool ends) {
    if (segment.begin <= delivered_ || segment.empty()) return;
    if (begins) write_begins_.insert(segment.begin);
    if (ends) write_ends_.insert(segment.end);
  }

  void receive(std::uint64_t offset, const_bytes bytes) {
    const std::uint64_t end = offset + bytes.size();
    if (end <= delivered_) return;
    if (offset > delivered_) return hold(offset, bytes);
    events_.received(peer_, bytes.last(end - delivered_));
    advance(end - delivered_);
  }

 private:
  static constexpr double unseen = 1e6;

  void hold(std::uint64_t offset, const_bytes bytes) {
    byte_range fresh{offset, offset + bytes.size()};
    if (held_.empty()) early_.forget_before(delivered_);
    early_.store(offset, bytes);
    const auto first = std::partition_point(held_.begin(), held_.end(),
                                            [&](byte_range one) { return one.end < fresh.begin; });
    auto last = first;
    for (; last != held_.end() && last->begin <= fresh.end; ++last)
      fresh = {std::min(fresh.begin, last->begin), std::max(fresh.end, last->end)};
    held_.insert(held_.erase(first, last), fresh);
    report_held();
    preview_within(fresh);
  }

  /// Longer writes belong to streams, which are of use only in order.
  void preview_within(byte_range run) {
    constexpr std::size_t longest = 160U << 10U;
    write_begins_.erase(write_begins_.begin(), write_begins_.upper_bound(delivered_));
    write_ends_.erase(write_ends_.begin(), write_ends_.upper_bound(delivered_));
    for (auto begin = write_begins_.lower_bound(run.begin); begin != write_begins_.end();) {
      const auto end = write_ends_.upper_bound(*begin);
      if (end == write_ends_.end() || *end > run.end) return;
      whole_.clear();
      for (byte_range rest{*begin, *end}; !rest.empty() && rest.size() <= longest;) {
        const const_bytes part = early_.at(rest);
        whole_.insert(whole_.end(), part.begin(), part.end());
        rest.begin += part.size();
      }
      if (!whole_.empty()) events_.previewed(peer_, whole_);
      begin = write_begins_.erase(begin, write_begins_.lower_bound(*end));
      write_ends_.erase(end);
    }
  }

  void report_held() {
    std::size_t bytes = 0;
    for (const byte_range one : held_) bytes += one.size();
    events_.holding(peer_, bytes);
  }

  void advance(std::size_t bytes) {
    delivered_ += bytes;
    if (held_.empty()) return;
    while (!held_.empty() && held_.front().begin <= delivered_) {
      const std::uint64_t end = held_.front().end;
      held_.erase(held_.begin());
      report_held();
      while (delivered_ < end) {
        const const_bytes run = early_.at({delivered_, end});
        events_.received(peer_, run);
        delivered_ += run.size();
      }
    }
    early_.forget_before(delivered_);
  }

  stream_buffer early_;
  std::vector<byte_range> held_;          // in order, with gaps before each
  std::set<std::uint64_t> write_begins_;  // of writes that are held, and have not been previewed
  std::set<std::uint64_t> write_ends_;
  std::vector<std::byte> whole_;
  std::uint64_t delivered_ = 0;
  one_way_delay delay_;
  double least_queued_ = unseen;
  duration queueing_{0};
  transport_events& events_;
  int peer_;
};

}  // namespace coppice::detail::tcp
