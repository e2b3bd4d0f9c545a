// Puts symbolic and hard links in place, each by a rename, so that its name is never missing.
#pragma once

#include <functional>
#include <string>

#include "files.hpp"
#include "manifest.hpp"

namespace cp {

bool has_link(int directory, const std::string& name, const entry& wanted);
void make_link(int directory, const std::string& name, const entry& wanted);

/// A file that was put in place.
struct placed_file {
  int directory;
  std::string name;
  stamp then;
};

/// Gives the file the name of `wanted` too. Returns false if the file system cannot.
/// `before_change` is called just before readers can see a difference.
bool make_hard_link(const placed_file& original, int directory, const entry& wanted,
                    const std::function<void()>& before_change);

}  // namespace cp
