// The operations that are under way. They are found by id, and those with work to do are queued, so
// that each costs the same however many there are.
#pragma once

#include <coppice/detail/engine/context.hpp>
#include <coppice/detail/engine/operation.hpp>

#include <cstdint>
#include <map>
#include <memory>
#include <ranges>
#include <utility>
#include <vector>

namespace coppice::detail {

class operation_table {
 public:
  explicit operation_table(engine_context& context)
      : memory_(context.settings.memory), by_id_(context.nodes()) {
    runnable_.reserve(64);
  }

  bool empty() const { return by_id_.empty(); }

  /// An operation that is not yet under way. It must be entered or given back.
  operation& take() {
    if (idle_.empty()) {
      auto made = std::make_unique<operation>(memory_, runnable_);
      if (idle_.capacity() <= all_.size()) idle_.reserve(2 * all_.size() + 8);
      made->slot = all_.size();
      idle_.push_back(all_.emplace_back(std::move(made)).get());
    }
    operation& op = *idle_.back();
    idle_.pop_back();
    op.serial = ++taken_;
    return op;
  }

  /// A burst of calls leaves little more behind than a few would.
  void give_back(operation& op) {
    constexpr std::size_t most_with_scratch = 16;
    constexpr std::size_t most_idle = 1024;
    constexpr std::uint64_t most_staging_kept = 32U << 20U;
    if (op.plan && op.code().staged_bytes > most_staging_kept) op.scratch.release();
    op.plan.reset();
    op.policy.reset();
    if (idle_.size() >= most_with_scratch)
      idle_[idle_.size() - most_with_scratch]->scratch.release();
    if (idle_.size() < most_idle) return idle_.push_back(&op);
    const std::size_t slot = op.slot;
    all_.back()->slot = slot;
    all_[slot].swap(all_.back());
    all_.pop_back();
  }

  void enter(operation& op) { by_id_.emplace_hint(by_id_.end(), key_of(op), &op); }
  void erase(const operation& op) { by_id_.erase(key_of(op)); }

  /// The one that a frame from `other` names, or null.
  operation* find(operation_id id, int other) const {
    const auto found = by_id_.find({id, ledger::key_of(id.channel, other).second});
    return found == by_id_.end() ? nullptr : found->second;
  }

  auto all() const { return std::views::values(by_id_); }

  std::vector<operation*> of_group(std::uint64_t id) const {
    std::vector<operation*> found;
    for (auto entry = by_id_.lower_bound({{id}, -1});
         entry != by_id_.end() && entry->first.first.group == id; ++entry) {
      found.push_back(entry->second);
    }
    return found;
  }

  /// Those that have a task to look at, or have finished. Operations add themselves.
  std::vector<operation*>& runnable() { return runnable_; }

 private:
  using key = std::pair<operation_id, int>;

  static key key_of(const operation& op) { return {op.entry.id, op.entry.peer}; }

  std::pmr::memory_resource* memory_;
  std::vector<std::unique_ptr<operation>> all_;
  std::vector<operation*> idle_;
  std::vector<operation*> runnable_;
  std::pmr::map<key, operation*> by_id_;
  std::uint64_t taken_ = 0;
};

}  // namespace coppice::detail
