// Checks a call's own arguments, before anything is sent.
#pragma once

#include <coppice/core/collective.hpp>
#include <coppice/core/error.hpp>
#include <coppice/runtime/detail/backend.hpp>

#include <cstdint>
#include <string_view>

namespace coppice::detail {

inline std::string_view name_of(const invocation& made) {
  if (made.kind == collective::send_receive) return made.sends ? "send" : "receive";
  return made.multicast ? "multicast" : name_of(made.kind);
}

struct checked_call {
  call what{};
  bool in_place = false;
};

class argument_checker {
 public:
  argument_checker(const invocation& made, int rank, int ranks)
      : made_(made), rank_(rank), ranks_(ranks) {}

  checked_call check(bool reproducible) const {
    if (made_.kind == collective::barrier) return {barrier_call};
    const std::uint64_t in = made_.input.size() / made_.element_size;
    const std::uint64_t out = made_.output.size() / made_.element_size;
    call what{made_.kind, 0, made_.element_size, made_.root, made_.reduction.order};
    if (reproducible && !made_.reduction.exact) what.order = operand_order::serial;
    if (made_.kind == collective::send_receive) {
      check_rank("peer", made_.root);
      if (made_.root == rank_) reject({"peer ", rank_, " is this rank itself"});
      what.root = made_.sends ? rank_ : made_.root;
      what.count = in + out;
      return {what};
    }
    check_rank("root", made_.root);
    for (const int member : made_.members) check_rank("member", member);
    const buffer_shape shape = shape_of(what, rank_, ranks_);
    const bool by_output = made_.kind == collective::broadcast ||
                           made_.kind == collective::scatter ||
                           made_.kind == collective::reduce_scatter;
    if (made_.kind == collective::alltoall && in % ranks_ != 0) {
      reject({"the input has ", in, " elements, which is no multiple of the ", ranks_, " ranks"});
    }
    what.count = by_output ? out : in / shape.input;
    check_size("input", in, shape.input, what.count);
    check_size("output", out, shape.output, what.count);
    return {what, shape.input > 0 && shape.output > 0 && check_overlap(what)};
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

  /// Returns whether a reduction is in place. A rank's own block may lie where it belongs.
  bool check_overlap(const call& what) const {
    const auto in = reinterpret_cast<std::uintptr_t>(made_.input.data());
    const auto out = reinterpret_cast<std::uintptr_t>(made_.output.data());
    if (in >= out + made_.output.size() || out >= in + made_.input.size()) return false;
    const std::uint64_t own = rank_ * what.bytes();
    using enum collective;
    if ((what.kind == reduce || what.kind == allreduce) && in == out) return true;
    if ((what.kind == gather || what.kind == allgather) && in == out + own) return false;
    if ((what.kind == scatter && out == in + own) || (ranks_ == 1 && in == out)) return false;
    reject({"the input and the output overlap"});
  }

  const invocation& made_;
  int rank_;
  int ranks_;
};

}  // namespace coppice::detail
