// Owners, modes and times. At no step may a copy be open to someone to whom its source is closed.
#pragma once

#include <string>

#include "files.hpp"
#include "manifest.hpp"

namespace cp {

/// With no name or target yet.
entry entry_of(const file_status& status);

/// At the source: a mode that gives nobody more than the file's mode and ACL do together.
unsigned mode_within_acl(int file, unsigned mode);

inline timespec time_of(const entry& wanted) { return {wanted.seconds, wanted.nanoseconds}; }

inline bool has_time(const file_status& found, const entry& wanted) {
  return found.st_mtim.tv_sec == wanted.seconds && found.st_mtim.tv_nsec == wanted.nanoseconds;
}

/// Whether there is nothing for `set_attributes` to do, and the file is no stranger's.
bool has_attributes(int file, const entry& wanted);

/// Changes only what differs. Throws if the file stays more widely readable than its source.
void set_attributes(int file, const entry& wanted);

void set_link_attributes(int directory, const std::string& name, const entry& wanted);

/// Closes a directory to those whom its source keeps out, or throws. It opens it to nobody.
void narrow_directory(int directory, const entry& wanted);

/// Lets a directory's owner write in it. Returns whether that changed its mode.
bool unlock_directory(int parent, const std::string& name, const file_status& found);

/// Lets a directory's owner write in it for a while, and then puts back its mode and time.
class quiet_change {
 public:
  /// The descriptor must outlive this.
  explicit quiet_change(int directory);
  quiet_change(const quiet_change&) = delete;
  quiet_change& operator=(const quiet_change&) = delete;
  ~quiet_change();

 private:
  int directory_;
  file_status before_;
  bool unlocked_;
};

}  // namespace cp
