// A program whose messages are all short, in a form that needs no bookkeeping: see short_path.hpp.
#pragma once

#include <coppice/schedule/detail/program.hpp>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace coppice::detail {

struct peer;

/// A task that is done in one go. Steps are numbered as their tasks are.
struct short_step {
  static constexpr std::uint64_t longest = 4096;  // needs no grant under the least allowance
  static constexpr std::uint64_t longest_in_host = 65536;  // nor under the usual one
  static constexpr std::size_t most = 64;

  action kind = action::send;
  int member = -1;  // at the other end
  std::uint32_t stream = 0;
  std::uint32_t length = 0;
  std::uint64_t needs = 0;  // a bit for each step
  byte_range left{};
  byte_range right{};
  byte_range target{};
  bool is_plain = true;  // or else its task says what to do
  // Once the short path has learnt the call.
  std::uint32_t kind_and_length = 0;  // of its frame
  peer* other = nullptr;              // that member
};

/// Empty if the program has none, as when its plan's `segment` cuts a message up.
inline std::vector<short_step> short_form_of(const program& code, std::uint64_t segment) {
  std::vector<short_step> steps;
  if (code.tasks.size() > short_step::most) return steps;
  bool fits = true;
  for (const task& work : code.tasks) {
    const auto place_of = [&](const std::vector<piece>& pieces) {
      if (pieces.empty()) return byte_range{};
      const byte_range run = code.locate(pieces, 0);
      fits &= run.size == work.length;
      return run;
    };
    const bool transfer = work.link >= 0;
    const std::uint64_t longest =
        transfer ? std::min(short_step::longest_in_host, std::max(segment, work.segment))
                 : short_step::most * short_step::longest;
    fits &= work.window == 0 && work.length <= longest;
    short_step& next = steps.emplace_back(
        short_step{work.kind, transfer ? code.links[work.link].peer : -1,
                   static_cast<std::uint32_t>(work.stream), static_cast<std::uint32_t>(work.length),
                   0, place_of(work.left), place_of(work.right), place_of(work.target)});
    next.is_plain = work.how == task::method::plain;
    for (const task::operand& each : work.operands) place_of(each.pieces);
    for (const dependency& need : work.needs) next.needs |= std::uint64_t{1} << need.task;
    fits &= next.needs >> (steps.size() - 1) == 0;  // only on earlier steps
  }
  if (!fits) steps.clear();
  return steps;
}

}  // namespace coppice::detail
