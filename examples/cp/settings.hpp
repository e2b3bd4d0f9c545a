#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "filter.hpp"

namespace cp {

/// As SOURCE, it takes whatever rank 0 gives.
inline constexpr std::string_view any_source = "-";

/// Those that rank 0 sends to all.
struct shared_options {
  bool trust_times = false;
  bool sync = false;
  bool dry_run = false;
  bool deletes = false;
  bool atomic = false;
};

struct settings {
  std::string source;               // read at rank 0, and expected at the others
  std::string destination;          // counts at the others
  std::filesystem::path directory;  // the working one, as it was named at the start
  shared_options options;
  filter rules;
  std::string link_dest;  // these two are never sent
  std::string hook;
  bool copy_links = false;
  bool stays = false;
  bool publishes = false;
  bool json = false;
  bool progress = true;
};

}  // namespace cp
