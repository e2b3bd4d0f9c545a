// Does the tasks that fold several operands, or convert between half floats and floats.
#pragma once

#include <coppice/detail/base/folds.hpp>
#include <coppice/schedule/detail/program.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace coppice::detail {

struct float_work {
  const program& code;
  const fold_kernels& kernels;
  std::array<std::byte*, 3> bases;  // by buffer

  /// Does up to `most` bytes from `position` on, and returns how many. A fold's last operand may be
  /// read from where it has `arrived`.
  std::uint64_t run(const task& work, std::uint64_t position, std::uint64_t most,
                    const std::byte* arrived = nullptr) const {
    const auto find = [&](const std::vector<piece>& pieces) {
      const byte_range place = code.locate(pieces, position);
      most = std::min(most, place.size);
      const bool is_halved = code.widened && place.buffer < byte_range::first_scratch;
      return bases[place.buffer] + (is_halved ? place.offset / 2 : place.offset);
    };
    std::byte* const out = find(work.target);
    if (work.how != task::method::fold) {
      const std::byte* const from = find(work.left);
      (work.how == task::method::widen ? kernels.widen : kernels.narrow)(from, out,
                                                                         most / sizeof(float));
      return most;
    }
    std::array<term, task::most_operands> terms;  // NOLINT(*-member-init)
    std::size_t count = 0;
    for (const task::operand& each : work.operands)
      terms[count++] = {find(each.pieces), each.ranks};
    if (arrived) terms[count - 1].data = arrived;
    fold(std::span(terms).first(count), out, most);
    return most;
  }

  void fold(std::span<const term> terms, std::byte* out, std::size_t bytes) const {
    (code.widened ? kernels.fold_widened : kernels.fold)(terms, out, bytes);
  }
};

}  // namespace coppice::detail
