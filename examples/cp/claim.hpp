#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <string>

#include "files.hpp"
#include "own_files.hpp"

namespace cp {

/// Picks one writer among ranks that share a destination: the first to create a file there. That
/// needs no knowledge of mounts, and no locks, which many shared file systems lack.
class claim {
 public:
  /// `token` is the same at all ranks, and new for each attempt. The directory must outlive this.
  claim(int directory, const std::string& top_name, std::uint64_t token, int rank)
      : directory_(directory), name_(claim_name(top_name, token)) {
    const descriptor file = try_open(directory, name_, O_WRONLY | O_CREAT | O_EXCL);
    if (!file && errno == EEXIST) return;
    if (!file) cannot("write there");
    try {
      write_at(file.get(), 0, std::as_bytes(std::span(&rank, 1)));
    } catch (const file_error&) {
      remove();
      throw;
    }
  }

  claim(const claim&) = delete;
  claim& operator=(const claim&) = delete;

  /// Only once all ranks have asked for the winner, or the attempt has failed.
  ~claim() { remove(); }

  /// Only once all ranks have made their claims.
  int winner() const {
    int rank = 0;
    const descriptor file = try_open(directory_, name_, O_RDONLY);
    if (!file ||
        read_at(file.get(), 0, std::as_writable_bytes(std::span(&rank, 1))) < sizeof rank) {
      throw file_error("is shared with a rank that cannot write there");
    }
    return rank;
  }

 private:
  void remove() const { ::unlinkat(directory_, name_.c_str(), 0); }

  int directory_;
  std::string name_;
};

}  // namespace cp
