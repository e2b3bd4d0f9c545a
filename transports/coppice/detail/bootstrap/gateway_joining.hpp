// Whether and how a rank that is starting uses gateways.
#pragma once

#include <coppice/connect_options.hpp>
#include <coppice/detail/bootstrap/environment.hpp>
#include <coppice/detail/gateway/site_map.hpp>
#include <coppice/detail/gateway/special_file.hpp>
#include <coppice/formats/any_network.hpp>

#include <cstdio>
#include <optional>
#include <string>

namespace coppice::detail::gateways {

/// A pipe can be read only once, and that is left to rank 0.
inline bool can_be_read_again(const std::string& network_file) {
  return !network_file.empty() && network_file != "measure" && !is_special_file(network_file);
}

/// This rank's own network, if the job is to use its gateways. Without gateways only rank 0 needs
/// the file, so what is wrong with it is merely noted in `flaw`.
inline std::optional<network_description> network_to_join(const connect_options& given,
                                                          const environment& here,
                                                          std::string& flaw) {
  if (!variable("COPPICE_GATEWAYS").flag(true)) return {};
  std::optional<network_description> found = given.network;
  try {
    if (!found && can_be_read_again(here.network_file))
      found = read_any_network(here.network_file).description;
  } catch (const error& why) {
    flaw = why.what();
  }
  if (!found || !are_used(*found)) return {};
  if (!here.security.off) return found;
  if (here.me.size == 1) return {};
  const char* const warning =
      "the network's gateways are not used, since they need a key and COPPICE_KEY is none";
  if (given.log) given.log(log_level::warning, warning);
  if (!given.log && here.me.rank == 0) std::fprintf(stderr, "coppice: %s\n", warning);
  return {};
}

/// Where the ranks would otherwise meet serves as a name, and is never dialled. Empty if none.
inline std::string job_name(const connect_options& given, const environment& here) {
  const variable address = variable::overridable("MASTER_ADDR");
  const variable port = variable::overridable("MASTER_PORT");
  if (!here.me.job_name.empty()) return here.me.job_name;
  if (!given.address.empty()) return given.address;
  return address && port ? concat({address.text(), ":", port.text()}) : "";
}

}  // namespace coppice::detail::gateways
