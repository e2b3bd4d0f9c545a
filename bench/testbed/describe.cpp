// Prints a network file's hosts, resources and routes as JSON, so that the testbed emulates the
// very network that the planners see. Usage: describe NETWORK RANKS_PER_HOST
#include <coppice/formats/any_network.hpp>
#include <coppice/network/network.hpp>
#include <coppice/schedule/detail/render_text.hpp>

#include <nlohmann/json.hpp>

#include <cstdio>
#include <exception>
#include <string>

namespace {

using namespace coppice;
using nlohmann::json;

constexpr std::size_t most_emulated_hosts = 250;  // they share one /24

json describe_resource(const detail::topology& model, const detail::resource& item) {
  using enum detail::resource_kind;
  return {
      {"name", model.name_of(item)},
      {"is_port", item.kind == port_out || item.kind == port_in},
      {"bits_per_second", item.capacity.limited() ? json(item.capacity.bits_per_second) : json()}};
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

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) detail::fail(errc::invalid_argument, {"usage: describe NETWORK RANKS_PER_HOST"});
  const imported_network read = read_any_network(argv[1]);
  const network net(read.description, std::stoi(argv[2]));
  json described = describe(topology_of(net));
  described["assumptions"] = json::array();
  for (const std::string& made : read.assumptions) {
    described["assumptions"].push_back(detail::printable(made));
  }
  std::puts(described.dump().c_str());
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
