#pragma once

#include <string>

namespace coppice::detail {

/// What libfabric or UCX is loaded for.
struct fabric_wishes {
  int size = 1;            // of the job
  std::string device{};    // COPPICE_DEVICE: a name or a subnet
  std::string provider{};  // COPPICE_PROVIDER
  bool rdma_only = false;  // nothing was forced, and TCP is better than an imitation of RDMA
  bool loopback = false;   // the job meets on loopback, so no other IP interface may be used
};

}  // namespace coppice::detail
