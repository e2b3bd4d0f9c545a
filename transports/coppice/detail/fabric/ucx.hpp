// UCX as a transport. The library is loaded here, and not before.
#pragma once

#include <coppice/detail/fabric/transport.hpp>
#include <coppice/detail/fabric/ucx_worker.hpp>

namespace coppice::detail::ucx {

/// Throws an error that names the cause if UCX cannot serve these wishes.
inline std::unique_ptr<coppice::transport> open_transport(const fabric_wishes& wishes) {
  check_rdma_is_possible(wishes);
#ifdef COPPICE_DETAIL_UCX
  const signal_keeper keeper;
  auto opened = std::make_unique<worker>();
  opened->open(wishes);
  return std::make_unique<fabric_transport>(std::move(opened));
#else
  fail(errc::unsupported, {"this program was built without UCX"});
#endif
}

}  // namespace coppice::detail::ucx
