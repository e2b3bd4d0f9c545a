// Data travels packed, so ranks whose types have one signature agree whatever their layouts are.
#pragma once

#include "host.hpp"

#include <cstddef>
#include <cstdint>

namespace coppice_mpi {

/// Addresses are numbers, since those of MPI_BOTTOM start from none.
inline MPI_Aint address_of(const void* pointer) { return reinterpret_cast<MPI_Aint>(pointer); }

inline std::byte* pointer_to(MPI_Aint address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

struct datatype {
  /// MPI_DATATYPE_NULL counts as an empty type.
  explicit datatype(MPI_Datatype given);

  void pack(MPI_Aint from, MPI_Count count, std::byte* to) const;
  void unpack(const std::byte* from, MPI_Count count, MPI_Aint to) const;

  MPI_Datatype handle;
  MPI_Count size = 0;
  MPI_Count extent = 0;
  bool is_dense = true;  ///< Its elements lie in memory as they would if they were packed.
};

}  // namespace coppice_mpi
