// Where the source's symbolic links lead.
#pragma once

#include <string>

#include "files.hpp"
#include "manifest.hpp"
#include "problems.hpp"

namespace cp {

/// Of what a link leads to. Empty if it dangles or loops, and `cause` then says which.
std::optional<file_status> status_through(int directory, const std::string& name,
                                          std::string& cause);

/// The directory that holds the file to which a link leads in the end.
descriptor holder_of(int directory, std::string name);

/// The links that lead to nothing in the tree. It goes by the manifest alone.
problem_list stray_links(const manifest& tree);

}  // namespace cp
