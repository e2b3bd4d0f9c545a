// The library's own calls among the user's.
#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/survey/instruments.hpp>
#include <coppice/network/network.hpp>

#include <cstring>

namespace coppice::detail {

inline void add_numbers(void* /*state*/, const std::byte* left, const std::byte* right,
                        std::byte* out, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += sizeof(std::uint64_t)) {
    std::uint64_t a = 0;
    std::uint64_t b = 0;
    std::memcpy(&a, left + at, sizeof a);
    std::memcpy(&b, right + at, sizeof b);
    a += b;
    std::memcpy(out + at, &a, sizeof a);
  }
}

inline std::span<std::byte> bytes_of(numbers& values) {
  return {reinterpret_cast<std::byte*>(values.data()), values.size() * sizeof(std::int64_t)};
}

/// An allreduce, planned for the network that the job has.
inline void sum_over_ranks(backend& job, numbers& values, const options& how) {
  const invocation call{
      collective::allreduce, sizeof(std::int64_t), bytes_of(values), bytes_of(values), 0,
      {add_numbers}};
  job.run({&call, 1}, {.deadline = how.deadline, .key = own_key});
}

}  // namespace coppice::detail
