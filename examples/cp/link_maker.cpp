#include "link_maker.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "attributes.hpp"
#include "destination.hpp"
#include "own_files.hpp"

namespace cp {
namespace {

/// Renames a new link from its partial name, after a last step. If either fails, it is removed.
void put_link(int directory, const std::string& partial, const std::string& name,
              const std::function<void()>& last_step) {
  try {
    last_step();
    checked(::renameat(directory, partial.c_str(), directory, name.c_str()), "put it in place");
  } catch (const file_error&) {
    ::unlinkat(directory, partial.c_str(), 0);
    throw;
  }
}

}  // namespace

bool has_link(int directory, const std::string& name, const entry& wanted) {
  const std::optional<file_status> found = status_at(directory, name);
  return found && S_ISLNK(found->st_mode) && link_target(directory, name) == wanted.target;
}

void make_link(int directory, const std::string& name, const entry& wanted) {
  if (const std::optional<file_status> found = status_at(directory, name)) {
    check_may_replace(wanted, *found);
    if (has_time(*found, wanted) && has_link(directory, name, wanted)) {
      if (found->st_nlink == 1) set_link_attributes(directory, name, wanted);
      return;
    }
  }
  const std::string partial = partial_name(name);
  ::unlinkat(directory, partial.c_str(), 0);
  checked(::symlinkat(wanted.target.c_str(), directory, partial.c_str()), "create it");
  put_link(directory, partial, name, [&] { set_link_attributes(directory, partial, wanted); });
}

bool make_hard_link(const placed_file& original, int directory, const entry& wanted,
                    const std::function<void()>& before_change) {
  const std::optional<file_status> file = status_at(original.directory, original.name);
  if (!file || stamp::of(*file) != original.then) changed_here();
  if (const std::optional<file_status> found = status_at(directory, wanted.name)) {
    check_may_replace(wanted, *found);
    if (found->st_dev == file->st_dev && found->st_ino == file->st_ino) return true;
  }
  const std::string partial = partial_name(wanted.name);
  remove_unless_locked(directory, partial);
  if (::linkat(original.directory, original.name.c_str(), directory, partial.c_str(), 0) < 0) {
    if (errno == EEXIST) written_by_another();
    return false;
  }
  put_link(directory, partial, wanted.name, before_change);
  return true;
}

}  // namespace cp
