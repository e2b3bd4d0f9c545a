// Turns a call's typed arguments into an invocation.
#pragma once

#include <coppice/buffers.hpp>
#include <coppice/detail/base/kernels.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/error.hpp>
#include <coppice/raw_operator.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>

namespace coppice::detail {

template <class Operator>
inline constexpr bool is_raw = false;
template <class Combine>
inline constexpr bool is_raw<raw_operator<Combine>> = true;

template <class Operator, class Buffer>
concept reduction_for = (is_raw<Operator> && std::same_as<element_t<Buffer>, std::byte>) ||
                        operator_for<Operator, Buffer>;

/// Not a temporary, which would be gone while the call runs.
template <class Buffer>
concept lasting = std::is_lvalue_reference_v<Buffer> || std::ranges::borrowed_range<Buffer>;

using counts_by_rank = std::span<const std::uint64_t>;

template <class In, class Out>
invocation moving(collective kind, In& in, Out& out, int root = 0, counts_by_rank counts = {},
                  counts_by_rank receive_counts = {}) {
  return {.kind = kind,
          .element_size = sizeof(element_t<In&>),
          .input = std::as_bytes(elements_of(in)),
          .output = std::as_writable_bytes(elements_of(out)),
          .root = root,
          .counts = counts,
          .receive_counts = receive_counts};
}

/// A call with one buffer, which it writes.
template <class Data>
invocation filling(collective kind, Data& data, int root) {
  return {kind, sizeof(element_t<Data&>), {}, std::as_writable_bytes(elements_of(data)), root};
}

template <class Data>
invocation multicasting(Data& data, int root, std::span<const int> members) {
  invocation made = filling(collective::broadcast, data, root);
  made.multicast = true;
  made.members = members;
  return made;
}

template <class Data>
invocation sending(Data& data, int peer) {
  return {.kind = collective::send_receive,
          .element_size = sizeof(element_t<Data&>),
          .input = std::as_bytes(elements_of(data)),
          .root = peer,
          .sends = true};
}

template <class Operator>
void raw_kernel(void* state, const std::byte* left, const std::byte* right, std::byte* out,
                std::size_t bytes) {
  static_cast<Operator*>(state)->combine(std::span(left, bytes), std::span(right, bytes),
                                         std::span(out, bytes));
}

/// The result refers to `op`.
template <class In, class Out, class Operator>
invocation reducing(collective kind, In& in, Out& out, Operator& op, int root = 0,
                    counts_by_rank counts = {}) {
  invocation made = moving(kind, in, out, root, counts);
  if constexpr (is_raw<Operator>) {
    made.element_size = op.element_size;
    if (op.element_size == 0 || made.input.size() % op.element_size != 0 ||
        made.output.size() % op.element_size != 0) {
      fail(errc::invalid_argument,
           {name_of(kind), ": buffers of ", made.input.size(), " and ", made.output.size(),
            " bytes are not made of elements of ", op.element_size});
    }
    made.reduction = {raw_kernel<Operator>, std::addressof(op), op.order, false};
  } else {
    made.reduction = reducer_of<element_t<In&>>(op);
  }
  return made;
}

/// Moves the operator, if it has state, to where it outlasts the function that was given it.
inline std::shared_ptr<void> keep(invocation& /*made*/) { return nullptr; }

template <class Operator>
std::shared_ptr<void> keep(invocation& made, Operator& op) {
  if (!made.reduction.state) return nullptr;
  std::shared_ptr<void> kept = std::make_shared<Operator>(std::move(op));
  made.reduction.state = kept.get();
  return kept;
}

}  // namespace coppice::detail
