#include "buffer.hpp"

namespace coppice_mpi {
namespace {

bool overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
  return address_of(a.data()) < address_of(b.data()) + std::ssize(b) &&
         address_of(b.data()) < address_of(a.data()) + std::ssize(a);
}

}  // namespace

buffer::buffer(const void* base, MPI_Count count, MPI_Datatype type) {
  add(base, 0, count, datatype(type));
  lay_out();
}

buffer::buffer(const void* base, int ranks, numbers counts, numbers displacements,
               MPI_Datatype type) {
  const datatype each(type);
  for (int rank = 0; rank < ranks; ++rank)
    add(base, displacements[rank] * each.extent, counts[rank], each);
  lay_out();
}

buffer::buffer(const void* base, int ranks, numbers counts, numbers displacements,
               const MPI_Datatype* types) {
  if (!types) throw left_to_mpi{};
  for (int rank = 0; rank < ranks; ++rank) {
    const datatype own(counts[rank] == 0 ? MPI_DATATYPE_NULL : types[rank]);
    add(base, displacements[rank], counts[rank], own);
  }
  lay_out();
}

std::vector<std::uint64_t> buffer::sizes() const {
  std::vector<std::uint64_t> all;
  all.reserve(blocks_.size());
  for (const block& each : blocks_) all.push_back(each.size());
  return all;
}

std::span<std::byte> buffer::load(std::span<const std::byte> written) {
  if (!copy_ && overlap(bytes_, written)) make_room(bytes_.size());
  if (!copy_) return bytes_;
  std::byte* next = copy_.get();
  for (const block& each : blocks_) {
    each.type.pack(each.address, each.count, next);
    next += each.size();
  }
  return bytes_;
}

void buffer::store() const {
  if (!copy_) return;
  const std::byte* next = copy_.get();
  for (const block& each : blocks_) {
    each.type.unpack(next, each.count, each.address);
    next += each.size();
  }
}

void buffer::add(const void* base, MPI_Aint offset, MPI_Count count, const datatype& type) {
  const block added{address_of(base) + offset, count, type};
  if (count < 0 || (count > 0 && type.handle == MPI_DATATYPE_NULL)) throw left_to_mpi{};
  if (added.size() > 0 && (base == MPI_IN_PLACE || (added.address == 0 && type.is_dense)))
    throw left_to_mpi{};
  blocks_.push_back(added);
}

void buffer::lay_out() {
  MPI_Aint start = 0;
  MPI_Aint size = 0;
  bool is_packed = true;
  for (const block& each : blocks_) {
    if (each.size() == 0) continue;
    if (size == 0) start = each.address;
    is_packed = is_packed && each.type.is_dense && each.address == start + size;
    size += static_cast<MPI_Aint>(each.size());
  }
  if (!is_packed) return make_room(size);
  bytes_ = {pointer_to(start), static_cast<std::size_t>(size)};
}

void buffer::make_room(std::size_t size) {
  copy_ = std::make_unique_for_overwrite<std::byte[]>(size);  // NOLINT(modernize-avoid-c-arrays)
  bytes_ = {copy_.get(), size};
}

}  // namespace coppice_mpi
