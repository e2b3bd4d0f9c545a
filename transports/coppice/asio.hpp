// Every call as an asynchronous operation of Boost.Asio's. See docs/reference/embedding.md.
//
//   co_await async_broadcast(comm, data, root, asio::use_awaitable);
#pragma once

#include <coppice/buffers.hpp>
#include <coppice/communicator.hpp>
#include <coppice/detail/asio/operation.hpp>

#include <tuple>
#include <utility>

#define COPPICE_BARE(...) __VA_ARGS__

// async_NAME(comm, parameters, [options,] token). Some tokens start the call later, so its
// arguments are kept by value, with buffers as spans. NOLINTBEGIN(bugprone-macro-parentheses)
#define COPPICE_ASYNC(name, types, parameters, check, arguments)                                  \
  template <COPPICE_BARE types, class Token>                                                      \
  auto async_##name(communicator& comm, COPPICE_BARE parameters, const options& how,              \
                    Token&& token) {                                                              \
    [[maybe_unused]] constexpr auto form = detail::call_form::lasting;                            \
    if constexpr (detail::COPPICE_BARE check()) {                                                 \
      return detail::start_asynchronously(                                                        \
          comm, std::forward<Token>(token), [&comm, how, kept = std::tuple arguments]() mutable { \
            return std::apply(                                                                    \
                [&](auto&... each) { return comm.i##name(std::move(each)..., how); }, kept);      \
          });                                                                                     \
    }                                                                                             \
  }                                                                                               \
  template <COPPICE_BARE types, class Token>                                                      \
  auto async_##name(communicator& comm, COPPICE_BARE parameters, Token&& token) {                 \
    [[maybe_unused]] constexpr auto form = detail::call_form::lasting;                            \
    if constexpr (detail::COPPICE_BARE check()) {                                                 \
      return async_##name(comm, COPPICE_BARE arguments, options{}, std::forward<Token>(token));   \
    }                                                                                             \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace coppice {

template <class Token>
auto async_barrier(communicator& comm, const options& how, Token&& token) {
  return detail::start_asynchronously(comm, std::forward<Token>(token),
                                      [&comm, how] { return comm.ibarrier(how); });
}

template <class Token>
auto async_barrier(communicator& comm, Token&& token) {
  return async_barrier(comm, options{}, std::forward<Token>(token));
}

/// Starts a call that was prepared on `comm`.
template <class Token>
auto async_run(communicator& comm, prepared_call& step, Token&& token) {
  return detail::start_asynchronously(comm, std::forward<Token>(token),
                                      [&step] { return step.start(); });
}

/// The handler is also given the `received`.
template <class Data, class Token>
auto async_receive_some(communicator& comm, Data&& data, int peer, const options& how,
                        Token&& token) {
  if constexpr (detail::check_output<Data>()) {
    return detail::start_asynchronously<received>(
        comm, std::forward<Token>(token), [&comm, room = detail::elements_of(data), peer, how] {
          return comm.ireceive_some(room, peer, how);
        });
  }
}

template <class Data, class Token>
auto async_receive_some(communicator& comm, Data&& data, int peer, Token&& token) {
  return async_receive_some(comm, std::forward<Data>(data), peer, options{},
                            std::forward<Token>(token));
}

template <class Element = std::byte, class Token>
auto async_probe(communicator& comm, int peer, const options& how, Token&& token) {
  return detail::start_asynchronously<received>(
      comm, std::forward<Token>(token),
      [&comm, peer, how] { return comm.iprobe<Element>(peer, how); });
}

template <class Element = std::byte, class Token>
auto async_probe(communicator& comm, int peer, Token&& token) {
  return async_probe<Element>(comm, peer, options{}, std::forward<Token>(token));
}

// clang-format off

COPPICE_ASYNC(broadcast, (class In),
              (In&& data, int root),
              (check_output<In>),
              (detail::elements_of(data), root))

COPPICE_ASYNC(multicast, (class In),
              (In&& data, int root, detail::rank_list members),
              (check_output<In>),
              (detail::elements_of(data), root, members))

COPPICE_ASYNC(scatter, (class In, class Out),
              (In&& all, Out&& mine, int root),
              (check_buffers<form, In, Out>),
              (detail::elements_of(all), detail::elements_of(mine), root))

COPPICE_ASYNC(gather, (class In, class Out),
              (In&& mine, Out&& all, int root),
              (check_buffers<form, In, Out>),
              (detail::elements_of(mine), detail::elements_of(all), root))

COPPICE_ASYNC(allgather, (class In, class Out),
              (In&& mine, Out&& all),
              (check_buffers<form, In, Out>),
              (detail::elements_of(mine), detail::elements_of(all)))

COPPICE_ASYNC(alltoall, (class In, class Out),
              (In&& in, Out&& out),
              (check_buffers<form, In, Out>),
              (detail::elements_of(in), detail::elements_of(out)))

COPPICE_ASYNC(scatterv, (class In, class Out),
              (In&& all, detail::count_list counts, Out&& mine, int root),
              (check_buffers<form, In, Out>),
              (detail::elements_of(all), counts, detail::elements_of(mine), root))

COPPICE_ASYNC(gatherv, (class In, class Out),
              (In&& mine, Out&& all, detail::count_list counts, int root),
              (check_buffers<form, In, Out>),
              (detail::elements_of(mine), detail::elements_of(all), counts, root))

COPPICE_ASYNC(allgatherv, (class In, class Out),
              (In&& mine, Out&& all, detail::count_list counts),
              (check_buffers<form, In, Out>),
              (detail::elements_of(mine), detail::elements_of(all), counts))

COPPICE_ASYNC(alltoallv, (class In, class Out),
              (In&& in, detail::count_list send_counts,
               Out&& out, detail::count_list receive_counts),
              (check_buffers<form, In, Out>),
              (detail::elements_of(in), send_counts, detail::elements_of(out), receive_counts))

COPPICE_ASYNC(reduce, (class In, class Out, class Op),
              (In&& in, Out&& out, Op op, int root),
              (check_reduction<form, In, Out, Op>),
              (detail::elements_of(in), detail::elements_of(out), std::move(op), root))

COPPICE_ASYNC(allreduce, (class In, class Out, detail::no_trailer Op),
              (In&& in, Out&& out, Op op),
              (check_reduction<form, In, Out, Op>),
              (detail::elements_of(in), detail::elements_of(out), std::move(op)))

COPPICE_ASYNC(allreduce, (class In, class Op),
              (In&& data, Op op),
              (check_reduction<form, In, In, Op>),
              (detail::elements_of(data), std::move(op)))

COPPICE_ASYNC(reduce_scatter, (class In, class Out, class Op),
              (In&& in, Out&& out, Op op),
              (check_reduction<form, In, Out, Op>),
              (detail::elements_of(in), detail::elements_of(out), std::move(op)))

COPPICE_ASYNC(reduce_scatterv, (class In, class Out, class Op),
              (In&& in, Out&& out, detail::count_list counts, Op op),
              (check_reduction<form, In, Out, Op>),
              (detail::elements_of(in), detail::elements_of(out), counts, std::move(op)))

COPPICE_ASYNC(inclusive_scan, (class In, class Out, class Op),
              (In&& in, Out&& out, Op op),
              (check_reduction<form, In, Out, Op>),
              (detail::elements_of(in), detail::elements_of(out), std::move(op)))

COPPICE_ASYNC(exclusive_scan, (class In, class Out, class Op),
              (In&& in, Out&& out, Op op),
              (check_reduction<form, In, Out, Op>),
              (detail::elements_of(in), detail::elements_of(out), std::move(op)))

COPPICE_ASYNC(send, (class In),
              (In&& data, int peer),
              (check_input<form, In>),
              (detail::elements_of(data), peer))

COPPICE_ASYNC(receive, (class In),
              (In&& data, int peer),
              (check_output<In>),
              (detail::elements_of(data), peer))

// clang-format on

}  // namespace coppice

#undef COPPICE_ASYNC
#undef COPPICE_BARE
