#pragma once

#include <coppice/units.hpp>

#include <concepts>
#include <cstdint>
#include <memory>
#include <type_traits>

namespace coppice {

/// Refers to any callable that gives the time of an operation at a segment size in bytes. Like a
/// `std::string_view`, it owns nothing: pass it down, and do not keep it.
class segment_cost {
 public:
  template <class Cost>
    requires(!std::is_same_v<std::remove_cvref_t<Cost>, segment_cost> &&
             std::is_object_v<std::remove_reference_t<Cost>> &&
             std::is_invocable_r_v<duration, Cost&, std::uint64_t>)
  segment_cost(Cost&& cost) noexcept
      : object_(std::addressof(cost)), call_([](const segment_cost& self, std::uint64_t segment) {
          using target = std::remove_reference_t<Cost>;
          return duration{(*static_cast<target*>(const_cast<void*>(self.object_)))(segment)};
        }) {}

  segment_cost(duration (&cost)(std::uint64_t)) noexcept
      : function_(cost), call_([](const segment_cost& self, std::uint64_t segment) {
          return self.function_(segment);
        }) {}

  duration operator()(std::uint64_t segment) const { return call_(*this, segment); }

 private:
  const void* object_ = nullptr;
  duration (*function_)(std::uint64_t) = nullptr;
  duration (*call_)(const segment_cost&, std::uint64_t);
};

/// Picks the size in bytes of the segments of a message, given what each size would cost.
///
/// Its laws, which `check_segmenter` tests:
/// - Whole elements: the result is a positive multiple of the element size.
/// - Within the message: it is at most the message's elements, and one element if there are none.
/// - Legal questions: it asks only for the cost of sizes that it could return.
/// - Deterministic: equal arguments give equal results, in every process.
template <class Segmenter>
concept segmenter = requires(const Segmenter& choose, std::uint64_t bytes,
                             std::uint64_t element_size, segment_cost cost) {
  { choose(bytes, element_size, cost) } -> std::same_as<std::uint64_t>;
};

}  // namespace coppice
