// Turns users' calls into what the engine starts.
#pragma once

#include <coppice/detail/call/arguments.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/job/plan_cache.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

/// Where a call meets the other ranks' calls.
struct call_channel {
  std::uint64_t id = 0;
  int peer = -1;  // of a send or a receive
};

/// Nothing if this rank has no part in the call, or its arguments do not say which it is. `ranks`
/// gets those of a multicast in increasing order, or the sender and the receiver of a message.
inline std::optional<call_channel> channel_of(const invocation& made, std::uint32_t key, int rank,
                                              int size, std::vector<int>& ranks) {
  const auto is_rank = [&](int other) { return other >= 0 && other < size; };
  ranks.clear();
  if (made.kind != collective::send_receive && !made.multicast) return {{collective_channel(key)}};
  if (!is_rank(made.root)) return std::nullopt;
  if (!made.multicast) {
    ranks.assign({made.sends ? rank : made.root, made.sends ? made.root : rank});
    return {{pair_channel(rank, made.root, made.sends, key), made.root}};
  }
  ranks.push_back(made.root);
  std::copy_if(made.members.begin(), made.members.end(), std::back_inserter(ranks), is_rank);
  std::sort(ranks.begin(), ranks.end());
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  if (!std::binary_search(ranks.begin(), ranks.end(), rank)) return std::nullopt;
  return {{multicast_channel(ranks, made.root, key)}};
}

class call_planner {
 public:
  /// `token` is a barrier's input and output, and must outlast the calls.
  call_planner(int rank, const network& net, const planning_defaults& defaults,
               std::span<std::byte, 2> token)
      : rank_(rank),
        size_(net.size()),
        net_(net),
        defaults_(defaults),
        plans_(rank, net, defaults),
        token_(token) {}

  /// Checks and plans a call. Nothing if it needs nothing of this rank.
  std::optional<ready_call> plan(const invocation& made, const options& how, bool steers) {
    checked_call checked =
        argument_checker(made, rank_, size_).check(how.reproducible || defaults_.reproducible);
    checked.what.sustained = how.sustained;
    if (steers) checked.steer = steer_when::worthwhile;
    if (how.steering) checked.steer = steer_when::possible;
    const std::optional<call_channel> channel = channel_of(made, how.key, rank_, size_, ranks_);
    if (!channel) return std::nullopt;
    if (checked.counts_at_root) take_own_counts(made, checked);
    if (made.reduction.folds) choose_folds(made.reduction, checked);
    const bool in_stars = !how.planner && is_best_in_stars(made.reduction, checked);
    if (in_stars) checked.what.order = operand_order::ranks;
    ready_call ready{in_stars ? plans_.find(checked, stars{defaults_.segment}, ranks_)
                              : plans_.find(checked, how.planner, ranks_),
                     channel->id, channel->peer,
                     made.kind == collective::barrier
                         ? operands{token_.data(), &token_[1], {ignore}}
                         : operands_of(made)};
    if (how.steering) ready.policy = std::make_shared<steering::any_policy>(how.steering);
    return ready;
  }

  /// A barrier that no rank passes unless all have made that call.
  ready_call confirmation_of(const ready_call& call, std::uint32_t key) {
    ready_call barrier = plan({}, {}, false).value_or(ready_call{});
    barrier.channel = check_channel(key);
    barrier.confirms = call.plan;
    barrier.data.reduction.id = call.data.reduction.id;
    return barrier;
  }

 private:
  /// Each element's operands all go straight to one rank. Every reduction in rank order has such a
  /// plan.
  struct stars {
    std::uint64_t segment;

    planned plan(const network& net, const call& what, int kept) const {
      return chooser(net, "direct", segment).plan(what, kept);
    }
  };

  static bool is_of_half_floats(const reducer& reduction) {
    return reduction.folds != nullptr && reduction.folds->widen != nullptr;
  }

  /// A reproducible call must give the bits of a loop, whatever its plan.
  void choose_folds(const reducer& reduction, checked_call& checked) const {
    constexpr std::uint64_t most_widened = short_step::longest / sizeof(float);
    const bool weighs = reduction.id.op == standard_operator::average;
    call& what = checked.what;
    if (what.order == operand_order::serial) {
      checked.folds = weighs ? folding::in_pairs : folding::never;
      return;
    }
    const bool widens = is_of_half_floats(reduction) && size_ > 2 &&
                        whole_bytes(what, size_) <= most_widened * what.element_size;
    checked.folds = weighs || widens ? folding::always : folding::of_three_or_more;
    if (!widens) return;
    checked.buffers.widened = true;
    what.element_size = sizeof(float);
    if (std::exchange(checked.in_place, false)) checked.buffers.output_in_input = 0;
  }

  /// Within a host that moves no more than a ring does, and half floats are then rounded once.
  bool is_best_in_stars(const reducer& reduction, const checked_call& checked) const {
    const call& what = checked.what;
    return is_of_half_floats(reduction) && !checked.buffers.widened &&
           what.order == operand_order::any && !is_scan(what.kind) && size_ > 2 &&
           std::cmp_less_equal(size_, task::most_operands) &&
           topology_of(net_).hosts().size() == 1 &&
           (defaults_.forced_for >> static_cast<unsigned>(planned_as(what.kind)) & 1U) == 0;
  }

  /// A plan would need all the counts, so each block goes straight, as those of an alltoallv do.
  void take_own_counts(const invocation& made, checked_call& checked) {
    const bool gathers = made.kind == collective::gatherv;
    for (int other = 0; other < size_; ++other) {
      const int from = gathers ? other : made.root;
      const int to = gathers ? made.root : other;
      if (from == to || topology_of(net_).route_between(from, to).exists()) continue;
      fail(errc::invalid_network, {name_of(made), ": rank ", from, " has no route to rank ", to,
                                   ", and others can relay only if all ranks give the counts"});
    }
    own_counts_.assign(2 * static_cast<std::size_t>(size_), 0);
    const std::span<std::uint64_t> all = std::span(own_counts_).first(size_);
    const std::span<std::uint64_t> mine = std::span(own_counts_).last(size_);
    std::ranges::copy(checked.what.counts, all.begin());
    mine[made.root] = (gathers ? made.input.size() : made.output.size()) / made.element_size;
    checked.what.count = 0;
    checked.what.counts = gathers ? mine : all;
    checked.receive_counts = gathers ? all : mine;
    checked.steer = steer_when::never;
  }

  static void ignore(void* /*state*/, const std::byte* /*left*/, const std::byte* /*right*/,
                     std::byte* out, std::size_t bytes) {
    std::fill_n(out, bytes, std::byte{0});
  }

  int rank_;
  int size_;
  network net_;
  planning_defaults defaults_;
  plan_cache plans_;
  std::vector<int> ranks_;
  std::vector<std::uint64_t> own_counts_;
  std::span<std::byte, 2> token_;
};

}  // namespace coppice::detail
