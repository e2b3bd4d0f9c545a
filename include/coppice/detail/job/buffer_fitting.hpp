// A plan is for an input and an output that lie apart, each with its blocks end to end. This fits a
// rank's steps to the buffers that it really has. What must be done before and after the call
// becomes steps too, so every form of call has it, and it overlaps with the transfers.
#pragma once

#include <coppice/detail/base/blocks.hpp>
#include <coppice/detail/call/arguments.hpp>
#include <coppice/schedule/detail/compile.hpp>
#include <coppice/schedule/schedule.hpp>

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

class buffer_fitting {
 public:
  buffer_fitting(rank_schedule& mine, const checked_call& made) : mine_(mine), made_(made) {}

  program compile(compile_options how) && {
    const buffer_use& use = made_.buffers;
    sizes_ = how.sizes ? *how.sizes : sizes_of(made_.what, how.rank, how.ranks);
    if (use.widened && sizes_.input > 0) stage_input();
    if (use.widened || use.output_in_input) stage_output();
    const bool has_own_counts = !made_.receive_counts.empty();
    displace(byte_range::input, made_.what.counts, use.input_starts, sizes_.input);
    displace(byte_range::output, has_own_counts ? made_.receive_counts : made_.what.counts,
             use.output_starts, sizes_.output);
    how.sizes = &sizes_;
    how.staging_buffers = staging_buffers_;
    if (use.output_in_input) how.output_in_input = *use.output_in_input * made_.what.element_size;
    how.widened = use.widened;
    how.folds = made_.folds;
    return detail::compile(mine_, made_.what, how);
  }

 private:
  template <class Visit>
  void for_each_list(Visit visit) {
    for (step& each : mine_.steps) {
      visit(each.source);
      visit(each.target);
    }
  }

  /// Gives the steps scratch in the buffer's stead, and returns which, or -1 if none uses it.
  int replace(int buffer, std::uint64_t size) {
    const int stand_in = byte_range::first_scratch + static_cast<int>(mine_.scratch.size());
    bool is_used = false;
    for_each_list([&](std::vector<byte_range>& ranges) {
      for (byte_range& range : ranges) {
        if (range.buffer != buffer) continue;
        range.buffer = stand_in;
        is_used = true;
      }
    });
    if (!is_used) return -1;
    mine_.scratch.push_back(size);
    ++staging_buffers_;
    return stand_in;
  }

  void stage_input() {
    const int staged = replace(byte_range::input, sizes_.input);
    if (staged < 0) return;
    for (step& each : mine_.steps) each.after += each.after >= 0 ? 1 : 0;
    mine_.steps.insert(
        mine_.steps.begin(),
        {action::copy, -1, {{byte_range::input, 0, sizes_.input}}, {{staged, 0, sizes_.input}}});
  }

  /// Each byte then goes to its place once it has come, and what lay there has been sent.
  void stage_output() {
    const int staged = sizes_.output > 0 ? replace(byte_range::output, sizes_.output) : -1;
    if (staged < 0) return;
    constexpr std::uint64_t least_apart = 65536;
    const std::uint64_t element = made_.what.element_size;
    // A copy goes in order, and the blocks of an alltoall come all at once.
    const std::uint64_t each = std::max(least_apart, sizes_.output / 64);
    const std::uint64_t stride = ceil_div(each, element) * element;
    for (std::uint64_t at = 0; at < sizes_.output; at += stride) {
      const std::uint64_t size = std::min(stride, sizes_.output - at);
      mine_.steps.push_back(
          {action::copy, -1, {{staged, at, size}}, {{byte_range::output, at, size}}});
    }
  }

  void displace(int buffer, std::span<const std::uint64_t> counts,
                std::span<const std::uint64_t> starts, std::uint64_t& size) {
    if (starts.empty()) return;
    const std::uint64_t element = made_.what.element_size;
    const block_layout blocks({.element_size = element, .counts = counts});
    for_each_list([&](std::vector<byte_range>& ranges) {
      for (const byte_range& range : std::exchange(ranges, {})) {
        if (range.buffer != buffer) {
          ranges.push_back(range);
          continue;
        }
        for (std::uint64_t at = range.offset, end = at + range.size; at < end;) {
          const int owner = blocks.owner(at);
          const std::uint64_t length = std::min(end, blocks.offset(owner + 1)) - at;
          const std::uint64_t place = starts[owner] * element + at - blocks.offset(owner);
          ranges.push_back({buffer, place, length});
          size = std::max(size, place + length);
          at += length;
        }
      }
    });
  }

  rank_schedule& mine_;
  const checked_call& made_;
  buffer_sizes sizes_{};
  std::size_t staging_buffers_ = 0;
};

}  // namespace coppice::detail
