// Runs a schedule on symbols instead of data.
#pragma once

#include <coppice/collective.hpp>
#include <coppice/detail/base/blocks.hpp>
#include <coppice/error.hpp>
#include <coppice/schedule/detail/compile.hpp>
#include <coppice/schedule/detail/interval_map.hpp>
#include <coppice/schedule/schedule.hpp>

#include <array>
#include <map>
#include <utility>
#include <vector>

namespace coppice {
namespace detail {

/// Expressions over the ranks' inputs. Equal expressions have equal ids; rank r's input has id r.
class expressions {
 public:
  static constexpr int undefined = -1;

  explicit expressions(int ranks) : ranks_(ranks) {}

  int combine(int left, int right) {
    const auto [found, fresh] = ids_.emplace(std::pair{left, right}, ranks_ + operands_.size());
    if (fresh) operands_.emplace_back(left, right);
    return found->second;
  }

  /// Why `id` is not the reduction of the first `operands` inputs, or null if it is.
  const char* flaw_as_reduction(int id, operand_order order, int operands) const {
    std::vector<bool> seen(ranks_);
    int count = 0;
    for (std::vector<int> pending{id}; !pending.empty();) {
      const int next = pending.back();
      pending.pop_back();
      if (next >= ranks_) {
        const auto [left, right] = operands_[next - ranks_];
        if (order == operand_order::serial && right >= ranks_) return "is not grouped serially";
        pending.insert(pending.end(), {right, left});
        continue;
      }
      if (next >= operands) return "has an operand of a later rank";
      if (seen[next]) return "counts an operand twice";
      if (order != operand_order::any && next != count) return "has operands out of rank order";
      seen[next] = true;
      ++count;
    }
    return count == operands ? nullptr : "lacks an operand";
  }

 private:
  int ranks_;
  std::vector<std::pair<int, int>> operands_;
  std::map<std::pair<int, int>, int> ids_;
};

class verifier {
 public:
  verifier(const schedule& plan, bool in_place)
      : what_(plan.what),
        in_place_(in_place),
        ranks_(static_cast<int>(plan.ranks.size())),
        programs_(compile_all(plan, in_place, one_segment_windows)),
        states_(ranks_),
        terms_(ranks_) {
    for (int rank = 0; rank < ranks_; ++rank) {
      auto& memory = states_[rank].memory;
      memory[byte_range::input].assign(0, sizes_of(what_, rank, ranks_).input, {rank});
      if (in_place || (what_.kind == collective::broadcast && rank == what_.root)) {
        memory[byte_range::output].assign(0, what_.bytes(), {rank});
      }
      states_[rank].done.resize(programs_[rank].tasks.size());
      for (int id = 0; id < std::ssize(programs_[rank].tasks); ++id) ready_.emplace_back(rank, id);
    }
  }

  void run() {
    while (!ready_.empty()) {
      const auto [rank, id] = ready_.back();
      ready_.pop_back();
      advance(rank, id);
    }
    for (int rank = 0; rank < ranks_; ++rank) check_ended(rank);
    for (int rank = 0; rank < ranks_; ++rank) check_output(rank);
  }

 private:
  /// The byte at offset x holds the expression over the inputs' bytes at offset x + shift.
  struct symbol {
    int expression = expressions::undefined;
    std::uint64_t shift = 0;
    friend bool operator==(const symbol&, const symbol&) = default;
  };

  struct state {
    std::array<interval_map<symbol>, 3> memory;
    std::vector<std::uint64_t> done;
  };

  /// The first run of one symbol, with its shift counted from the start of the run.
  std::pair<symbol, std::uint64_t> first_run(int rank, const byte_range& at) {
    const auto [value, end] = states_[rank].memory[at.buffer].run_at(at.offset);
    return {{value.expression, value.shift + at.offset}, std::min(at.size, end - at.offset)};
  }

  void advance(int rank, int id) {
    const task& source = programs_[rank].tasks[id];
    int target_rank = rank;
    int target_id = id;
    if (source.link >= 0) {
      target_rank = programs_[rank].links[source.link].peer;
      target_id = counterpart(programs_, rank, source);
    }
    if (source.kind == action::receive) {
      ready_.emplace_back(target_rank, target_id);
      return;
    }
    const task& target = programs_[target_rank].tasks[target_id];
    const std::uint64_t end =
        std::min(reach(source, states_[rank].done), reach(target, states_[target_rank].done));
    std::uint64_t at = states_[rank].done[id];
    if (at >= end) return;
    while (at < end) {
      const auto [value, length] = evaluate(rank, source, at);
      const byte_range to = programs_[target_rank].locate(target.target, at);
      const std::uint64_t moved = std::min({length, to.size, end - at});
      states_[target_rank].memory[to.buffer].assign(to.offset, to.offset + moved,
                                                    {value.expression, value.shift - to.offset});
      at += moved;
    }
    states_[rank].done[id] = states_[target_rank].done[target_id] = end;
    for (const int next : source.wakes) ready_.emplace_back(rank, next);
    if (source.link < 0) return;
    for (const int next : target.wakes) ready_.emplace_back(target_rank, next);
  }

  std::pair<symbol, std::uint64_t> evaluate(int rank, const task& work, std::uint64_t at) {
    const auto [left, left_length] = first_run(rank, programs_[rank].locate(work.left, at));
    if (left.expression == expressions::undefined) reject(rank, work, "reads undefined bytes");
    if (work.kind != action::combine) return {left, left_length};
    const auto [right, right_length] = first_run(rank, programs_[rank].locate(work.right, at));
    if (right.expression == expressions::undefined) reject(rank, work, "reads undefined bytes");
    if (left.shift != right.shift) reject(rank, work, "combines different elements");
    return {{terms_.combine(left.expression, right.expression), left.shift},
            std::min(left_length, right_length)};
  }

  [[noreturn]] static void reject(int rank, const task& work, const char* cause) {
    fail(errc::invalid_schedule, {"step ", work.step, " of rank ", rank, " ", cause});
  }

  void check_ended(int rank) const {
    const std::vector<task>& tasks = programs_[rank].tasks;
    for (std::size_t id = 0; id < tasks.size(); ++id) {
      if (states_[rank].done[id] < tasks[id].length) reject(rank, tasks[id], "never ends");
    }
  }

  /// A run of the output, and whose input it is from, at which offset.
  struct origin {
    std::uint64_t size = 0;
    int rank = 0;
    std::uint64_t offset = 0;
  };

  std::vector<origin> origins_of(int rank) const {
    using enum collective;
    const collective kind = even_twin(what_.kind);
    const std::uint64_t size = sizes_of(what_, rank, ranks_).output;
    if (size == 0) return {};
    if (!has_blocks(kind)) return {{size, what_.root, 0}};
    if (kind == scatter || kind == reduce_scatter) {
      return {{size, what_.root, block_layout(what_).offset(rank)}};
    }
    std::vector<origin> origins;
    const block_layout blocks(what_.kind == alltoallv ? call{} : what_);
    for (int from = 0; from < ranks_; ++from) {
      origin next{blocks.size(from), from, kind == alltoall ? blocks.offset(rank) : 0};
      if (what_.kind == alltoallv) {
        call row = what_;
        row.counts = what_.counts.subspan(static_cast<std::size_t>(from) * ranks_, ranks_);
        const block_layout sent(row);
        next = {sent.size(rank), from, sent.offset(rank)};
      }
      origins.push_back(next);
    }
    return origins;
  }

  void check_output(int rank) {
    std::uint64_t at = 0;
    for (const origin& part : origins_of(rank)) {
      check_run(rank, at, part);
      at += part.size;
    }
  }

  void check_run(int rank, std::uint64_t begin, const origin& part) {
    const bool alike = what_.kind == collective::allreduce || what_.kind == collective::barrier;
    for (std::uint64_t at = begin; at < begin + part.size;) {
      auto [value, length] = first_run(rank, {byte_range::output, at, begin + part.size - at});
      const char* flaw = flaw_of(value, rank, part.rank, part.offset + at - begin);
      if (alike && !flaw) {
        const auto [first, first_length] = first_run(0, {byte_range::output, at, length});
        if (first != value) flaw = "is grouped otherwise than at rank 0";
        length = first_length;
      }
      if (flaw) fail(errc::invalid_schedule, {"output byte ", at, " of rank ", rank, " ", flaw});
      at += length;
    }
  }

  const char* flaw_of(const symbol& value, int rank, int owner, std::uint64_t offset) {
    if (what_.kind == collective::exclusive_scan && rank == 0) {
      const symbol untouched{in_place_ ? 0 : expressions::undefined, offset};
      return value == untouched ? nullptr : "is written, though no rank precedes it";
    }
    if (value.expression == expressions::undefined) return "is never written";
    if (value.shift != offset) return "is from the wrong offset";
    if (is_scan(what_.kind)) {
      const int operands = what_.kind == collective::inclusive_scan ? rank + 1 : rank;
      return terms_.flaw_as_reduction(value.expression, what_.order, operands);
    }
    if (!reduces(what_.kind)) return value.expression == owner ? nullptr : "is from the wrong rank";
    if (value.expression == last_reduction_) return nullptr;
    last_reduction_ = value.expression;
    return terms_.flaw_as_reduction(value.expression, what_.order, ranks_);
  }

  call what_;
  bool in_place_;
  int ranks_;
  std::vector<program> programs_;
  std::vector<state> states_;
  expressions terms_;
  std::vector<std::pair<int, int>> ready_;  // ranks and tasks that may be able to go on
  int last_reduction_ = expressions::undefined;
};

}  // namespace detail

/// Proves that the schedule ends, even with no buffering and one-segment windows, and leaves every
/// output byte right: for reductions, operand order included, and in place too. Throws
/// errc::invalid_schedule, naming a step or a byte, if it does not.
inline void verify(const schedule& plan) {
  detail::verifier(plan, false).run();
  const collective kind = plan.what.kind;
  if (kind == collective::reduce || kind == collective::allreduce || detail::is_scan(kind)) {
    detail::verifier(plan, true).run();
  }
}

}  // namespace coppice
