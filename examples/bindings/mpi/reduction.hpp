// MPI's operators, as operators on packed elements.
#pragma once

#include "caretaker.hpp"
#include "datatype.hpp"

#include <coppice/builtin_operator.hpp>
#include <coppice/raw_operator.hpp>

#include <cstddef>
#include <span>
#include <variant>

namespace coppice_mpi {

/// Has MPI combine the elements, laid out as their type says.
class local_reduction {
 public:
  local_reduction(const datatype& type, MPI_Op op, caretaker& helper);

  void operator()(std::span<const std::byte> left, std::span<const std::byte> right,
                  std::span<std::byte> out) const;

 private:
  datatype type_;
  MPI_Op op_;
  caretaker* helper_;
  MPI_Count true_lower_ = 0;
  MPI_Count true_extent_ = 0;
};

using reduction = std::variant<coppice::builtin_operator, coppice::raw_operator<local_reduction>>;

/// It depends only on what MPI requires to be the same at all ranks.
reduction reduction_for(MPI_Datatype type, MPI_Op op, caretaker& helper);

}  // namespace coppice_mpi
