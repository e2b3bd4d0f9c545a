// The network that a job had found, measured or been given, as it passes to the job that has grown.
#pragma once

#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/model/restate.hpp>
#include <coppice/formats/network_file.hpp>
#include <coppice/formats/network_writer.hpp>

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

/// Empty if no file can hold it.
inline std::string as_known_network(const network& net) try {
  const topology& model = topology_of(net);
  network_description out = restate(model);
  for (int rank = 0; rank < net.size(); ++rank)
    out.places[model.place_of(rank) - 1].ranks.push_back(rank);
  return write_network(out);
} catch (const error&) {
  return {};
}

inline network_description described_as_known(const std::string& known) {
  return parse_network(known, "the network that the job had");
}

/// Discovery finds no sites once any rank names its place, so the hosts of members then name those
/// that it has found before. Returns whether it has done so.
inline bool name_known_places(std::vector<location>& job, const std::string& known) {
  const auto is_named = [](const location& where) { return !where.place.empty(); };
  if (known.empty() || std::ranges::none_of(job, is_named)) return false;
  const network before(described_as_known(known));
  std::map<std::pair<std::string, std::string>, std::string> by_host;
  for (int rank = 0; rank < std::ssize(job); ++rank) {
    if (is_named(job[rank])) continue;
    std::string& place = by_host[{job[rank].host, job[rank].machine}];
    if (rank < before.size()) place = before.place_of(rank);
    job[rank].place = place;
  }
  return true;
}

/// Each joiner takes the known place of a member that shares its host, or else its present place.
/// If one has no such member, nothing changes and this returns false, alike at all ranks.
inline bool use_known_network(backend& grown, const std::string& known) try {
  if (known.empty()) return false;
  const network_description described = described_as_known(known);
  const network before(described);
  const network present = grown.job_network();
  const topology& model = topology_of(present);
  std::vector<location> job = locations_in(model);
  std::map<int, std::string> by_host;
  std::map<int, std::string> by_place;
  for (int rank = 0; rank < present.size(); ++rank) {
    if (rank < before.size()) {
      job[rank].place = before.place_of(rank);
      by_host.emplace(model.host_of(rank), job[rank].place);
      by_place.emplace(model.place_of(rank), job[rank].place);
    } else if (by_host.contains(model.host_of(rank))) {
      job[rank].place = by_host[model.host_of(rank)];
    } else if (by_place.contains(model.place_of(rank))) {
      job[rank].place = by_place[model.place_of(rank)];
    } else {
      return false;
    }
  }
  grown.use_network({described, job});
  return true;
} catch (const error& why) {
  // It may divide a site whose hosts now talk in the clear.
  if (why.code() != errc::unsupported && why.code() != errc::invalid_network) throw;
  return false;
}

}  // namespace coppice::detail
