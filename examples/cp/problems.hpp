#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text.hpp"

namespace cp {

struct problem {
  std::string path;  // printable
  std::string cause;
};

/// All are counted, and the first hundred are kept.
struct problem_list {
  static constexpr std::size_t most_kept = 100;

  std::uint64_t count = 0;
  std::vector<problem> first{};

  void add(std::string_view path, const std::string& cause) {
    if (++count <= most_kept) first.push_back({printable(path), cause});
  }
};

}  // namespace cp
