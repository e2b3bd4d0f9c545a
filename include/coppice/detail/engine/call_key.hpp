// All that the checks and the plan of a call depend on, by which the short path knows it again.
#pragma once

#include <coppice/detail/call/backend.hpp>
#include <coppice/options.hpp>

#include <cstdint>

namespace coppice::detail {

struct call_key {
  invocation made{};  // none of what it refers to is used
  options how{};
  std::uintptr_t overlap = overlap_in(made);
  bool reduces = detail::reduces(made.kind);
  bool has_default_options = has_options(default_options);

  static std::uintptr_t overlap_in(const invocation& call) {
    const auto in = reinterpret_cast<std::uintptr_t>(call.input.data());
    const auto out = reinterpret_cast<std::uintptr_t>(call.output.data());
    const bool apart = in >= out + call.output.size() || out >= in + call.input.size();
    return apart ? 0 : in + call.input.size() - out;
  }

  bool fits(const invocation& call, const options& asked) const {
    return call.kind == made.kind && call.input.size() == made.input.size() &&
           call.output.size() == made.output.size() && call.element_size == made.element_size &&
           call.root == made.root && call.sends == made.sends && !call.multicast &&
           call.match == made.match && overlap_in(call) == overlap &&
           (!reduces || has_operator(call.reduction)) &&
           (&asked == &default_options ? has_default_options : has_options(asked));
  }

  bool has_operator(const reducer& given) const {
    return given.order == made.reduction.order && given.exact == made.reduction.exact &&
           given.id == made.reduction.id &&
           (given.apply == nullptr) == (made.reduction.apply == nullptr);
  }

  bool has_options(const options& asked) const {
    return asked.key == how.key && asked.reproducible == how.reproducible &&
           asked.sustained == how.sustained &&
           (asked.steering == nullptr) == (how.steering == nullptr) &&
           ((!asked.planner && !how.planner) || asked.planner == how.planner);
  }
};

}  // namespace coppice::detail
