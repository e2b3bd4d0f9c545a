#include "attributes.hpp"

#include <endian.h>
#include <fcntl.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <vector>

namespace cp {
namespace {

constexpr const char* acl_name = "system.posix_acl_access";
constexpr unsigned group_and_others = S_IRWXG | S_IRWXO;

std::size_t acl_size(int file) {
  const ssize_t size = ::fgetxattr(file, acl_name, nullptr, 0);
  if (size < 0 && errno != ENODATA && errno != ENOTSUP) cannot("read its ACL");
  return size < 0 ? 0 : size;
}

/// What the group and the others may both do, as the others' bits.
unsigned open_to_all(unsigned mode) { return mode & (mode >> 3U) & S_IRWXO; }

/// Under another group, the members of the source's count among the others.
unsigned without_group(unsigned mode) {
  return (mode & ~(S_ISGID | group_and_others)) | open_to_all(mode);
}

unsigned mode_for(const file_status& found, const entry& wanted) {
  const unsigned mode = found.st_gid == wanted.group ? wanted.mode : without_group(wanted.mode);
  return found.st_uid == wanted.owner ? mode : mode & ~unsigned{S_ISUID};
}

bool is_to_change_owner(const file_status& found, const entry& wanted) {
  return wanted.owner != no_id && found.st_uid != wanted.owner && ::geteuid() == 0;
}

bool is_to_change_group(const file_status& found, const entry& wanted) {
  return wanted.group != no_id && found.st_gid != wanted.group &&
         (::geteuid() == 0 || ::getegid() == wanted.group || ::group_member(wanted.group) != 0);
}

bool is_strangers(const file_status& found, const entry& wanted) {
  return found.st_uid != wanted.owner && found.st_uid != ::geteuid() && found.st_uid != 0;
}

void set_mode(int file, file_status& found, unsigned mode) {
  if ((found.st_mode & ALLPERMS) == mode) return;
  checked(::fchmod(file, mode), "set its mode");
  found = status_of(file);
}

/// Returns the status that results. The owner comes last, since a file given away is out of reach.
file_status set_access(int file, file_status found, const entry& wanted) {
  const bool has_acl = acl_size(file) > 0;  // as inherited from a directory's default
  const bool regroup = is_to_change_group(found, wanted);
  if (has_acl || regroup) set_mode(file, found, found.st_mode & without_group(wanted.mode));
  if (has_acl) checked(::fremovexattr(file, acl_name), "remove its ACL");
  if (regroup && ::fchown(file, no_id, wanted.group) == 0) found = status_of(file);
  set_mode(file, found, mode_for(found, wanted));
  if (is_to_change_owner(found, wanted) && ::fchown(file, wanted.owner, no_id) == 0) {
    found = status_of(file);
    set_mode(file, found, mode_for(found, wanted));
  }
  return found;
}

/// Some file systems ignore modes, and another user's directory cannot be changed.
void check_not_exposed(const file_status& found, bool has_acl, const entry& wanted) {
  const unsigned reading = S_ISDIR(found.st_mode) ? S_IROTH | S_IXOTH : S_IROTH;
  const bool same_group = found.st_gid == wanted.group;
  const unsigned for_group = same_group && !has_acl ? wanted.mode >> 3U : open_to_all(wanted.mode);
  const unsigned for_others = same_group ? wanted.mode : open_to_all(wanted.mode);
  const unsigned excess = (found.st_mode >> 3U & ~for_group) | (found.st_mode & ~for_others) |
                          (is_strangers(found, wanted) ? ~for_group : 0);
  if ((excess & reading) != 0) {
    throw file_error("refused: it cannot be closed to users who may not read the source");
  }
}

}  // namespace

entry entry_of(const file_status& status) {
  entry result{.seconds = status.st_mtim.tv_sec,
               .nanoseconds = static_cast<std::uint32_t>(status.st_mtim.tv_nsec),
               .owner = status.st_uid,
               .group = status.st_gid,
               .mode = static_cast<std::uint16_t>(status.st_mode & ALLPERMS)};
  if (S_ISREG(status.st_mode)) result.size = status.st_size;
  if (S_ISDIR(status.st_mode)) result.kind = entry_kind::directory;
  if (S_ISLNK(status.st_mode)) result.kind = entry_kind::link;
  return result;
}

unsigned mode_within_acl(int file, unsigned mode) {
  std::vector<char> acl(acl_size(file));
  if (acl.empty()) return mode;
  if (::fgetxattr(file, acl_name, acl.data(), acl.size()) != std::ssize(acl)) {
    throw file_error("changed during the copy");
  }
  // With an ACL, the group's bits are only a mask. A named entry may also give less than the rest.
  const unsigned mask = mode >> 3U & S_IRWXO;
  unsigned for_group = mask;
  unsigned for_others = mode & S_IRWXO;
  posix_acl_xattr_entry item{};
  for (std::size_t at = sizeof(posix_acl_xattr_header); at + sizeof item <= acl.size();
       at += sizeof item) {
    std::memcpy(&item, &acl[at], sizeof item);
    const unsigned tag = le16toh(item.e_tag);
    const unsigned allowed = le16toh(item.e_perm) & mask;
    if (tag == ACL_GROUP_OBJ || tag == ACL_USER) for_group &= allowed;
    if (tag == ACL_GROUP || tag == ACL_USER) for_others &= allowed;
  }
  return (mode & ~group_and_others) | for_group << 3U | for_others;
}

bool has_attributes(int file, const entry& wanted) {
  const file_status found = status_of(file);
  return has_time(found, wanted) && (found.st_mode & ALLPERMS) == mode_for(found, wanted) &&
         !is_to_change_owner(found, wanted) && !is_to_change_group(found, wanted) &&
         !is_strangers(found, wanted) && acl_size(file) == 0;
}

void set_attributes(int file, const entry& wanted) {
  const file_status found = status_of(file);
  const std::array times{timespec{0, UTIME_OMIT}, time_of(wanted)};
  if (!has_time(found, wanted)) checked(::futimens(file, times.data()), "set its time");
  check_not_exposed(set_access(file, found, wanted), false, wanted);
}

void set_link_attributes(int directory, const std::string& name, const entry& wanted) {
  const std::optional<file_status> found = status_at(directory, name);
  if (!found) cannot("examine it");
  const std::array times{timespec{0, UTIME_OMIT}, time_of(wanted)};
  if (!has_time(*found, wanted)) {
    checked(::utimensat(directory, name.c_str(), times.data(), AT_SYMLINK_NOFOLLOW),
            "set its time");
  }
  const std::uint32_t owner = is_to_change_owner(*found, wanted) ? wanted.owner : no_id;
  const std::uint32_t group = is_to_change_group(*found, wanted) ? wanted.group : no_id;
  if (owner == no_id && group == no_id) return;
  // A link's owner gives no access, so a refusal does no harm.
  [[maybe_unused]] const int result =
      ::fchownat(directory, name.c_str(), owner, group, AT_SYMLINK_NOFOLLOW);
}

void narrow_directory(int directory, const entry& wanted) {
  const file_status found = status_of(directory);
  const bool ours = found.st_uid == ::geteuid();
  if (ours && (found.st_mode & group_and_others) == 0) return;
  const entry meanwhile{
      .owner = ours ? found.st_uid : wanted.owner,
      .group = wanted.group,
      .mode = static_cast<std::uint16_t>((wanted.mode & found.st_mode) | S_IRWXU)};
  try {
    check_not_exposed(set_access(directory, found, meanwhile), false, wanted);
  } catch (const file_error&) {
    check_not_exposed(status_of(directory), acl_size(directory) > 0, wanted);
  }
}

bool unlock_directory(int parent, const std::string& name, const file_status& found) {
  // If this is not allowed, the directory may still be open to this user's group.
  return (found.st_mode & S_IRWXU) != S_IRWXU &&
         ::fchmodat(parent, name.c_str(), (found.st_mode & ALLPERMS) | S_IRWXU,
                    AT_SYMLINK_NOFOLLOW) == 0;
}

quiet_change::quiet_change(int directory)
    : directory_(directory),
      before_(status_of(directory)),
      unlocked_(unlock_directory(directory, ".", before_)) {}

quiet_change::~quiet_change() {
  const std::array times{timespec{0, UTIME_OMIT}, before_.st_mtim};
  ::utimensat(directory_, ".", times.data(), 0);
  if (unlocked_) ::fchmodat(directory_, ".", before_.st_mode & ALLPERMS, 0);
}

}  // namespace cp
