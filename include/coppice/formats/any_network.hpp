// Reads a network in whichever format it comes. docs/importing.md has the formats.
#pragma once

#include <coppice/formats/network_file.hpp>
#include <coppice/network/description.hpp>

#include <string>
#include <utility>
#include <vector>

namespace coppice {

struct imported_network {
  network_description description{};
  std::string text{};  ///< As a network file. If it was one, its own text, so that lines match.
  std::vector<std::string> assumptions{};  ///< What the file did not say, a sentence each.
};

/// A mistake throws `errc::invalid_network`, with the file, the line and the cause.
inline imported_network read_any_network(const std::string& path) {
  std::string text = detail::read_text_file(path);
  network_description description = parse_network(text, path);
  return {std::move(description), std::move(text)};
}

}  // namespace coppice
