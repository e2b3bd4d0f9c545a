// The arguments of one call, checked and turned into the library's.
#pragma once

#include "boundary.hpp"
#include "operators.hpp"

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace coppice_c {

/// Spans, and the sums of two of them, stay far from overflow.
inline std::uint64_t checked_product(std::uint64_t count, std::uint64_t size) {
  constexpr std::uint64_t most = std::uint64_t{1} << 62U;
  if (size != 0 && count > most / size) reject("a buffer would have more than 2^62 bytes");
  return count * size;
}

/// Where the blocks of an uneven call lie.
struct blocks {
  blocks() = default;

  /// The lists get `scale` entries for each element.
  blocks(const size_t* given_counts, const size_t* given_displacements, int ranks,
         std::size_t scale) {
    for (const std::size_t count : array_of(given_counts, ranks, "the list of counts")) {
      const std::size_t rank = counts.size();
      const std::size_t start = given_displacements ? given_displacements[rank] : extent;
      counts.push_back(checked_product(count, scale));
      if (given_displacements) displacements.push_back(checked_product(start, scale));
      if (count > 0) extent = std::max(extent, checked_product(start + count, 1));
    }
  }

  coppice::layout layout() const { return {counts, displacements}; }

  std::vector<std::uint64_t> counts;
  std::vector<std::uint64_t> displacements;
  std::uint64_t extent = 0;  // in elements
};

struct call {
  std::span<const std::byte> input(const void* data, std::size_t count, int times = 1) const {
    return array_of(static_cast<const std::byte*>(data), bytes_in(count, times), "the input");
  }

  std::span<std::byte> output(void* data, std::size_t count, int times = 1) const {
    return array_of(static_cast<std::byte*>(data), bytes_in(count, times), "the output");
  }

  std::size_t bytes_in(std::size_t count, int times) const {
    return checked_product(checked_product(count, times), element_size);
  }

  /// How many blocks a buffer has that counts only at the root.
  int at_root(int root, int blocks) const { return comm.rank() == root ? blocks : 0; }

  coppice::communicator& comm;
  std::size_t element_size = 1;
  coppice::options how{};
  std::unique_ptr<coppice_request> started{};  // null if the call is to wait
  bool has_begun = false;
};

/// `body` checks the arguments and makes the call. If it never gets that far, `refuse` makes one
/// that the library refuses, which keeps its place: so the others' call cannot meet a later one.
template <class Body, class Refuse>
int make_call(coppice_comm* comm, coppice_type type, const coppice_options* options,
              coppice_request** request, Body body, Refuse refuse) {
  if (request) *request = nullptr;
  return guarded([&] {
    const coppice_options given = options ? *options : coppice_options{};
    call made{.comm = communicator_of(comm),
              .how = {.key = given.key,
                      .reproducible = given.reproducible != 0,
                      .sustained = given.sustained != 0}};
    try {
      made.element_size = checked_size(type);
      if (given.timeout != 0)
        made.how.deadline =
            std::chrono::steady_clock::now() + duration_of(given.timeout, "the timeout");
      if (request) made.started = std::make_unique<coppice_request>();
      body(made);
    } catch (...) {
      if (!made.has_begun) refuse(made);
      throw;
    }
    if (request) *request = made.started.release();
  });
}

}  // namespace coppice_c

/// Makes the call in the form that was asked for. Its arguments must not throw.
#define COPPICE_C_RUN(made, name, ...)                                                           \
  ((made).has_begun = true,                                                                      \
   (made).started                                                                                \
       ? void((made).started->inner = (made).comm.i##name(__VA_ARGS__ __VA_OPT__(, )(made).how)) \
       : void((made).comm.name(__VA_ARGS__ __VA_OPT__(, )(made).how)))
