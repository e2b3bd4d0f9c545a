#pragma once

#include <cstddef>
#include <set>
#include <span>
#include <string>

#include "manifest.hpp"

namespace cp {

/// What a copy lacks, and so which signs would announce something that is not there. A link speaks
/// for its target, and a file for all of its directory.
class gaps {
 public:
  explicit gaps(const manifest& tree);

  void add(std::size_t index);

  /// Links to what is missing are missing in turn.
  void spread(std::span<const std::size_t> signs);

  bool hold_back(std::size_t index) const;

 private:
  std::string key_of(std::size_t index) const;
  bool any_within(const std::string& key) const;
  bool any_on_way_to(const std::string& key) const;

  const manifest& tree_;
  std::set<std::string> keys_;  // paths that end in a slash; the top's is empty
};

}  // namespace cp
