#include "datatype.hpp"

#include <algorithm>
#include <climits>
#include <cstring>

namespace coppice_mpi {
namespace {

// Where there are large counts, the older calls refuse the types that were made with them.
int combiner_of(MPI_Datatype type) {
  int combiner = 0;
#if MPI_VERSION >= 4
  MPI_Count unused = 0;
  check(PMPI_Type_get_envelope_c(type, &unused, &unused, &unused, &unused, &combiner));
#else
  int unused = 0;
  check(PMPI_Type_get_envelope(type, &unused, &unused, &unused, &combiner));
#endif
  return combiner;
}

/// Of a type that is made from one other and at most one number.
MPI_Datatype inner_of(MPI_Datatype type) {
  int count = 0;
  MPI_Aint address = 0;
  MPI_Datatype inner = MPI_DATATYPE_NULL;
#if MPI_VERSION >= 4
  MPI_Count large = 0;
  check(PMPI_Type_get_contents_c(type, 1, 1, 1, 1, &count, &address, &large, &inner));
#else
  check(PMPI_Type_get_contents(type, 1, 1, 1, &count, &address, &inner));
#endif
  return inner;
}

bool is_predefined(int combiner) {
  return combiner == MPI_COMBINER_NAMED || combiner == MPI_COMBINER_F90_REAL ||
         combiner == MPI_COMBINER_F90_COMPLEX || combiner == MPI_COMBINER_F90_INTEGER;
}

/// A type with no gaps may still have its parts out of order, as a transposing one has.
bool is_in_order(MPI_Datatype type) {
  const int combiner = combiner_of(type);
  if (combiner != MPI_COMBINER_CONTIGUOUS && combiner != MPI_COMBINER_DUP)
    return is_predefined(combiner);
  MPI_Datatype inner = inner_of(type);
  if (is_predefined(combiner_of(inner))) return true;
  const bool in_order = datatype(inner).is_dense;
  check(PMPI_Type_free(&inner));
  return in_order;
}

/// MPICH's MPI_Pack takes MPI_BOTTOM for a null pointer, so that is reached from another address.
template <class Move>
int from_any_address(MPI_Aint address, int count, MPI_Datatype type, Move move) {
  if (address != 0) return move(pointer_to(address), count, type);
  std::byte anchor{};
  const MPI_Aint back = -address_of(&anchor);
  MPI_Datatype shifted = MPI_DATATYPE_NULL;
  check(PMPI_Type_create_hindexed(1, &count, &back, type, &shifted));
  check(PMPI_Type_commit(&shifted));
  const int code = move(&anchor, 1, shifted);
  check(PMPI_Type_free(&shifted));
  return code;
}

/// MPI_Pack counts bytes in an int. `move` gets a piece as MPI describes it, and then its offset
/// and size among the packed bytes.
template <class Move>
void in_pieces(const datatype& type, MPI_Aint address, MPI_Count count, Move move) {
  if (type.size > INT_MAX)
    throw std::length_error("one element of a datatype that must be packed has 2 GiB or more");
  const MPI_Count most = INT_MAX / type.size;
  for (MPI_Count first = 0; first < count; first += most) {
    const auto some = static_cast<int>(std::min(most, count - first));
    check(from_any_address(address + first * type.extent, some, type.handle, [&](auto... piece) {
      return move(piece..., first * type.size, static_cast<int>(some * type.size));
    }));
  }
}

}  // namespace

datatype::datatype(MPI_Datatype given) : handle(given) {
  if (given == MPI_DATATYPE_NULL) return;
  MPI_Count lower = 0;
  check(PMPI_Type_size_x(given, &size));
  check(PMPI_Type_get_extent_x(given, &lower, &extent));
  is_dense = size == extent && lower == 0 && is_in_order(given);
}

void datatype::pack(MPI_Aint from, MPI_Count count, std::byte* to) const {
  if (count * size == 0) return;
  if (is_dense) {
    std::memcpy(to, pointer_to(from), count * size);
    return;
  }
  in_pieces(*this, from, count,
            [&](void* base, int some, MPI_Datatype type, MPI_Count at, int bytes) {
              int position = 0;
              return PMPI_Pack(base, some, type, to + at, bytes, &position, private_comm);
            });
}

void datatype::unpack(const std::byte* from, MPI_Count count, MPI_Aint to) const {
  if (count * size == 0) return;
  if (is_dense) {
    std::memcpy(pointer_to(to), from, count * size);
    return;
  }
  in_pieces(*this, to, count,
            [&](void* base, int some, MPI_Datatype type, MPI_Count at, int bytes) {
              int position = 0;
              return PMPI_Unpack(from + at, bytes, &position, base, some, type, private_comm);
            });
}

}  // namespace coppice_mpi
