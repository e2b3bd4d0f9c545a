// What `connect` has found out about this rank. It is kept for the jobs that the first grows into.
#pragma once

#include <coppice/connect_options.hpp>
#include <coppice/detail/bootstrap/environment.hpp>
#include <coppice/detail/bootstrap/gateway_joining.hpp>
#include <coppice/detail/bootstrap/job_key.hpp>
#include <coppice/detail/bootstrap/survey.hpp>
#include <coppice/detail/gateway/client.hpp>
#include <coppice/formats/any_network.hpp>

#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace coppice::detail {

/// A joiner has no number that a file could list.
inline std::string place_of_joiner(const network_description& described, const location& where) {
  const place_graph places(described);
  const membership listed(described, places);
  try {
    return places.nodes()[listed.place_of(most_ranks, where)].name;
  } catch (const error&) {
    if (!where.place.empty())
      reject(described, 0,
             {"the process that joins is in the unknown place ", in_quotes(where.place)});
    reject(described, 0,
           {"no place lists the host ", in_quotes(where.host),
            " of the process that joins; name its place in COPPICE_PLACE"});
  }
}

struct rank_setup {
  explicit rank_setup(connect_options options) : given(std::move(options)) {}

  /// Returns once it is attached, under the number `rank`.
  std::unique_ptr<gateways::client> attach(io::context& with, const network_description& described,
                                           int rank, duration timeout) {
    if (name_at_gateways.empty()) {
      fail(errc::invalid_environment,
           {"a job that meets through gateways needs a name: set COPPICE_JOB, or MASTER_ADDR and "
            "MASTER_PORT"});
    }
    key.settle_alone(with);
    gateways::identity who{name_at_gateways, rank, here.me.where, timeout};
    if (rank == bootstrap::no_rank) {
      who.rank = most_ranks;
      who.where.place = place_of_joiner(described, who.where);
    }
    return std::make_unique<gateways::client>(with, described, who);
  }

  /// The network file as it is now, if this rank can read it. It may have gained a host or a site.
  std::optional<imported_network> reread_network() const {
    try {
      if (gateways::can_be_read_again(here.network_file))
        return read_any_network(here.network_file);
    } catch (const error&) {  // NOLINT(bugprone-empty-catch): the job keeps the network that it has
    }
    return std::nullopt;
  }

  connect_options given;
  environment here = read_environment(given);
  survey_wishes wishes = read_survey_wishes(here.network_file == "measure",
                                            here.launch.by != bootstrap::launcher::options);
  std::string network_flaw;
  std::optional<network_description> with_gateways =
      gateways::network_to_join(given, here, network_flaw);
  std::string name_at_gateways = gateways::job_name(given, here);
  bootstrap::job_key key{here.security};
  bootstrap::address listener_address;
  std::shared_ptr<bool> has_blamed_host = std::make_shared<bool>();
};

}  // namespace coppice::detail
