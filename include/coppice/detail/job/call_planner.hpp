// Turns users' calls into what the engine starts.
#pragma once

#include <coppice/detail/call/arguments.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/job/plan_cache.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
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
        reproducible_(defaults.reproducible),
        plans_(rank, net, defaults),
        token_(token) {}

  /// Checks and plans a call. Nothing if it needs nothing of this rank.
  std::optional<ready_call> plan(const invocation& made, const options& how, bool steers) {
    checked_call checked =
        argument_checker(made, rank_, size_).check(how.reproducible || reproducible_);
    checked.what.sustained = how.sustained;
    if (steers) checked.steer = steer_when::worthwhile;
    if (how.steering) checked.steer = steer_when::possible;
    const std::optional<call_channel> channel = channel_of(made, how.key, rank_, size_, ranks_);
    if (!channel) return std::nullopt;
    ready_call ready{plans_.find(checked, how.planner, ranks_), channel->id, channel->peer,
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
  static void ignore(void* /*state*/, const std::byte* /*left*/, const std::byte* /*right*/,
                     std::byte* out, std::size_t bytes) {
    std::fill_n(out, bytes, std::byte{0});
  }

  int rank_;
  int size_;
  bool reproducible_;
  plan_cache plans_;
  std::vector<int> ranks_;
  std::span<std::byte, 2> token_;
};

}  // namespace coppice::detail
