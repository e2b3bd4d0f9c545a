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
  bool tested = true;      // with `rdma_only`: the providers that have been tested, or the others
  bool nearest = true;     // the NICs that are nearest, or else one, the same for all of a host
  int local_rank = 0;      // among the ranks of this host
};

}  // namespace coppice::detail
