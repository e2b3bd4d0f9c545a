#pragma once

#include <cstddef>
#include <string>

#include "files.hpp"
#include "identity.hpp"
#include "manifest.hpp"

namespace cp {

/// Where a rank's copy goes. This is the one place where a path is resolved.
class destination {
 public:
  /// Changes nothing. Throws file_error if the copy cannot go there.
  destination(const std::string& path, const manifest& tree, const identity& source);

  const manifest& tree() const { return tree_; }
  const identity& source() const { return source_; }
  bool is_source() const { return is_source_; }

  /// The directory that holds the top.
  int outside() const { return outside_.get(); }
  const std::string& name_of(std::size_t index) const {
    return index == 0 ? top_name_ : tree_[index].name;
  }

 private:
  void split(std::string path);
  void check_not_in_source() const;

  const manifest& tree_;
  identity source_;
  bool is_source_ = false;
  descriptor outside_;
  std::string top_name_;
};

/// Files and links replace each other. Nothing else is ever replaced by another kind of thing.
bool may_replace(const entry& wanted, const file_status& found);
void check_may_replace(const entry& wanted, const file_status& found);

inline timespec time_of(const entry& wanted) { return {wanted.seconds, wanted.nanoseconds}; }

inline bool has_time(const file_status& found, const entry& wanted) {
  return found.st_mtim.tv_sec == wanted.seconds && found.st_mtim.tv_nsec == wanted.nanoseconds;
}

bool has_mode_and_time(const file_status& found, unsigned mode, const entry& wanted);

/// Changes only what differs.
void set_mode_and_time(int file, const file_status& found, unsigned mode, const entry& wanted);

}  // namespace cp
