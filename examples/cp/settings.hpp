#pragma once

#include <string>

namespace cp {

struct settings {
  std::string source;       // counts at rank 0
  std::string destination;  // counts at the others
  bool trust_times = false;
  bool sync = false;
  bool json = false;
};

}  // namespace cp
