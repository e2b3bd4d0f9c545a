// Checks a call's own arguments, before anything is sent.
#pragma once

#include <coppice/collective.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/error.hpp>

#include <cstdint>
#include <span>
#include <string_view>

namespace coppice::detail {

inline std::string_view name_of(const invocation& made) {
  if (made.kind == collective::send_receive) return made.sends ? "send" : "receive";
  return made.multicast ? "multicast" : name_of(made.kind);
}

enum class steer_when : std::uint8_t { never, worthwhile, possible };

struct checked_call {
  call what{};
  bool in_place = false;
  // Of an alltoallv, whose `what.counts` are only those that this rank sends.
  std::span<const std::uint64_t> receive_counts{};
  bool sends = false;
  steer_when steer = steer_when::never;
};

class argument_checker {
 public:
  argument_checker(const invocation& made, int rank, int ranks)
      : made_(made), rank_(rank), ranks_(ranks) {}

  checked_call check(bool reproducible) const {
    if (made_.kind == collective::barrier) return {barrier_call};
    if (reduces(made_.kind) && !made_.reduction.apply)
      reject({"the operator is not defined for the element type"});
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
    return {what, shape.input > 0 && shape.output > 0 && check_overlap(rank_ * what.bytes())};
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

  checked_call check_uneven(call what, std::uint64_t in, std::uint64_t out) const {
    what.count = check_counts("counts", made_.counts);
    what.counts = made_.counts;
    const buffer_shape shape =
        shape_of({.kind = even_twin(what.kind), .root = what.root}, rank_, ranks_);
    const auto needed = [&](std::uint64_t blocks) {
      return blocks > 1 ? what.count : what.counts[rank_];
    };
    if (shape.input > 0) check_size("input", in, 1, needed(shape.input));
    if (shape.output > 0) check_size("output", out, 1, needed(shape.output));
    std::uint64_t before = 0;
    for (const std::uint64_t count : what.counts.first(rank_)) before += count;
    return {what, shape.input > 0 && shape.output > 0 && check_overlap(before * what.element_size)};
  }

  checked_call check_alltoallv(call what, std::uint64_t in, std::uint64_t out) const {
    check_size("input", in, 1, check_counts("send counts", made_.counts));
    check_size("output", out, 1, check_counts("receive counts", made_.receive_counts));
    if (made_.counts[rank_] != made_.receive_counts[rank_]) {
      reject({"it sends itself ", made_.counts[rank_], " elements, and expects ",
              made_.receive_counts[rank_]});
    }
    what.counts = made_.counts;
    return {what, check_overlap(0), made_.receive_counts};
  }

  /// Returns whether a reduction is in place. A rank's own block may lie where it belongs, which is
  /// at the offset `own`.
  bool check_overlap(std::uint64_t own) const {
    if (made_.input.empty() || made_.output.empty()) return false;
    const auto in = reinterpret_cast<std::uintptr_t>(made_.input.data());
    const auto out = reinterpret_cast<std::uintptr_t>(made_.output.data());
    if (in >= out + made_.output.size() || out >= in + made_.input.size()) return false;
    const collective kind = even_twin(made_.kind);
    using enum collective;
    if ((kind == reduce || kind == allreduce || is_scan(kind)) && in == out) return true;
    if ((kind == gather || kind == allgather) && in == out + own) return false;
    if ((kind == scatter && out == in + own) || (ranks_ == 1 && in == out)) return false;
    reject({"the input and the output overlap"});
  }

  const invocation& made_;
  int rank_;
  int ranks_;
};

}  // namespace coppice::detail
