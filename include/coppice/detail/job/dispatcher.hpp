#pragma once

#include <coppice/detail/base/min_queue.hpp>
#include <coppice/detail/call/arguments.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/job/plan_cache.hpp>

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

/// Turns users' calls into the engine's operations.
class dispatcher {
 public:
  /// `token` is a barrier's input and output, and must outlast the calls.
  dispatcher(int rank, const network& net, const planning_defaults& defaults, bool reproducible,
             std::span<std::byte, 2> token)
      : rank_(rank),
        ranks_(net.size()),
        reproducible_(reproducible),
        plans_(rank, net, defaults),
        token_(token) {}

  /// Checks and plans the calls. If this throws, nothing has changed.
  void prepare(std::span<const invocation> calls, const options& how) {
    pending_.clear();
    for (const invocation& made : calls) {
      checked_call checked =
          argument_checker(made, rank_, ranks_).check(how.reproducible || reproducible_);
      checked.what.sustained = how.sustained;
      ready_call next{.channel = collective_channel(how.key), .data = operands_of(made)};
      group_.clear();
      if (made.kind == collective::barrier) {
        next.data = {token_.data(), &token_[1], {ignore}};
      } else if (made.kind == collective::send_receive) {
        group_.assign({checked.what.root, made.sends ? made.root : rank_});
        next.channel = pair_channel(group_[0], group_[1], how.key);
        next.peer = made.root;
      } else if (made.multicast) {
        if (!join_group(made)) continue;
        next.channel = multicast_channel(group_, made.root, how.key);
      }
      next.plan = plans_.find(checked, how.planner, group_);
      pending_.push_back(std::move(next));
    }
  }

  /// Adds one of the library's own calls, ahead of the single call that is prepared.
  void prepare_beside(const invocation& extra) {
    ready_call first = std::move(pending_.back());
    prepare({&extra, 1}, {.key = own_key});
    pending_.push_back(std::move(first));
  }

  /// Adds a barrier that no rank passes unless all have made the single call that is prepared.
  void prepare_confirmation(std::uint32_t key) {
    const std::shared_ptr<const prepared> plan = pending_.back().plan;
    std::vector<ready_call> others = std::move(pending_);
    const invocation barrier{};
    prepare({&barrier, 1}, {});
    pending_.back().channel = check_channel(key);
    pending_.back().confirms = plan;
    pending_.insert(pending_.end(), others.begin(), others.end());
  }

  const std::vector<ready_call>& pending() const { return pending_; }

  /// The last call that was prepared, if it needs anything of this rank.
  const ready_call* last_call() const { return pending_.empty() ? nullptr : &pending_.back(); }

 private:
  static void ignore(void* /*state*/, const std::byte* /*left*/, const std::byte* /*right*/,
                     std::byte* out, std::size_t bytes) {
    std::fill_n(out, bytes, std::byte{0});
  }

  /// Returns whether this rank is in it.
  bool join_group(const invocation& made) {
    sorter_.push(made.root, made.root);
    for (const int member : made.members) sorter_.push(member, member);
    while (!sorter_.empty()) {
      const int member = sorter_.pop().id;
      if (group_.empty() || group_.back() != member) group_.push_back(member);
    }
    return std::binary_search(group_.begin(), group_.end(), rank_);
  }

  int rank_;
  int ranks_;
  bool reproducible_;
  plan_cache plans_;
  std::vector<ready_call> pending_;
  std::vector<int> group_;
  min_queue sorter_;
  std::span<std::byte, 2> token_;
};

}  // namespace coppice::detail
