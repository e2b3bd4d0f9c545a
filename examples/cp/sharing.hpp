#pragma once

#include <coppice/communicator.hpp>

#include <cstdint>

namespace cp {

/// Gives every rank the string or vector of rank 0, whatever its length.
template <class Container>
void share_all(coppice::communicator& comm, Container& items) {
  std::uint64_t size = items.size();
  comm.broadcast(size, 0);
  items.resize(size);
  comm.broadcast(items, 0);
}

}  // namespace cp
