#pragma once

#include <cstddef>
#include <initializer_list>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

#include "chunk_plan.hpp"
#include "destination.hpp"
#include "stash.hpp"

namespace cp {

/// Reads a destination's blocks for other ranks, while its writer moves them about. It may thus
/// give wrong bytes, which the rank that asked finds by their hash.
class shelf {
 public:
  /// A file is taken from the first of these that has it. Some may be null. `signs` has those that
  /// the writer holds back.
  shelf(std::initializer_list<const destination*> places, std::shared_ptr<const stash> signs);

  /// A block that the old file has right is not looked for in the partial one.
  bool read(const block_address& at, bool in_old_file, std::span<std::byte> into);

 private:
  struct tree_on_disk {
    explicit tree_on_disk(const destination& other)
        : place(other.outside(), other.name_of(0), other.tree()) {}

    destination place;
    cursor way = place.existing_directories();
  };

  descriptor open(std::size_t index, bool in_old_file);

  std::shared_ptr<const stash> signs_;
  std::mutex mutex_;
  std::list<tree_on_disk> trees_;
  std::optional<std::pair<std::size_t, bool>> opened_;
  descriptor file_;
};

}  // namespace cp
