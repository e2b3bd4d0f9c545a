#pragma once

#include <coppice/collective.hpp>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

namespace coppice {

class network;

namespace detail {
struct planned;
}

/// `automatic`, `algorithm`, `pipelined`, `scheduled` and `plogp_planner`. Your own algorithms come
/// in as their parts; `plan` itself is not for outside use.
template <class Planner>
concept planner = requires(const Planner& how, const network& net, const call& what, int rank) {
  { how.plan(net, what, rank) } -> std::same_as<detail::planned>;
};

/// Holds any planner, or none. A call reuses an earlier call's plan if their planners are small,
/// trivially copyable and equal byte for byte, or if both are copies of one `any_planner`.
class any_planner {
 public:
  any_planner() = default;

  template <planner Planner>
  any_planner(Planner how)
      : plan_([](const void* self, const network& net, const call& what, int rank,
                 detail::planned* out) {
          assign(out, static_cast<const Planner*>(self)->plan(net, what, rank));
        }) {
    if constexpr (std::is_trivially_copyable_v<Planner> && sizeof(Planner) <= sizeof(bytes_) &&
                  alignof(Planner) <= alignof(std::max_align_t)) {
      if constexpr (!std::is_empty_v<Planner>) std::memcpy(bytes_.data(), &how, sizeof how);
    } else {
      shared_ = std::make_shared<Planner>(std::move(how));
    }
  }

  explicit operator bool() const { return plan_ != nullptr; }
  friend bool operator==(const any_planner&, const any_planner&) = default;

 private:
  template <class Planned>  // a template, so that this header need not define the type
  static void assign(Planned* out, Planned&& made) {
    *out = std::forward<Planned>(made);
  }

  friend void plan_with(const any_planner& how, const network& net, const call& what, int rank,
                        detail::planned& out) {
    how.plan_(how.shared_ ? how.shared_.get() : how.bytes_.data(), net, what, rank, &out);
  }

  alignas(std::max_align_t) std::array<std::byte, 48> bytes_{};
  void (*plan_)(const void*, const network&, const call&, int, detail::planned*) = nullptr;
  std::shared_ptr<const void> shared_;
};

}  // namespace coppice
