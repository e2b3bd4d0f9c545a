// Asking a communicator for its network, and changing it. See docs/reference/discovery.md.
//
// All but `network_of` and `description_of` are collective: every rank makes them, between the same
// two of its other calls.
#pragma once

#include <coppice/communicator.hpp>
#include <coppice/detail/model/restate.hpp>
#include <coppice/detail/probe/live_instruments.hpp>
#include <coppice/detail/survey/measurement.hpp>
#include <coppice/network/description.hpp>
#include <coppice/network/network.hpp>

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace coppice {

/// The network that the communicator's calls are planned for.
inline network network_of(const communicator& comm) { return backend_of(comm).job_network(); }

/// A description that gives `net` again. It lists hosts, so it serves however ranks are placed on
/// them; or ranks, if the hosts' names do not tell them apart.
inline network_description description_of(const network& net) {
  const detail::topology& model = topology_of(net);
  network_description out = detail::restate(model);
  std::map<std::string, int> names;
  for (const detail::topology::host& host : model.hosts()) names.emplace(host.name, 0);
  for (const detail::topology::host& host : model.hosts()) {
    place& home = out.places[host.place - 1];
    if (names.size() == model.hosts().size()) {
      home.hosts.push_back(host.name);
    } else {
      home.ranks.insert(home.ranks.end(), host.ranks.begin(), host.ranks.end());
    }
  }
  return out;
}

namespace detail {

/// Of what plans depend on most. Ranks that differ in the rest find out at their next call.
inline std::uint64_t fingerprint_of(const topology& net) {
  std::uint64_t hash = 0;
  for (int rank = 0; rank < net.size(); ++rank) {
    hash = mix(mix(hash, net.host_of(rank)), net.place_of(rank));
  }
  for (const resource& item : net.resources()) {
    hash = mix(mix(hash, item.capacity.bits_per_second), item.limit.bits_per_second);
  }
  for (const place& home : net.places()) {
    hash = mix(mix(hash, has_gateway(home) ? 1 : 0), only_dials_out(home) ? 1 : 0);
  }
  for (const network_link& link : net.graph().links()) hash = mix(hash, link.latency.count());
  return hash;
}

class reporting_instruments final : public live_instruments {
 public:
  reporting_instruments(communicator& comm, const std::function<void(std::string_view)>& listener)
      : live_instruments(backend_of(comm), comm.rank()), listener_(listener) {}

  void report(std::string_view line) override {
    if (listener_) listener_(line);
  }

 private:
  const std::function<void(std::string_view)>& listener_;
};

}  // namespace detail

/// Later calls are planned for `net`. If the ranks' networks differ, or one is not of this job's
/// size, all throw and the communicator keeps the network that it had.
inline void use_network(communicator& comm, const network& net) {
  detail::numbers hashes(comm.size());
  if (net.size() == comm.size())
    hashes[comm.rank()] = detail::fingerprint_of(topology_of(net)) | 1U;
  detail::sum_over_ranks(backend_of(comm), hashes, {});
  for (int rank = 0; rank < comm.size(); ++rank) {
    if (hashes[rank] != 0 && hashes[rank] == hashes[0]) continue;
    throw error(errc::invalid_argument,
                detail::concat(
                    {"use_network: the network at rank ", rank,
                     hashes[rank] == 0 ? " is not of the job's size" : " differs from rank 0's"}),
                rank);
  }
  backend_of(comm).use_network(net);
}

/// Places the job on `description` as start-up places it on a file, COPPICE_PLACE included.
inline void use_network(communicator& comm, const network_description& description) {
  constexpr std::size_t words_each = 32;
  detail::numbers names(words_each * comm.size());
  if (const char* named = std::getenv("COPPICE_PLACE")) {
    std::string_view(named).copy(reinterpret_cast<char*>(&names[words_each * comm.rank()]),
                                 8 * words_each - 1);
  }
  detail::sum_over_ranks(backend_of(comm), names, {});
  std::vector<location> job = detail::locations_in(topology_of(backend_of(comm).job_network()));
  for (std::size_t rank = 0; rank < job.size(); ++rank) {
    job[rank].place = reinterpret_cast<const char*>(&names[words_each * rank]);
  }
  use_network(comm, network(description, job));
}

/// Whether the communicator steers its long calls and learns rates from them, as with
/// COPPICE_ADAPT. Turning it off keeps what was learnt.
inline void adapt(communicator& comm, bool on = true) { backend_of(comm).steer(on); }

struct measure_options {
  /// No experiment begins after this time. Rank 0's budgets count.
  duration time = detail::default_survey_time;
  /// The most payload that all ranks' experiments send together, besides pings and readings.
  std::uint64_t bytes = detail::default_survey_bytes;
  /// Hears of each result as it comes, in a line for people. It must not use the communicator.
  std::function<void(std::string_view)> progress{};
};

/// Measures the places that the communicator knows, plans for the result from then on, and returns
/// it. What the budgets did not reach is marked `assumed`.
inline network_description measure_network(communicator& comm, const measure_options& how = {}) {
  const network placed = network_of(comm);
  if (detail::restate(topology_of(placed)).routing == routing::direct) {
    detail::fail(errc::unsupported, {"measure_network: some sites cannot reach each other"});
  }
  detail::reporting_instruments tools(comm, how.progress);
  detail::numbers budgets(2);
  if (comm.rank() == 0) budgets = {how.time.count(), static_cast<std::int64_t>(how.bytes)};
  tools.tally(budgets);
  const detail::measurement made(
      placed, tools, std::clamp(duration{budgets[0]}, duration{0}, forever), budgets[1]);
  backend_of(comm).use_network({made.found, made.job});
  return description_of(network_of(comm));
}

}  // namespace coppice
