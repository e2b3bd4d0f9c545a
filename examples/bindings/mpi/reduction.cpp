#include "reduction.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <initializer_list>
#include <optional>
#include <vector>

namespace coppice_mpi {
namespace {

using coppice::element_type;
using coppice::reduction_kind;

/// The standard's groups of types, by which it says where each operator is defined.
enum family : unsigned {
  c_signed = 1U << 0U,
  c_unsigned = 1U << 1U,
  fortran_integer = 1U << 2U,
  real = 1U << 3U,
  complex = 1U << 4U,
  logical = 1U << 5U,
  byte = 1U << 6U,
  pair = 1U << 7U,
};

unsigned family_of(MPI_Datatype type) {
  const auto among = [&](std::initializer_list<MPI_Datatype> all) {
    return std::ranges::find(all, type) != all.end();
  };
  if (among({MPI_DOUBLE, MPI_FLOAT, MPI_DOUBLE_PRECISION, MPI_REAL, MPI_LONG_DOUBLE})) return real;
  if (among({MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_SHORT, MPI_SIGNED_CHAR, MPI_INT8_T, MPI_INT16_T,
             MPI_INT32_T, MPI_INT64_T}))
    return c_signed;
  if (among({MPI_UNSIGNED, MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_UNSIGNED_SHORT,
             MPI_UNSIGNED_CHAR, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T}))
    return c_unsigned;
  if (among({MPI_INTEGER, MPI_AINT, MPI_OFFSET, MPI_COUNT})) return fortran_integer;
  if (among({MPI_C_COMPLEX, MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_C_LONG_DOUBLE_COMPLEX,
             MPI_CXX_FLOAT_COMPLEX, MPI_CXX_DOUBLE_COMPLEX, MPI_CXX_LONG_DOUBLE_COMPLEX,
             MPI_COMPLEX, MPI_DOUBLE_COMPLEX}))
    return complex;
  if (among({MPI_C_BOOL, MPI_CXX_BOOL, MPI_LOGICAL})) return logical;
  if (among({MPI_FLOAT_INT, MPI_DOUBLE_INT, MPI_LONG_INT, MPI_2INT, MPI_SHORT_INT,
             MPI_LONG_DOUBLE_INT, MPI_2REAL, MPI_2DOUBLE_PRECISION, MPI_2INTEGER}))
    return pair;
#ifdef MPI_REAL8  // an Open MPI that was built without Fortran has no such names
  if (among({MPI_REAL4, MPI_REAL8})) return real;
  if (among({MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8})) return fortran_integer;
  if (among({MPI_COMPLEX8, MPI_COMPLEX16})) return complex;
#endif
  return among({MPI_BYTE}) ? byte : 0U;
}

/// Only MPI knows a Fortran compiler's truth values, a pair's padding, or a long double.
std::optional<element_type> element_of(unsigned kin, MPI_Count size) {
  const auto sized = [&](std::initializer_list<element_type> all) -> std::optional<element_type> {
    for (const element_type each : all) {
      if (static_cast<MPI_Count>(size_of(each)) == size) return each;
    }
    return std::nullopt;
  };
  using enum element_type;
  if (kin == c_signed || kin == fortran_integer) return sized({int8, int16, int32, int64});
  if (kin == c_unsigned || kin == byte) return sized({uint8, uint16, uint32, uint64});
  if (kin == real) return sized({float32, float64});
  if (kin == complex) return sized({complex64, complex128});
  return std::nullopt;
}

struct predefined_operator {
  MPI_Op handle;
  unsigned families;
  std::optional<reduction_kind> kind{};
};

const predefined_operator* find_predefined(MPI_Op op) {
  constexpr unsigned c_integer = c_signed | c_unsigned;
  constexpr unsigned integer = c_integer | fortran_integer;
  static const auto all = std::to_array<predefined_operator>({
      {MPI_SUM, integer | real | complex, reduction_kind::sum},
      {MPI_PROD, integer | real | complex, reduction_kind::product},
      {MPI_MIN, integer | real, reduction_kind::minimum},
      {MPI_MAX, integer | real, reduction_kind::maximum},
      {MPI_LAND, c_integer | logical, reduction_kind::logical_and},
      {MPI_LOR, c_integer | logical, reduction_kind::logical_or},
      {MPI_LXOR, c_integer | logical},
      {MPI_BAND, integer | byte, reduction_kind::bit_and},
      {MPI_BOR, integer | byte, reduction_kind::bit_or},
      {MPI_BXOR, integer | byte, reduction_kind::bit_xor},
      {MPI_MINLOC, pair},
      {MPI_MAXLOC, pair},
      {MPI_REPLACE, 0},
      {MPI_NO_OP, 0},
      {MPI_OP_NULL, 0},
  });
  for (const predefined_operator& each : all) {
    if (each.handle == op) return &each;
  }
  return nullptr;
}

}  // namespace

local_reduction::local_reduction(const datatype& type, MPI_Op op, caretaker& helper)
    : type_(type), op_(op), helper_(&helper) {
  check(PMPI_Type_get_true_extent_x(type.handle, &true_lower_, &true_extent_));
}

// The operands are copied even if they are dense: they may be misaligned, and MPI overwrites one.
void local_reduction::operator()(std::span<const std::byte> left, std::span<const std::byte> right,
                                 std::span<std::byte> out) const {
  constexpr MPI_Count cached = 64 << 10;
  constexpr MPI_Count alignment = 64;
  const MPI_Count count = std::ssize(out) / type_.size;
  const MPI_Count stride = std::abs(type_.extent);
  const MPI_Count piece = std::min(count, 1 + cached / std::max(stride, type_.size));
  // An operator may assign whole structures, with padding that is no part of the type.
  const MPI_Count room = (piece + 1) * stride + true_extent_ + alignment;
  const MPI_Count lowest = true_lower_ - (type_.extent < 0 ? piece * stride : stride);
  std::vector<std::byte> scratch(2 * room);
  const auto origin = [&](MPI_Count half) -> MPI_Aint {
    return (address_of(scratch.data()) + half * room - lowest + alignment - 1) & -alignment;
  };

  const auto held = helper_->keep_out();
  for (MPI_Count first = 0; first < count; first += piece) {
    const auto some = static_cast<int>(std::min(piece, count - first));
    const MPI_Count at = first * type_.size;
    type_.unpack(left.data() + at, some, origin(0));
    type_.unpack(right.data() + at, some, origin(1));
    check(PMPI_Reduce_local(pointer_to(origin(0)), pointer_to(origin(1)), some, type_.handle, op_));
    type_.pack(origin(1), some, out.data() + at);
  }
}

reduction reduction_for(MPI_Datatype type, MPI_Op op, caretaker& helper) {
  const datatype element(type);
  if (element.size == 0) throw left_to_mpi{};
  if (const predefined_operator* known = find_predefined(op)) {
    const unsigned kin = family_of(type);
    if ((known->families & kin) == 0) throw left_to_mpi{};
    const std::optional<element_type> ours = element_of(kin, element.size);
    if (ours && known->kind) return coppice::builtin_operator(*ours, *known->kind);
  }
  int commutes = 0;
  check(PMPI_Op_commutative(op, &commutes));
  return coppice::raw_operator{
      static_cast<std::size_t>(element.size), local_reduction(element, op, helper),
      commutes != 0 ? coppice::operand_order::any : coppice::operand_order::ranks};
}

}  // namespace coppice_mpi
