#pragma once

#include <string>

namespace coppice {

/// What carries the bytes between two ranks.
struct transport_choice {
  std::string name{};         ///< "shm", "ofi", "ucx" or "tcp"; empty from a rank to itself.
  std::string description{};  ///< For people: with the provider and the device, if it has them.
  std::string reason{};       ///< For people: why it was chosen.
};

}  // namespace coppice
