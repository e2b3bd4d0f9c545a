#include "identity.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>

#include "files.hpp"

namespace cp {
namespace {

std::array<char, 40> boot_id() {
  std::array<char, 40> id{};
  if (const descriptor file = try_open(AT_FDCWD, "/proc/sys/kernel/random/boot_id", O_RDONLY)) {
    read_at(file.get(), 0, std::as_writable_bytes(std::span(id)));
  }
  return id;
}

bool is_on_local_disk(int file) {
  constexpr std::uint32_t zfs = 0x2fc12fc1;
  constexpr std::array<std::uint32_t, 7> local{EXT4_SUPER_MAGIC,
                                               XFS_SUPER_MAGIC,
                                               BTRFS_SUPER_MAGIC,
                                               F2FS_SUPER_MAGIC,
                                               TMPFS_MAGIC,
                                               SQUASHFS_MAGIC,
                                               zfs};
  struct statfs system{};
  return ::fstatfs(file, &system) == 0 &&
         std::ranges::count(local, static_cast<std::uint32_t>(system.f_type)) > 0;
}

std::uint64_t birth_of(int file) {
  struct statx status{};
  const bool is_known = ::statx(file, "", AT_EMPTY_PATH, STATX_BTIME, &status) == 0 &&
                        (status.stx_mask & STATX_BTIME) != 0;
  return is_known ? nanoseconds_of({status.stx_btime.tv_sec, status.stx_btime.tv_nsec}) : 0;
}

}  // namespace

identity identity::of(int file) {
  static const std::array<char, 40> this_kernel = boot_id();
  const file_status status = status_of(file);
  return {this_kernel,
          status.st_dev,
          status.st_ino,
          birth_of(file),
          nanoseconds_of(status.st_ctim),
          is_on_local_disk(file) ? 0U : 1U};
}

std::vector<identity> lineage_of(int directory) {
  std::vector<identity> all;
  for (const descriptor& each : directories_up_from(directory))
    all.push_back(identity::of(each.get()));
  return all;
}

}  // namespace cp
