// libfabric as a transport. The library is loaded here, and not before.
#pragma once

#include <coppice/detail/fabric/ofi_endpoint.hpp>
#include <coppice/detail/fabric/transport.hpp>

namespace coppice::detail::ofi {

/// Throws an error that names the cause if libfabric cannot serve these wishes.
inline std::unique_ptr<coppice::transport> open_transport(const fabric_wishes& wishes) {
  check_rdma_is_possible(wishes);
#ifdef COPPICE_DETAIL_OFI
  const signal_keeper keeper;
  const functions api;
  const providers offered(api, wishes);
  std::unique_ptr<fabric_transport> opened;
  for (fi_info* const info : offered.choose()) {
    auto rail = std::make_unique<endpoint>();
    rail->open(*info, wishes);
    if (opened) {
      opened->add_rail(std::move(rail));
    } else {
      opened = std::make_unique<fabric_transport>(std::move(rail));
    }
  }
  return opened;
#else
  fail(errc::unsupported, {"this program was built without libfabric"});
#endif
}

}  // namespace coppice::detail::ofi
