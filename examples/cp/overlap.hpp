// Keeps a copy from writing into its own source, however the two are mounted.
//
// A directory is apart from the source if both lie directly on local disks and no directory of the
// source has its inode number. It is left untouched if it seems to be one of them. In every other
// case the rank puts a claim in it, and rank 0 looks for that in the source.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "destination.hpp"
#include "questions.hpp"
#include "source.hpp"
#include "surplus.hpp"

namespace cp {

/// Rank 0's part. The ranks with these numbers have made their claims. Returns what to tell them.
std::string search_source(source& from, std::uint64_t token,
                          const std::vector<std::int64_t>& askers);

/// A tree that is to be written, and what of it may be deleted or moved, if anything.
struct suspect {
  destination* place = nullptr;
  surplus* extra = nullptr;
};

/// What may be done to a suspect's directories.
enum class leeway : std::uint8_t {
  read,   // so one that only a claim could tell of counts as apart
  claim,  // and leave them as they were
  write,  // so those that are apart are made writable at once
};

/// Every other rank's part. It marks what of the suspects must not be touched.
void find_overlap(chair_line& chair, std::span<const identity> parts,
                  std::span<const suspect> suspects, leeway may, std::uint64_t token, int number);

}  // namespace cp
