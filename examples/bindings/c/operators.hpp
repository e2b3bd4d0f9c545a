// Types and operators, by their numbers.
#pragma once

#include "coppice.h"

#include <coppice/builtin_operator.hpp>
#include <coppice/raw_operator.hpp>

#include <cstddef>
#include <span>
#include <variant>

namespace coppice_c {

struct own_operator {
  void operator()(std::span<const std::byte> left, std::span<const std::byte> right,
                  std::span<std::byte> out) const;

  coppice_combine* combine;
  void* context;
  std::size_t element_size;
};

using any_operator = std::variant<coppice::builtin_operator, coppice::raw_operator<own_operator>>;

std::size_t checked_size(coppice_type type);
any_operator operator_for(coppice_type type, coppice_op op);

}  // namespace coppice_c
