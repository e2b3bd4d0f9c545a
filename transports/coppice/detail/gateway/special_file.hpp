#pragma once

#include <filesystem>
#include <string>
#include <system_error>

namespace coppice::detail::gateways {

/// Whether a path is there, but is something like a pipe, whose text comes only once.
inline bool is_special_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_other(path, ignored);
}

}  // namespace coppice::detail::gateways
