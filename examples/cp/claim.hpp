// A claim is a short-lived file that shows who else sees a directory. That needs no knowledge of
// mounts, and no locks, which many shared file systems lack. Its name is new for each attempt, so
// no cache can know it to be absent.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "files.hpp"

namespace cp {

struct claimant {
  std::int64_t rank = -1;
  std::uint64_t index = 0;  // tells one rank's claims apart

  auto operator<=>(const claimant&) const = default;
};

/// Does nothing if another has come first.
inline void make_claim(int directory, const std::string& name, const claimant& who) {
  const descriptor file = try_open(directory, name, O_WRONLY | O_CREAT | O_EXCL);
  if (!file && errno == EEXIST) return;
  if (!file) cannot("write there");
  ::fchmod(file.get(), S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH);  // ranks may be different users
  write_at(file.get(), 0, std::as_bytes(std::span(&who, 1)));
}

/// Who came first, or empty if there is no claim. Only once all ranks have made theirs.
inline std::optional<claimant> read_claim(int directory, const std::string& name) {
  const descriptor file = try_open(directory, name, O_RDONLY);
  if (!file && errno == ENOENT) return std::nullopt;
  claimant who;
  if (!file || read_at(file.get(), 0, std::as_writable_bytes(std::span(&who, 1))) < sizeof who) {
    throw file_error("is shared with a rank that cannot write there");
  }
  return who;
}

/// Picks one writer among ranks that share a destination: the first to claim it.
class writer_claim {
 public:
  /// The directory must outlive this.
  writer_claim(int directory, std::string name) : directory_(directory), name_(std::move(name)) {}
  writer_claim(const writer_claim&) = delete;
  writer_claim& operator=(const writer_claim&) = delete;

  /// Only once all ranks have asked for the winner, or the attempt has failed.
  ~writer_claim() { ::unlinkat(directory_, name_.c_str(), 0); }

  void make(int rank) const { make_claim(directory_, name_, {.rank = rank}); }

  /// Empty if the claim is gone.
  std::optional<int> winner() const {
    const std::optional<claimant> first = read_claim(directory_, name_);
    return first ? std::optional(static_cast<int>(first->rank)) : std::nullopt;
  }

 private:
  int directory_;
  std::string name_;
};

}  // namespace cp
