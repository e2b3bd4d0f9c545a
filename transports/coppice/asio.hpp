// Every call as an asynchronous operation of Boost.Asio's. docs/embedding.md has the rules.
//
//   co_await async_broadcast(comm, data, root, asio::use_awaitable);
#pragma once

#include <coppice/buffers.hpp>
#include <coppice/communicator.hpp>
#include <coppice/detail/asio/operation.hpp>

#include <cstdint>
#include <span>
#include <tuple>
#include <utility>

#define COPPICE_BARE(...) __VA_ARGS__

// async_NAME(comm, parameters, [options,] token). Some tokens start the call later, so its
// arguments are kept by value, with buffers as spans. NOLINTBEGIN(bugprone-macro-parentheses)
#define COPPICE_ASYNC(name, types, parameters, arguments)                                         \
  template <COPPICE_BARE types, class Token>                                                      \
    requires detail::lasting<In>                                                                  \
  auto async_##name(communicator& comm, COPPICE_BARE parameters, const options& how,              \
                    Token&& token) {                                                              \
    return detail::start_asynchronously(                                                          \
        comm, std::forward<Token>(token), [&comm, how, kept = std::tuple arguments]() mutable {   \
          return std::apply([&](auto&... each) { return comm.i##name(std::move(each)..., how); }, \
                            kept);                                                                \
        });                                                                                       \
  }                                                                                               \
  template <COPPICE_BARE types, class Token>                                                      \
    requires detail::lasting<In>                                                                  \
  auto async_##name(communicator& comm, COPPICE_BARE parameters, Token&& token) {                 \
    return async_##name(comm, COPPICE_BARE arguments, options{}, std::forward<Token>(token));     \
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

// clang-format off

COPPICE_ASYNC(broadcast, (output_buffer In), (In&& data, int root),
              (detail::elements_of(data), root))

COPPICE_ASYNC(multicast, (output_buffer In), (In&& data, int root, std::span<const int> members),
              (detail::elements_of(data), root, members))

COPPICE_ASYNC(scatter, (input_buffer In, output_buffer_for<In> Out),
              (In&& all, Out&& mine, int root),
              (detail::elements_of(all), detail::elements_of(mine), root))

COPPICE_ASYNC(gather, (input_buffer In, output_buffer_for<In> Out),
              (In&& mine, Out&& all, int root),
              (detail::elements_of(mine), detail::elements_of(all), root))

COPPICE_ASYNC(allgather, (input_buffer In, output_buffer_for<In> Out), (In&& mine, Out&& all),
              (detail::elements_of(mine), detail::elements_of(all)))

COPPICE_ASYNC(alltoall, (input_buffer In, output_buffer_for<In> Out), (In&& in, Out&& out),
              (detail::elements_of(in), detail::elements_of(out)))

COPPICE_ASYNC(scatterv, (input_buffer In, output_buffer_for<In> Out),
              (In&& all, std::span<const std::uint64_t> counts, Out&& mine, int root),
              (detail::elements_of(all), counts, detail::elements_of(mine), root))

COPPICE_ASYNC(gatherv, (input_buffer In, output_buffer_for<In> Out),
              (In&& mine, Out&& all, std::span<const std::uint64_t> counts, int root),
              (detail::elements_of(mine), detail::elements_of(all), counts, root))

COPPICE_ASYNC(allgatherv, (input_buffer In, output_buffer_for<In> Out),
              (In&& mine, Out&& all, std::span<const std::uint64_t> counts),
              (detail::elements_of(mine), detail::elements_of(all), counts))

COPPICE_ASYNC(alltoallv, (input_buffer In, output_buffer_for<In> Out),
              (In&& in, std::span<const std::uint64_t> send_counts,
               Out&& out, std::span<const std::uint64_t> receive_counts),
              (detail::elements_of(in), send_counts, detail::elements_of(out), receive_counts))

COPPICE_ASYNC(reduce, (input_buffer In, output_buffer_for<In> Out, detail::reduction_for<In> Op),
              (In&& in, Out&& out, Op op, int root),
              (detail::elements_of(in), detail::elements_of(out), std::move(op), root))

COPPICE_ASYNC(allreduce, (input_buffer In, output_buffer_for<In> Out, detail::reduction_for<In> Op),
              (In&& in, Out&& out, Op op),
              (detail::elements_of(in), detail::elements_of(out), std::move(op)))

COPPICE_ASYNC(allreduce, (output_buffer In, detail::reduction_for<In> Op), (In&& data, Op op),
              (detail::elements_of(data), std::move(op)))

COPPICE_ASYNC(reduce_scatter,
              (input_buffer In, output_buffer_for<In> Out, detail::reduction_for<In> Op),
              (In&& in, Out&& out, Op op),
              (detail::elements_of(in), detail::elements_of(out), std::move(op)))

COPPICE_ASYNC(reduce_scatterv,
              (input_buffer In, output_buffer_for<In> Out, detail::reduction_for<In> Op),
              (In&& in, Out&& out, std::span<const std::uint64_t> counts, Op op),
              (detail::elements_of(in), detail::elements_of(out), counts, std::move(op)))

COPPICE_ASYNC(inclusive_scan,
              (input_buffer In, output_buffer_for<In> Out, detail::reduction_for<In> Op),
              (In&& in, Out&& out, Op op),
              (detail::elements_of(in), detail::elements_of(out), std::move(op)))

COPPICE_ASYNC(exclusive_scan,
              (input_buffer In, output_buffer_for<In> Out, detail::reduction_for<In> Op),
              (In&& in, Out&& out, Op op),
              (detail::elements_of(in), detail::elements_of(out), std::move(op)))

COPPICE_ASYNC(send, (input_buffer In), (In&& data, int peer), (detail::elements_of(data), peer))

COPPICE_ASYNC(receive, (output_buffer In), (In&& data, int peer), (detail::elements_of(data), peer))

// clang-format on

}  // namespace coppice

#undef COPPICE_ASYNC
#undef COPPICE_BARE
