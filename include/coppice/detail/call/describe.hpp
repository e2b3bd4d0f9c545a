// Turns a call's typed arguments into an invocation. The buffers' types are as they were forwarded.
#pragma once

#include <coppice/buffers.hpp>
#include <coppice/detail/base/kernels.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/call/checks.hpp>

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

namespace coppice::detail {

/// It is never written. Were it const, g++ would clear each copy with `rep stos`, which is slower.
inline invocation no_call;

inline invocation blank_call(collective kind, int root) {
  invocation made = no_call;
  made.kind = kind;
  made.root = root;
  return made;
}

template <call_form Form, class In, class Out>
invocation moving(collective kind, In& in, Out& out, int root = 0, count_list counts = {},
                  count_list receive_counts = {}) {
  invocation made = blank_call(kind, root);
  made.counts = counts;
  made.receive_counts = receive_counts;
  made.displacements = counts.displacements;
  made.receive_displacements = receive_counts.displacements;
  made.counts_at_root = counts.at_root || receive_counts.at_root;
  if constexpr (check_buffers<Form, In, Out>()) {
    made.element_size = sizeof(element_t<In>);
    made.input = std::as_bytes(elements_of(in));
    made.output = std::as_writable_bytes(elements_of(out));
  }
  return made;
}

/// A call with one buffer, which it writes.
template <class Data>
invocation filling(collective kind, Data& data, int root) {
  invocation made = blank_call(kind, root);
  if constexpr (check_output<Data>()) {
    made.element_size = sizeof(element_t<Data>);
    made.output = std::as_writable_bytes(elements_of(data));
  }
  return made;
}

template <class Data>
invocation multicasting(Data& data, int root, rank_list members) {
  invocation made = filling<Data>(collective::broadcast, data, root);
  made.multicast = true;
  made.members = members;
  return made;
}

template <call_form Form, class Data>
invocation sending(Data& data, int peer) {
  invocation made = blank_call(collective::send_receive, peer);
  made.sends = true;
  if constexpr (check_input<Form, Data>()) {
    made.element_size = sizeof(element_t<Data>);
    made.input = std::as_bytes(elements_of(data));
  }
  return made;
}

template <class Operator>
void raw_kernel(void* state, const std::byte* left, const std::byte* right, std::byte* out,
                std::size_t bytes) {
  static_cast<Operator*>(state)->combine(std::span(left, bytes), std::span(right, bytes),
                                         std::span(out, bytes));
}

/// The result refers to `op`.
template <call_form Form, class In, class Out, class Operator>
invocation reducing(collective kind, In& in, Out& out, Operator& op, int root = 0,
                    count_list counts = {}) {
  // One `return`, so that the result is made in its place.
  constexpr bool is_valid = check_reduction<Form, In, Out, Operator>();
  invocation made = [&] {
    if constexpr (is_valid)
      return moving<Form, In, Out>(kind, in, out, root, counts);
    else
      return no_call;
  }();
  if constexpr (is_valid && std::derived_from<Operator, erased_operator>) {
    made.element_size = op.element_size;
    made.reduction = op.reduction;
  } else if constexpr (is_valid) {
    if constexpr (is_raw<Operator>) {
      made.element_size = op.element_size;
      made.reduction = {raw_kernel<Operator>, std::addressof(op), op.order, false};
    } else {
      made.reduction = reducer_of<element_t<In>>(op);
    }
    if constexpr (Form == call_form::lasting) {
      made.keep_operator = [](void* state) -> std::shared_ptr<void> {
        return std::make_shared<Operator>(std::move(*static_cast<Operator*>(state)));
      };
    }
  }
  return made;
}

}  // namespace coppice::detail
