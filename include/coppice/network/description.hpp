// A network as a file states it: places and links, before any job is placed on it.
#pragma once

#include <coppice/network/plogp.hpp>
#include <coppice/units.hpp>

#include <optional>
#include <string>
#include <vector>

namespace coppice {

/// Measured costs by message size. Where a table is empty, the plain latency and rate apply.
struct cost_tables {
  cost_table send{};
  cost_table receive{};
  cost_table gap{};

  bool empty() const { return send.empty() && receive.empty() && gap.empty(); }
  friend bool operator==(const cost_tables&, const cost_tables&) = default;
};

struct place {
  std::string name{};  ///< "vu/rack1" lies inside "vu", which need not be listed.
  std::vector<int> ranks{};
  std::vector<std::string> hosts{};
  std::optional<duration> latency{};  ///< Between two member hosts, one way. Inherited.
  std::optional<rate> port{};         ///< Each member host's own, each way. Inherited.
  std::optional<duration> startup{};  ///< How long a member is busy starting a send. Inherited.
  rate uplink{};                      ///< Shared by all that leaves.
  rate downlink{};                    ///< Shared by all that enters.
  cost_tables tables{};               ///< Between two member hosts.
  std::string gateway{};  ///< The "host:port" at which other sites dial this site's gateway.
  /// How many ranks each host takes when no job is running: one count for all, or one for each.
  std::vector<int> slots{};
  bool assumed = false;  ///< The uplink and downlink are guesses, so nothing is paced to them.
  int line = 0;          ///< Where the file has it, for messages.
  /// What the site's ranks dial, if not `gateway`. With this alone, the site can only dial out.
  std::string gateway_inside{};
  std::string gateway_listen{};  ///< Where it listens, if not on every interface at that port.
  std::optional<rate> gateway_port{};  ///< Shared by all that it forwards, if not `port`.
  rate uplink_limit{};                 ///< The most that the job may send out of the place.
};

/// Serves both directions, each with the full bandwidth, unless the reverse has its own entry.
struct network_link {
  std::string from{};
  std::string to{};
  duration latency{0};  ///< One way, end to end.
  rate bandwidth{};     ///< Zero: no link in this direction.
  cost_tables tables{};
  bool assumed = false;  ///< The bandwidth is a guess: plans use it, but nothing is paced to it.
  int line = 0;
  rate limit{};  ///< The most that the job may send over it, each way.
};

enum class routing {
  network,  ///< The network forwards between any two sites.
  direct,   ///< A site reaches only those it has a link to, so plans relay through ranks.
};

struct network_description {
  std::vector<place> places{};
  std::vector<network_link> links{};
  coppice::routing routing = routing::network;
  std::string source{};         ///< The file's name, for messages.
  std::string default_place{};  ///< Takes the ranks that no place lists.
};

/// Where one rank of a job runs.
struct location {
  std::string host{};     ///< The hostname, which is looked up in each place's `hosts`.
  std::string machine{};  ///< Tells apart hosts of one name: the boot and the network namespace.
  std::string place{};    ///< If set, overrides the description.
};

}  // namespace coppice
