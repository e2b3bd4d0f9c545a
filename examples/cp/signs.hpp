// A sign is an entry that readers take to mean that data is there, so it is put in place last.
#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <span>
#include <string_view>
#include <utility>

#include "manifest.hpp"

namespace cp {

/// A sign has at most one block.
enum class sign : std::uint8_t {
  none,
  marker,   // says that its directory is whole, so an old one goes before anything there changes
  pointer,  // a link or the like, whose old version is right until it is replaced
};

/// As far as its name and size tell.
sign sign_of(const entry& wanted);

/// A hard link goes by its own name, and its file's size.
sign sign_of(const manifest& tree, std::size_t index);

/// Tells a pointer of any name by its text.
class pointer_finder {
 public:
  explicit pointer_finder(const manifest& tree);

  /// Whether a file, of which this is a block, holds only a path into a directory beside it.
  bool is_pointer(std::size_t index, std::span<const std::byte> block) const;

 private:
  const manifest& tree_;
  std::set<std::pair<std::size_t, std::string_view>> directories_;  // by parent and name
};

}  // namespace cp
