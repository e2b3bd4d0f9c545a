// Prints a network file's hosts, resources and routes as JSON, so that the testbed emulates the
// very network that the planners see. Usage: describe NETWORK RANKS_PER_HOST
#include <coppice/detail/model/gateways.hpp>
#include <coppice/formats/any_network.hpp>
#include <coppice/network/network.hpp>
#include <coppice/schedule/detail/render_text.hpp>

#include <nlohmann/json.hpp>

#include <cstdio>
#include <exception>
#include <string>
#include <vector>

namespace {

using namespace coppice;
using nlohmann::json;

constexpr std::size_t most_emulated_hosts = 250;  // they share one /24

json describe_rate(rate speed) { return speed.limited() ? json(speed.bits_per_second) : json(); }

json describe_resource(const detail::topology& model, const detail::resource& item) {
  using enum detail::resource_kind;
  return {{"name", model.name_of(item)},
          {"is_port", item.kind == port_out || item.kind == port_in},
          {"bits_per_second", describe_rate(item.capacity)}};
}

void add_route(const detail::topology& model, int from_host, int to_host, json& routes) {
  const detail::route way =
      model.route_between(model.hosts()[from_host].ranks[0], model.hosts()[to_host].ranks[0]);
  if (!way.exists()) return;
  json resources = json::array();
  way.for_each_resource([&](int id) { resources.push_back(id); });
  const bool between_sites = way.between->common == detail::place_graph::world;
  routes.push_back({{"from", from_host},
                    {"to", to_host},
                    {"latency_ns", way.latency().count()},
                    {"between_sites", between_sites},
                    {"inside_place", !between_sites && way.between->links.empty()},
                    {"resources", resources}});
}

json describe(const detail::topology& model) {
  if (model.hosts().size() > most_emulated_hosts) {
    detail::fail(errc::unsupported,
                 {"the network has ", model.hosts().size(),
                  " hosts, and the testbed emulates up to ", most_emulated_hosts});
  }
  json out{{"hosts", json::array()}, {"resources", json::array()}, {"routes", json::array()}};
  for (const detail::resource& item : model.resources()) {
    out["resources"].push_back(describe_resource(model, item));
  }
  for (int from = 0; from < std::ssize(model.hosts()); ++from) {
    const detail::topology::host& host = model.hosts()[from];
    out["hosts"].push_back({{"name", host.name},
                            {"site", model.places()[model.site_of(host.ranks[0])].name},
                            {"ranks", host.ranks}});
    for (int to = 0; to < std::ssize(model.hosts()); ++to) {
      if (from != to) add_route(model, from, to, out["routes"]);
    }
  }
  return out;
}

json describe_address(const detail::host_and_port& where) {
  return {{"host", where.host}, {"port", where.port}};
}

/// The bare wires, with one more host in each site that has a gateway.
json describe_with_gateways(const network_description& file, int ranks_per_host) {
  const network_description wires = detail::physical(file);
  const network ranks_alone(wires, ranks_per_host);
  std::vector<location> job;
  job.reserve(ranks_alone.size() + file.places.size());
  for (int rank = 0; rank < ranks_alone.size(); ++rank) {
    job.push_back({ranks_alone.host_of(rank), "", ranks_alone.place_of(rank)});
  }
  std::vector<const place*> sites;
  for (const place& site : file.places) {
    if (!detail::has_gateway(site)) continue;
    sites.push_back(&site);
    job.push_back({site.name + "-gateway", "gateway", site.name});
  }
  const network net(wires, job);
  json out = describe(topology_of(net));
  int rank = ranks_alone.size();
  for (const place* site : sites) {
    const int host = topology_of(net).host_of(rank++);
    const detail::gateway_addresses addresses = detail::addresses_of(*site);
    out["hosts"][host]["ranks"] = json::array();
    out["hosts"][host]["gateway"] = {
        {"outside", addresses.outside ? describe_address(*addresses.outside) : json()},
        {"inside", describe_address(addresses.inside)},
        {"listen", describe_address(addresses.listen)}};
    const std::optional<rate> port = site->gateway_port;
    if (!port) continue;
    for (const int direction : {0, 1}) {
      out["resources"][topology_of(net).port_of(host) + direction]["bits_per_second"] =
          describe_rate(*port);
    }
  }
  return out;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) detail::fail(errc::invalid_argument, {"usage: describe NETWORK RANKS_PER_HOST"});
  const imported_network read = read_any_network(argv[1]);
  json described = describe_with_gateways(read.description, std::stoi(argv[2]));
  described["assumptions"] = json::array();
  for (const std::string& made : read.assumptions) {
    described["assumptions"].push_back(detail::printable(made));
  }
  std::puts(described.dump().c_str());
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
