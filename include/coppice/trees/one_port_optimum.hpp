// Beaumont, Marchal and Robert, Broadcast Trees for Heterogeneous Platforms.
#pragma once

#include <coppice/network/costs.hpp>
#include <coppice/trees/detail/one_port.hpp>

#include <chrono>
#include <cstdint>

namespace coppice::trees {

/// The least time between segments that any number of trees can reach together, if a node makes
/// one send and one receive at a time. No tree's `one_port_period` is less.
inline std::chrono::duration<double, std::nano> one_port_optimum(const costs& among, int root,
                                                                 std::uint64_t segment) {
  const double rate = detail::one_port_broadcast(among, root, segment).solve().rate;
  return std::chrono::duration<double, std::nano>{
      rate < packing::unlimited ? (1 / detail::real(rate)).value() : 0};
}

}  // namespace coppice::trees
