#include "operators.hpp"

#include "boundary.hpp"

#include <bit>
#include <climits>
#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

namespace coppice_c {
namespace {

constexpr coppice::element_type element_of(coppice_type type) {
  return static_cast<coppice::element_type>(type - COPPICE_BOOL);
}

constexpr coppice::reduction_kind kind_of(coppice_op op) {
  return static_cast<coppice::reduction_kind>(op - COPPICE_SUM);
}

static_assert(element_of(COPPICE_COMPLEX128) == coppice::element_type::complex128 &&
              kind_of(COPPICE_LOGICAL_OR) == coppice::reduction_kind::logical_or);

/// Numbers are never used again, so that of a freed operator is an error.
struct operator_table {
  std::mutex mutex;
  std::map<coppice_op, coppice::raw_operator<own_operator>> made;
  coppice_op next = 1000;
};

operator_table& own_operators() {
  static operator_table table;
  return table;
}

}  // namespace

// Operands may lie anywhere in the library's buffers, and C reads them through typed pointers.
void own_operator::operator()(std::span<const std::byte> left, std::span<const std::byte> right,
                              std::span<std::byte> out) const {
  const auto bits = [](const void* address) { return reinterpret_cast<std::uintptr_t>(address); };
  const std::size_t alignment = std::size_t{1}
                                << std::countr_zero(element_size | alignof(std::max_align_t));
  const std::size_t count = out.size() / element_size;
  if ((bits(left.data()) | bits(right.data()) | bits(out.data())) % alignment == 0)
    return combine(left.data(), right.data(), out.data(), count, context);
  const std::vector<std::byte> first(left.begin(), left.end());
  std::vector<std::byte> second(right.begin(), right.end());
  combine(first.data(), second.data(), second.data(), count, context);
  std::ranges::copy(second, out.begin());
}

std::size_t checked_size(coppice_type type) {
  const std::size_t size = coppice_type_size(type);
  if (size == 0) reject(std::to_string(type) + " is no coppice_type");
  return size;
}

any_operator operator_for(coppice_type type, coppice_op op) {
  const std::size_t size = checked_size(type);
  if (op >= COPPICE_SUM && op <= COPPICE_LOGICAL_OR) {
    if (type < 0) reject("only an operator of the program's own can reduce records");
    return coppice::builtin_operator(element_of(type), kind_of(op));
  }
  operator_table& table = own_operators();
  const std::scoped_lock held(table.mutex);
  const auto found = table.made.find(op);
  if (found == table.made.end()) reject(std::to_string(op) + " is no coppice_op, or was freed");
  coppice::raw_operator<own_operator> sized = found->second;
  sized.element_size = sized.combine.element_size = size;
  return sized;
}

}  // namespace coppice_c

using namespace coppice_c;

size_t coppice_type_size(coppice_type type) {
  if (type < 0) return -static_cast<std::int64_t>(type);
  return type >= COPPICE_BOOL && type <= COPPICE_COMPLEX128 ? size_of(element_of(type)) : 0;
}

int coppice_op_create(coppice_combine* combine, void* context, int commutative, coppice_op* op) {
  return guarded([&] {
    coppice_op& number = required(op, "the place for the operator");
    const auto order =
        commutative != 0 ? coppice::operand_order::any : coppice::operand_order::ranks;
    const own_operator own{&required(combine, "the function"), context, 0};
    operator_table& table = own_operators();
    const std::scoped_lock held(table.mutex);
    if (table.next == INT_MAX) throw std::bad_alloc();
    table.made.emplace(table.next, coppice::raw_operator{0, own, order});
    number = table.next++;
  });
}

int coppice_op_free(coppice_op op) {
  return guarded([&] {
    operator_table& table = own_operators();
    const std::scoped_lock held(table.mutex);
    if (table.made.erase(op) == 0)
      reject(std::to_string(op) + " is no operator of the program's own, or was freed");
  });
}
