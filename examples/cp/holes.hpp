// Sparse files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "manifest.hpp"

namespace cp {

/// Sets `sparse` and `holes`. A file system that cannot tell has no holes.
void find_holes(int file, entry& listed);

/// What lies past the file's end counts as zeros. A hole is not read.
bool reads_as_zeros(int file, std::uint64_t offset, std::size_t length);

/// Makes a range read as zeros, with a hole if it can. The file need not grow.
void clear_range(int file, std::uint64_t offset, std::size_t length);

/// Leaves holes for the pages of zeros. The file need not grow by those at the end.
void write_sparsely(int file, std::uint64_t offset, std::span<const std::byte> data);

}  // namespace cp
