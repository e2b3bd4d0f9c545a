// Data whose right value every rank can work out alone, and which every type holds exactly.
// Only an average is checked to within its rounding.
#pragma once

#include <coppice/detail/base/kernels.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace coppice::command {

enum class reduction { sum, prod, min, max, avg };

struct element_type {
  std::string_view name;
  std::size_t size;
  double epsilon;  ///< 0 for an integer.
  void (*store)(double value, std::byte* to);
  double (*load)(const std::byte* from);
  detail::reducer (*reducer)(reduction op);
};

const element_type& type_named(std::string_view name);
reduction reduction_named(std::string_view name);

/// Some bytes of a buffer, and what belongs there: the elements of a rank's input from `first` on.
struct region {
  static constexpr int all_reduced = -1;

  std::span<std::byte> bytes;
  int origin = all_reduced;
  std::uint64_t first = 0;
  int reduced_ranks = 0;  ///< Of a scan: how many, from rank 0 on.
};

struct pattern {
  const element_type* type;
  reduction op = reduction::sum;
  int ranks = 1;
  std::uint64_t round = 0;  ///< Each has other values, so that stale data does not pass.

  void fill(const region& part) const;
  /// Makes every element wrong.
  void spoil(const region& part) const;
  std::uint64_t count_wrong(const region& part) const;

 private:
  std::int64_t value(int rank, std::uint64_t index) const;
  double reduced(std::uint64_t index, int operands) const;
  bool is_right(const std::byte* found, const std::byte* expected) const;
  std::vector<std::byte> one_period(const region& part) const;
};

}  // namespace coppice::command
