#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "files.hpp"

namespace cp {

/// Keeps the texts of signs until they are put in place: the first few MiB in memory, and the rest
/// in a file that has no name. Any thread may use it. Its failures are thrown as file_error.
class stash {
 public:
  /// `directory` is asked for only if that file has to be made.
  void put(std::size_t index, std::span<const std::byte> text,
           const std::function<int()>& directory);

  bool has(std::size_t index) const;
  std::optional<std::vector<std::byte>> get(std::size_t index) const;
  void clear();

 private:
  struct extent {
    bool is_on_disk = false;
    std::uint64_t offset = 0;
    std::size_t size = 0;
  };

  mutable std::mutex mutex_;
  std::map<std::size_t, extent> extents_;  // by entry
  std::vector<std::byte> memory_;
  descriptor file_;
  std::uint64_t file_size_ = 0;
};

}  // namespace cp
