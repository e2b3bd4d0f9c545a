// `coppice probe`: measures the network, and writes it as a file. Every rank of a job runs it.
#pragma once

#include <coppice/units.hpp>

#include <cstdint>
#include <optional>
#include <string>

namespace coppice::command {

struct probe_options {
  std::string output;  ///< At rank 0. Empty or "-": the standard output.
  std::optional<duration> time;
  std::optional<std::uint64_t> bytes;
  bool quiet = false;
};

void probe(const probe_options& options);

}  // namespace coppice::command
