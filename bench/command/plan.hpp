// `coppice plan`: what a call would do on a described network, and why it takes as long as it does.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace coppice::command {

struct plan_options {
  std::string collective;
  std::string network_file;
  std::optional<std::uint64_t> size;  ///< Of the whole vector, in bytes.
  std::optional<int> root;
  std::string algorithm = "auto";
  std::uint64_t segment = 0;
  int ranks_per_host = 1;
  std::optional<std::string> members;
  std::string shares;  ///< Of an uneven call's blocks.
  bool steer = false;
  std::string actual_file;  ///< What a steered call really meets.
  bool verify = false;
  bool list = false;
  std::string format = "text";
  std::string output;
};

void plan(const plan_options& options);

}  // namespace coppice::command
