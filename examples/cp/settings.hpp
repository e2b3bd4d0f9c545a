#pragma once

#include <string>
#include <string_view>

namespace cp {

/// As SOURCE, it takes whatever rank 0 gives.
inline constexpr std::string_view any_source = "-";

struct settings {
  std::string source;       // read at rank 0, and expected at the others
  std::string destination;  // counts at the others
  bool trust_times = false;
  bool sync = false;
  bool json = false;
};

}  // namespace cp
