// Sums up a plan's transfers as they are made, to estimate its time without simulating it.
#pragma once

#include <coppice/detail/base/sparse_array.hpp>
#include <coppice/detail/model/topology.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <vector>

namespace coppice::detail {

/// A pipeline takes as long as its busiest resource, plus the time that it needs to fill.
class traffic {
 public:
  /// The way of one segment: what does not depend on its size, and what does.
  struct fill {
    duration fixed{0};
    duration gaps{0};
    duration widest_gap{0};

    duration total() const { return fixed + gaps; }
    fill after(duration delay, duration gap) const { return then({delay, gap, gap}); }
    fill then(const fill& more) const {
      return {detail::add(fixed, more.fixed), detail::add(gaps, more.gaps),
              std::max(widest_gap, more.widest_gap)};
    }
    fill resized(std::uint64_t segment, std::uint64_t was) const {
      return {fixed, scaled(gaps, segment, was), scaled(widest_gap, segment, was)};
    }
  };

  /// The transfers will be made with this segment size; estimates for others are scaled from it.
  traffic(const topology& net, std::uint64_t segment)
      : net_(net), segment_(segment), loads_(net.resources().size()), ranks_(net.size()) {}

  /// Later transfers carry other data, so they wait for none of the earlier ones.
  void next_slice() { ++slice_; }

  /// Until `end_round`, what arrives holds up no transfer.
  void begin_round() { in_round_ = true; }

  void end_round() {
    in_round_ = false;
    for (rank_load& rank : ranks_.values()) rank.ready = later(rank.ready, rank.arrived);
  }

  /// Returns when the transfer's first segment can leave. It may stand for several `pieces`.
  duration add(int from, int to, const route& way, std::uint64_t bytes, std::uint64_t segment,
               std::uint64_t pieces = 1) {
    const std::uint64_t each = pieces == 1 ? bytes : ceil_div(bytes, pieces);
    segment = std::min(segment, each);
    longest_ = std::max(longest_, each);
    transfers_ += pieces;
    const overheads cost = net_.overheads_of(from, way, segment);
    const std::uint64_t framing = mul_div(cost.framing, bytes, segment);
    way.for_each_resource([&](int id) {
      load& carried = loads_[id];
      carried.bytes += bytes;
      carried.transfers += pieces;
      carried.framing += framing;
    });
    current(to);  // so that neither reference moves
    rank_load& sender = current(from);
    rank_load& receiver = current(to);
    sender.add_work(cost.send, bytes, segment);
    receiver.add_work(cost.receive, bytes, segment);

    const fill start = sender.ready;
    const duration gap = net_.gap(way, segment);
    const duration busy = cost.within_gap ? duration{0} : cost.send + cost.receive;
    fill arrival = start.after(way.latency() + busy, gap);
    sender.ready = start.after(std::min(cost.send, busy), turn_at(way.out, segment));
    if (receiver.arrived.total() > duration{0}) {
      arrival = later(arrival, receiver.arrived.after(cost.receive, turn_at(way.in, segment)));
    }
    receiver.arrived = arrival;
    if (!in_round_) receiver.ready = later(receiver.ready, arrival);
    deepest_ = later(deepest_, arrival);
    return start.total();
  }

  /// A way through a team whose transfers were added apart. A rank of -1 is one that is not
  /// followed.
  void pass(int from, int to, const fill& way) {
    const fill arrival = (from < 0 ? fill{} : current(from).ready).then(way);
    deepest_ = later(deepest_, arrival);
    if (to >= 0) current(to).ready = later(current(to).ready, arrival);
  }

  fill arrival_at(int rank) { return current(rank).arrived; }
  duration ready_at(int rank) { return std::min(current(rank).ready.total(), time_to_fill()); }

  const std::vector<int>& resources_used() const { return loads_.keys(); }
  std::uint64_t bytes_on(int resource) const { return loads_.at(resource).bytes; }
  std::uint64_t transfers_on(int resource) const { return loads_.at(resource).transfers; }
  std::uint64_t transfers() const { return transfers_; }
  std::uint64_t longest_transfer() const { return longest_; }
  duration time_to_fill() const { return deepest_.total(); }

  duration widest_gap(std::uint64_t segment) const {
    return scaled(deepest_.widest_gap, effective(segment), effective(segment_));
  }

  /// How long a resource is busy.
  duration busy(int id, std::uint64_t segment) const {
    const resource& item = net_.resources()[id];
    const load carried = loads_.at(id);
    segment = effective(segment);
    if (item.gap) return times(ceil_div(carried.bytes, segment), item.occupancy(segment));
    const std::uint64_t framing = mul_div(carried.framing, effective(segment_), segment);
    return transfer_time(carried.bytes + framing, item.capacity);
  }

  duration period(std::uint64_t segment) const {
    duration longest{0};
    for (const int id : loads_.keys()) longest = std::max(longest, busy(id, segment));
    return longest;
  }

  /// Processor time is added although it overlaps with the wire's: it is the application's time
  /// too, and this keeps segments from shrinking for a gain that is too small to matter.
  duration estimate(std::uint64_t segment) const {
    const std::uint64_t made = effective(segment_);
    const std::uint64_t asked = effective(segment);
    duration processor{0};
    for (const rank_load& rank : ranks_.values()) {
      const duration work = scaled(rank.work, made, asked);
      processor = std::max(processor, work - std::min(work, rank.first_segments));
    }
    return detail::add(detail::add(period(segment), processor),
                       detail::add(deepest_.fixed, filling(segment)));
  }

  /// The part of the estimate that grows with the segments.
  duration filling(std::uint64_t segment) const {
    return scaled(deepest_.gaps - deepest_.widest_gap, effective(segment), effective(segment_));
  }

 private:
  struct load {
    std::uint64_t bytes = 0;
    std::uint64_t framing = 0;
    std::uint64_t transfers = 0;
  };

  struct rank_load {
    duration work{0};
    duration first_segments{0};  // the part of `work` that the fill already counts
    int slice = 0;
    fill ready{};
    fill arrived{};

    void add_work(duration each, std::uint64_t bytes, std::uint64_t segment) {
      const std::uint64_t all = mul_div(static_cast<std::uint64_t>(each.count()), bytes, segment);
      work = detail::add(work, saturate(all));
      first_segments = detail::add(first_segments, each);
    }
  };

  static duration scaled(duration time, std::uint64_t by, std::uint64_t over) {
    return saturate(mul_div(static_cast<std::uint64_t>(time.count()), by, over));
  }

  static fill later(const fill& a, const fill& b) { return b.total() > a.total() ? b : a; }

  /// How long a segment holds up the next at a port. In a round, the period counts that already.
  duration turn_at(int port, std::uint64_t segment) const {
    return in_round_ ? duration{0} : net_.resources()[port].occupancy(segment);
  }

  std::uint64_t effective(std::uint64_t segment) const { return std::min(segment, longest_); }

  rank_load& current(int id) {
    rank_load& rank = ranks_[id];
    if (rank.slice != slice_) rank = {rank.work, rank.first_segments, slice_};
    return rank;
  }

  const topology& net_;
  std::uint64_t segment_;
  sparse_array<load> loads_;
  sparse_array<rank_load> ranks_;
  std::uint64_t longest_ = 1;
  std::uint64_t transfers_ = 0;
  fill deepest_{};
  int slice_ = 0;
  bool in_round_ = false;
};

}  // namespace coppice::detail
