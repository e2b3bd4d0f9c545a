// Checks a call's own arguments, before anything is sent.
#pragma once

#include <coppice/collective.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/call/buffer_use.hpp>
#include <coppice/error.hpp>
#include <coppice/layout.hpp>
#include <coppice/schedule/detail/program.hpp>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

inline std::string_view name_of(const invocation& made) {
  if (made.kind == collective::send_receive) return made.sends ? "send" : "receive";
  return made.multicast ? "multicast" : name_of(made.kind);
}

enum class steer_when : std::uint8_t { never, worthwhile, possible };

struct checked_call {
  call what{};
  bool in_place = false;
  // Where ranks know only their own counts. `what.counts` are then those that this rank sends.
  std::span<const std::uint64_t> receive_counts{};
  bool sends = false;
  steer_when steer = steer_when::never;
  buffer_use buffers{};
  folding folds = folding::never;
  bool counts_at_root = false;
};

class argument_checker {
 public:
  argument_checker(const invocation& made, int rank, int ranks)
      : made_(made), rank_(rank), ranks_(ranks) {}

  checked_call check(bool reproducible) const {
    if (made_.kind == collective::barrier) return {barrier_call};
    if (reduces(made_.kind) && !made_.reduction.apply)
      reject({"the operator is not defined for the element type"});
    if (is_scan(made_.kind) && made_.reduction.id.op == standard_operator::average)
      reject({"a scan takes no average"});
    if (made_.element_size == 0) reject({"the element size is 0"});
    const std::uint64_t in = elements_in("input", made_.input.size());
    const std::uint64_t out = elements_in("output", made_.output.size());
    call what{made_.kind, 0, made_.element_size, made_.root, made_.reduction.order};
    if (reproducible && !made_.reduction.exact) what.order = operand_order::serial;
    if (made_.kind == collective::send_receive) {
      check_rank("peer", made_.root);
      what.root = made_.sends ? rank_ : made_.root;
      what.count = in + out;
      return {.what = what, .sends = made_.sends};
    }
    check_rank("root", made_.root);
    for (const int member : made_.members) check_rank("member", member);
    if (made_.counts_at_root && !has_root(made_.kind))
      reject({"only scatterv and gatherv take a root_layout"});
    if (made_.kind == collective::alltoallv) return check_alltoallv(what, in, out);
    if (is_uneven(made_.kind)) return check_uneven(what, in, out);
    const buffer_shape shape = shape_of(what, rank_, ranks_);
    const bool by_output = made_.kind == collective::broadcast ||
                           made_.kind == collective::scatter ||
                           made_.kind == collective::reduce_scatter;
    if (made_.kind == collective::alltoall && in % ranks_ != 0) {
      reject({"the input has ", in, " elements, which is no multiple of the ", ranks_, " ranks"});
    }
    what.count = by_output ? out : in / shape.input;
    check_size("input", in, shape.input, what.count);
    const bool unused = made_.kind == collective::exclusive_scan && rank_ == 0 && out == 0;
    if (!unused) check_size("output", out, shape.output, what.count);
    checked_call checked{what};
    if (shape.input > 0 && shape.output > 0) check_overlap(rank_ * what.count, checked);
    return checked;
  }

 private:
  [[noreturn]] void reject(std::initializer_list<text_piece> cause) const {
    throw error(errc::invalid_argument,
                concat({name_of(made_), " at rank ", rank_, ": ", concat(cause)}), rank_);
  }

  void check_rank(const char* role, int rank) const {
    if (rank < 0 || rank >= ranks_) {
      reject({role, " ", rank, " is out of range for a job of ", ranks_, " ranks"});
    }
  }

  void check_size(const char* buffer, std::uint64_t has, std::uint64_t blocks,
                  std::uint64_t count) const {
    if (blocks == 0 || has == blocks * count) return;
    reject({"the ", buffer, " has the wrong size, ", has, " elements, and needs ", blocks * count,
            blocks > 1 ? concat({" (", count, " for each of ", blocks, " ranks)"}) : ""});
  }

  std::uint64_t elements_in(const char* buffer, std::uint64_t bytes) const {
    if (bytes % made_.element_size != 0) {
      reject({"the ", buffer, " has ", bytes, " bytes, which is no multiple of the element size, ",
              made_.element_size});
    }
    return bytes / made_.element_size;
  }

  /// Returns their sum.
  std::uint64_t check_counts(const char* name, std::span<const std::uint64_t> counts) const {
    if (std::ssize(counts) != ranks_) {
      reject({"there are ", counts.size(), " ", name, " for ", ranks_, " ranks"});
    }
    const std::uint64_t most = (std::uint64_t{1} << 62) / made_.element_size;
    std::uint64_t total = 0;
    for (const std::uint64_t count : counts) {
      if (count > most - total) reject({"the ", name, " add up to more than 2^62 bytes"});
      total += count;
    }
    return total;
  }

  /// Checks that the blocks fit a buffer of `has` elements. Returns their displacements, if any.
  std::vector<std::uint64_t> check_blocks(bool written, std::uint64_t has, const char* name,
                                          layout blocks) const {
    const char* const buffer = written ? "output" : "input";
    const std::uint64_t total = check_counts(name, blocks.counts);
    if (blocks.displacements.empty()) {
      check_size(buffer, has, 1, total);
      return {};
    }
    if (std::ssize(blocks.displacements) != ranks_)
      reject({"there are ", blocks.displacements.size(), " displacements for ", ranks_, " ranks"});
    std::vector<std::uint64_t> starts(ranks_);
    std::vector<std::pair<std::uint64_t, int>> in_order;
    for (int rank = 0; rank < ranks_; ++rank) {
      const std::uint64_t count = blocks.counts[rank];
      if (count == 0) continue;
      starts[rank] = blocks.displacements[rank];
      if (count > has || starts[rank] > has - count) {
        reject({"rank ", rank, "'s block, of ", count, " elements at ", starts[rank],
                ", ends beyond the ", buffer, ", which has ", has});
      }
      if (written) in_order.emplace_back(starts[rank], rank);
    }
    std::ranges::sort(in_order);
    for (std::size_t at = 1; at < in_order.size(); ++at) {
      const auto [start, rank] = in_order[at - 1];
      if (start + blocks.counts[rank] > in_order[at].first)
        reject({"the output's blocks of ranks ", rank, " and ", in_order[at].second, " overlap"});
    }
    return starts;
  }

  checked_call check_uneven(const call& what, std::uint64_t in, std::uint64_t out) const {
    using enum collective;
    const bool collects = what.kind == gatherv || what.kind == allgatherv;
    const bool has_all = !has_root(what.kind) || rank_ == what.root;
    checked_call checked{what};
    checked.counts_at_root = made_.counts_at_root || (!has_all && made_.counts.empty());
    if (checked.counts_at_root && !has_all) return checked;
    checked.what.count = check_counts("counts", made_.counts);
    checked.what.counts = made_.counts;
    std::vector<std::uint64_t>& starts =
        collects ? checked.buffers.output_starts : checked.buffers.input_starts;
    if (has_all)
      starts = check_blocks(collects, collects ? out : in, "counts",
                            {made_.counts, made_.displacements});
    check_size(collects ? "input" : "output", collects ? in : out, 1, made_.counts[rank_]);
    if (!has_all || (!starts.empty() && lies_in_gap(collects, starts))) return checked;
    std::uint64_t before = 0;
    for (const std::uint64_t count : made_.counts.first(rank_)) before += count;
    check_overlap(starts.empty() ? before : starts[rank_], checked);
    return checked;
  }

  checked_call check_alltoallv(const call& what, std::uint64_t in, std::uint64_t out) const {
    checked_call checked{.what = what, .receive_counts = made_.receive_counts};
    checked.what.counts = made_.counts;
    checked.buffers = {check_blocks(false, in, "send counts", {made_.counts, made_.displacements}),
                       check_blocks(true, out, "receive counts",
                                    {made_.receive_counts, made_.receive_displacements})};
    if (made_.counts[rank_] != made_.receive_counts[rank_]) {
      reject({"it sends itself ", made_.counts[rank_], " elements, and expects ",
              made_.receive_counts[rank_]});
    }
    check_overlap(0, checked);
    return checked;
  }

  static std::uintptr_t address_of(std::span<const std::byte> bytes) {
    return reinterpret_cast<std::uintptr_t>(bytes.data());
  }

  static bool overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
    return !a.empty() && !b.empty() && address_of(a) < address_of(b) + b.size() &&
           address_of(b) < address_of(a) + a.size();
  }

  /// Whether the buffer of this rank's block touches none of the blocks of the other.
  bool lies_in_gap(bool collects, std::span<const std::uint64_t> starts) const {
    const std::span<const std::byte> all = collects ? made_.output : made_.input;
    for (int rank = 0; rank < ranks_; ++rank) {
      const std::size_t size = made_.element_size;
      if (overlap(all.subspan(starts[rank] * size, made_.counts[rank] * size),
                  collects ? made_.input : made_.output)) {
        return false;
      }
    }
    return true;
  }

  /// Notes how the call works in place, if it does. This rank's block belongs at the element `own`.
  void check_overlap(std::uint64_t own, checked_call& checked) const {
    if (!overlap(made_.input, made_.output)) return;
    const std::uintptr_t in = address_of(made_.input);
    const std::uintptr_t out = address_of(made_.output);
    const std::uint64_t offset = own * made_.element_size;
    const collective kind = even_twin(made_.kind);
    using enum collective;
    if ((kind == gather || kind == allgather) && in == out + offset) return;
    if (kind == scatter && out == in + offset) return;
    if ((kind == reduce || kind == allreduce || is_scan(kind)) && in == out) {
      checked.in_place = true;
    } else if ((kind == alltoall || kind == reduce_scatter) && in == out) {
      checked.buffers.output_in_input = 0;
    } else if (kind == reduce_scatter && out == in + offset) {
      checked.buffers.output_in_input = own;
    } else {
      reject({"the input and the output overlap"});
    }
  }

  const invocation& made_;
  int rank_;
  int ranks_;
};

}  // namespace coppice::detail
