// One buffer of an MPI call, as the bytes of its blocks end to end.
#pragma once

#include "datatype.hpp"

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace coppice_mpi {

/// Counts or displacements, one for each rank, of whichever width the call has.
class numbers {
 public:
  template <std::integral Number>
  numbers(const Number* values)
      : values_(values), read_([](const void* all, int at) -> MPI_Count {
          return static_cast<const Number*>(all)[at];
        }) {}

  MPI_Count operator[](int rank) const {
    if (!values_) throw left_to_mpi{};
    return read_(values_, rank);
  }

 private:
  const void* values_;
  MPI_Count (*read_)(const void*, int);
};

/// The bytes are the program's own if they lie so already, and otherwise a packed copy.
class buffer {
 public:
  /// One that does not count at this rank.
  buffer() = default;

  buffer(const void* base, MPI_Count count, MPI_Datatype type);

  /// A block for each rank. Displacements are in extents of the type.
  buffer(const void* base, int ranks, numbers counts, numbers displacements, MPI_Datatype type);

  /// Each block has its own type. Displacements are in bytes.
  buffer(const void* base, int ranks, numbers counts, numbers displacements,
         const MPI_Datatype* types);

  std::span<std::byte> bytes() const { return bytes_; }

  /// Of each block, in bytes.
  std::vector<std::uint64_t> sizes() const;

  /// Returns the bytes with the program's data in them, and clear of those that the call writes.
  std::span<std::byte> load(std::span<const std::byte> written = {});

  /// Gives the bytes to the program.
  void store() const;

 private:
  struct block {
    MPI_Aint address;
    MPI_Count count;
    datatype type;

    std::size_t size() const { return count * type.size; }
  };

  void add(const void* base, MPI_Aint offset, MPI_Count count, const datatype& type);
  void lay_out();
  void make_room(std::size_t size);

  std::vector<block> blocks_;
  std::unique_ptr<std::byte[]> copy_;  // NOLINT(modernize-avoid-c-arrays): a vector would clear it
  std::span<std::byte> bytes_;
};

}  // namespace coppice_mpi
