// Planners state a collective as one list of transfers, as if it ran on one processor. Each rank's
// steps are its part of that list, so sends and receives always pair up and never wait in a cycle.
#pragma once

#include <coppice/collective.hpp>
#include <coppice/detail/base/hash.hpp>
#include <coppice/network/network.hpp>
#include <coppice/planners/detail/pacing.hpp>
#include <coppice/planners/detail/ranges.hpp>
#include <coppice/planners/detail/relays.hpp>
#include <coppice/planners/detail/traffic.hpp>
#include <coppice/schedule/detail/program.hpp>
#include <coppice/schedule/schedule.hpp>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

struct transfer {
  int from = 0;
  int to = 0;
  range_view source{};
  range_view target{};
  range_view operand{};        // if any, the target becomes this combined with the source
  std::uint64_t segment = 0;   // 0: the plan's own
  bool in_turn = false;        // waits for the sender's previous send
  std::span<const int> via{};  // ranks that pass it on; found if there is no route
  bool appends = false;        // the source is the right operand even if it comes from a lower rank
  operand_ranks weights{};
};

/// What a planner hands back. Only the ranks that were asked for are in `plan`.
struct planned {
  schedule plan;
  std::uint64_t fingerprint = 0;  // of all ranks' transfers
};

class builder {
 public:
  static constexpr int everyone = -1;
  static constexpr int nobody = -2;

  builder(const topology& net, const call& what, std::uint64_t segment, int kept)
      : net_(net),
        what_(what),
        blocks_(what),
        segment_(segment),
        kept_(kept),
        traffic_(net, segment),
        relays_(net),
        parts_(kept == everyone ? net.size() : 1),
        last_send_(parts_.size(), -1) {
    for (const std::uint64_t count : what.counts) fingerprint_ = mix(fingerprint_, count);
  }

  const topology& net() const { return net_; }
  const call& what() const { return what_; }
  const block_layout& blocks() const { return blocks_; }
  std::uint64_t segment() const { return segment_; }
  traffic& totals() { return traffic_; }

  bool keeps(int rank) const { return !counts_only() && (kept_ == everyone || kept_ == rank); }
  bool keeps_nobody() const { return kept_ == nobody; }

  /// Declares that all transfers run at once, at steady rates.
  void allow_pacing() { paced_ = true; }

  void next_slice() {
    ++slice_;
    traffic_.next_slice();
  }

  byte_range scratch(int rank, std::uint64_t size) {
    if (!keeps(rank)) return {byte_range::first_scratch, 0, size};
    std::vector<std::uint64_t>& buffers = part(rank).scratch;
    buffers.push_back(size);
    return {byte_range::first_scratch + static_cast<int>(buffers.size()) - 1, 0, size};
  }

  /// A copy or a combine.
  void local(action kind, int rank, range_view source, range_view target,
             operand_ranks weights = {}) {
    if (keeps(rank) && source.bytes() > 0) {
      part(rank).steps.push_back({kind, -1, source.list(), target.list()});
      part(rank).steps.back().weights = weights;
    }
  }

  /// A send to `other_sites`, or a receive from them.
  void cross_border(action kind, int rank, range_view data) {
    if (!keeps(rank)) return;
    step& next = part(rank).steps.emplace_back(step{kind, other_sites});
    (kind == action::send ? next.source : next.target) = data.list();
  }

  void add(transfer next) {
    const std::uint64_t bytes = next.source.bytes();
    if (bytes == 0) return;
    if (next.from == next.to) return local(action::copy, next.to, next.source, next.target);
    if (next.segment == 0) next.segment = segment_;
    const bool peer_first =
        what_.order != operand_order::any && !next.appends && next.from < next.to;
    const route direct = net_.route_between(next.from, next.to);
    if (next.via.empty() && direct.exists()) return add_hop(next, direct, bytes, peer_first);

    const std::vector<int> relays = next.via.empty()
                                        ? relays_.between(next.from, next.to)
                                        : std::vector(next.via.begin(), next.via.end());
    byte_range held;
    for (const int relay : relays) {
      const byte_range room = scratch(relay, bytes);
      add({next.from, relay, next.source, room, {}, next.segment, next.in_turn});
      held = room;
      next = {relay,        next.to, held, next.target, next.operand,
              next.segment, false,   {},   false,       next.weights};
    }
    add_hop(next, net_.route_between(next.from, next.to), bytes, peer_first);
  }

  /// Adds to the totals what several `steps_only` carry between two ranks, so that a rank can leave
  /// out those that do not concern it.
  void count_only(const transfer& all, std::uint64_t pieces) {
    counted_pieces_ = pieces;
    add(all);
    counted_pieces_ = 0;
  }

  /// `start` is when its first segment can leave.
  void steps_only(const transfer& next, duration start) {
    given_start_ = start;
    add(next);
    given_start_.reset();
  }

  planned finish(std::string algorithm) && {
    const duration period = traffic_.period(segment_);
    const duration slow_period = paced_ ? paced_period(net_, traffic_, segment_) : duration{0};
    for (std::size_t index = 0; index < parts_.size(); ++index) {
      set_leads(parts_[index], period);
      // While a pipeline mostly fills, its transfers take turns and need not share.
      const bool steady = paced_ && period > traffic_.time_to_fill();
      if (steady || net_.has_limits()) {
        set_paces(kept_ == everyone ? static_cast<int>(index) : kept_, steady, slow_period);
      }
    }
    const std::uint64_t segment = std::min(segment_, traffic_.longest_transfer());
    return {{what_, std::move(algorithm), segment, std::move(parts_)}, fingerprint_};
  }

 private:
  struct flow {
    std::uint64_t bytes = 0;
    std::uint64_t round = 0;  // a segment of each stream
    std::uint64_t transfers = 0;
  };

  bool counts_only() const { return counted_pieces_ > 0; }
  std::size_t index_of(int rank) const { return kept_ == everyone ? rank : 0; }
  rank_schedule& part(int rank) { return parts_[index_of(rank)]; }

  void add_hop(const transfer& hop, const route& way, std::uint64_t bytes, bool peer_first) {
    duration start = given_start_.value_or(duration{0});
    if (!given_start_) {
      const std::uint64_t pieces = counts_only() ? counted_pieces_ : 1;
      start = traffic_.add(hop.from, hop.to, way, bytes, hop.segment, pieces);
      fingerprint_ = mix(mix(mix(mix(fingerprint_, hop.from), hop.to), bytes), hop.segment);
    }
    if (keeps(hop.from)) {
      std::vector<step>& steps = part(hop.from).steps;
      const int previous = std::exchange(last_send_[index_of(hop.from)], steps.size());
      steps.push_back({.kind = action::send,
                       .peer = hop.to,
                       .source = hop.source.list(),
                       .segment = hop.segment,
                       .after = hop.in_turn ? previous : -1,
                       .lead = static_cast<std::uint64_t>(start.count()),  // until set_leads
                       .slice = slice_});
    }
    if (keeps(hop.to)) {
      part(hop.to).steps.push_back({.kind = hop.operand.empty() ? action::receive : action::reduce,
                                    .peer = hop.from,
                                    .source = hop.operand.list(),
                                    .target = hop.target.list(),
                                    .segment = hop.segment,
                                    .peer_first = peer_first,
                                    .slice = slice_,
                                    .weights = hop.weights});
    }
  }

  /// Data that still has far to go runs ahead by the time that it will need, so that the links stay
  /// busy while the pipeline drains.
  void set_leads(rank_schedule& mine, duration period) const {
    const auto fill = static_cast<std::uint64_t>(traffic_.time_to_fill().count());
    const auto whole =
        std::max<std::uint64_t>({1, fill, static_cast<std::uint64_t>(period.count())});
    for (step& next : mine.steps) {
      if (next.kind != action::send) continue;
      next.lead = mul_div(range_view(next.source).bytes(), fill - next.lead, whole);
    }
  }

  void set_paces(int rank, bool steady, duration slow_period) {
    rank_schedule& mine = part(rank);
    flows_.resize(net_.size());
    for (const step& next : mine.steps) {
      if (next.kind != action::send) continue;
      const std::uint64_t bytes = range_view(next.source).bytes();
      flows_[next.peer].bytes += bytes;
      flows_[next.peer].round += std::min(bytes, next.segment);
      flows_[next.peer].transfers += 1;
    }
    for (const step& next : mine.steps) {
      if (next.kind != action::send || flows_[next.peer].bytes == 0) continue;
      const auto [bytes, round, transfers] = std::exchange(flows_[next.peer], {});
      rate pace = steady ? pace_of(net_, traffic_, rank, next.peer, bytes) : rate{};
      if (pace.limited()) {
        pace = std::min(pace, pace_at_ports(net_, traffic_, rank, next.peer, bytes, slow_period));
      } else if (steady && reduces(what_.kind)) {
        pace = ample_pace(bytes, round, slow_period);
      }
      const rate most = binding_pace(net_, traffic_, rank, next.peer, bytes, transfers);
      pace = std::min(pace, most);
      if (pace.limited()) mine.paces.push_back({next.peer, pace, most.limited()});
    }
  }

  const topology& net_;
  call what_;
  block_layout blocks_;
  std::uint64_t segment_;
  int kept_;
  traffic traffic_;
  relay_finder relays_;
  std::vector<rank_schedule> parts_;
  std::vector<int> last_send_;
  std::vector<flow> flows_;  // by peer
  std::uint64_t fingerprint_ = 0;
  std::uint64_t counted_pieces_ = 0;     // during count_only
  std::optional<duration> given_start_;  // during steps_only
  int slice_ = 0;
  bool paced_ = false;
};

/// An algorithm with its shapes decided, which can be lowered for any size.
struct recipe {
  virtual ~recipe() = default;
  virtual void lower(builder& out) const = 0;
};

using shared_recipe = std::shared_ptr<const recipe>;

/// Owns it as a base, so that all recipes share one kind of control block.
template <class Recipe>
shared_recipe share(Recipe how) {
  const recipe* const owned = new Recipe(std::move(how));
  return shared_recipe(owned);
}

/// A segment size at which a plan's costs are summed up, to be scaled to others.
inline constexpr std::uint64_t nominal_segment = 16384;
inline constexpr std::uint64_t whole_message = std::uint64_t{1} << 62;

inline traffic traffic_of(const recipe& how, const topology& net, const call& what,
                          std::uint64_t segment = nominal_segment) {
  builder dry(net, what, segment, builder::nobody);
  how.lower(dry);
  return std::move(dry.totals());
}

inline planned build(const recipe& how, const topology& net, const call& what,
                     std::uint64_t segment, int kept, std::string algorithm) {
  builder out(net, what, ceil_div(segment, what.element_size) * what.element_size, kept);
  how.lower(out);
  return std::move(out).finish(std::move(algorithm));
}

}  // namespace coppice::detail
