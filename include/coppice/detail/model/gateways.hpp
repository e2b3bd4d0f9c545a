// What a description says about gateways, in one reading for the planners and for the gateways.
#pragma once

#include <coppice/detail/model/place_graph.hpp>
#include <coppice/error.hpp>
#include <coppice/network/description.hpp>
#include <coppice/units.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace coppice::detail {

inline constexpr std::uint16_t default_gateway_port = 7400;
inline constexpr const char* address_form =
    R"(must be like "head.example:7400" or "[2001:db8::1]:7400", with a port from 1 to 65535)";

struct host_and_port {
  std::string host{};  // without brackets
  std::uint16_t port = default_gateway_port;

  friend bool operator==(const host_and_port&, const host_and_port&) = default;
};

/// Takes "host:port" or "[IPv6]:port". Either part may be left out.
inline std::optional<host_and_port> split_address(std::string_view text) {
  const bool bracketed = text.starts_with('[');
  const std::size_t end = text.find(bracketed ? ']' : ':');
  if (bracketed && end == std::string_view::npos) return {};
  host_and_port parts{std::string(bracketed ? text.substr(1, end - 1) : text.substr(0, end))};
  if (parts.host.find_first_of(" /[]@,") != std::string::npos) return {};
  text.remove_prefix(parts.host.size() + (bracketed ? 2 : 0));
  if (text.empty()) return parts;
  if (text.front() != ':' || text.size() > 6) return {};
  unsigned port = 0;
  for (const char digit : text.substr(1)) {
    if (digit < '0' || digit > '9') return {};
    port = port * 10 + static_cast<unsigned>(digit - '0');
  }
  if (port == 0 || port > 65535) return {};
  parts.port = static_cast<std::uint16_t>(port);
  return parts;
}

/// Only a site's gateway counts.
inline bool has_gateway(const place& site) {
  return (!site.gateway.empty() || !site.gateway_inside.empty()) &&
         site.name.find('/') == std::string::npos;
}

inline bool only_dials_out(const place& site) { return has_gateway(site) && site.gateway.empty(); }

struct gateway_addresses {
  std::optional<host_and_port> outside{};  // what other sites dial; none if it only dials out
  host_and_port inside{};                  // what the site's ranks dial
  host_and_port listen{};                  // an empty host is every interface
};

/// For a site that has a gateway. Throws if an address is malformed.
inline gateway_addresses addresses_of(const place& site) {
  const auto split = [&](const std::string& text, bool needs_host) {
    std::optional<host_and_port> parts = split_address(text);
    if (!parts || (needs_host && parts->host.empty())) {
      fail(errc::invalid_network,
           {"the address \"", text, "\" of the gateway of \"", site.name, "\" ", address_form});
    }
    return *parts;
  };
  gateway_addresses found;
  if (!site.gateway.empty()) found.outside = split(site.gateway, true);
  found.inside = split(site.gateway_inside.empty() ? site.gateway : site.gateway_inside, true);
  found.listen.port = found.inside.port;
  if (!site.gateway_listen.empty()) found.listen = split(site.gateway_listen, false);
  return found;
}

/// Whether neither of two different sites can dial the other.
inline bool need_relay(const place& a, const place& b) {
  return a.gateway.empty() && b.gateway.empty() && (has_gateway(a) || has_gateway(b));
}

/// The site, of those that can be dialled, with the shortest round trip from `a` to `b` through it;
/// then the first in the file. -1 if there is none. It is the same for both directions.
inline int find_relay(place_graph& places, int a, int b) {
  int best = -1;
  duration shortest = duration::max();
  for (const int site : places.nodes()[place_graph::world].children) {
    if (places.nodes()[site].gateway.empty() || site == a || site == b) continue;
    duration trip{0};
    bool open = places.nodes()[site].uplink != rate{0} && places.nodes()[site].downlink != rate{0};
    for (const int end : {a, b}) {
      for (const place_graph::way& leg : {places.find_way(end, site), places.find_way(site, end)}) {
        open = open && leg.exists;
        trip = add(trip, leg.latency);
      }
    }
    if (!open || trip >= shortest) continue;
    shortest = trip;
    best = site;
  }
  return best;
}

/// The site whose gateway relays between two sites, or -1 if they need none. Throws if they need
/// one and there is none.
inline int relay_between(place_graph& places, int a, int b) {
  if (a == b || !need_relay(places.nodes()[a], places.nodes()[b])) return -1;
  const int relay = find_relay(places, a, b);
  if (relay < 0) {
    fail(errc::invalid_network,
         {"neither \"", places.nodes()[a].name, "\" nor \"", places.nodes()[b].name,
          "\" can be dialled, and no site that both reach has a gateway with an address"});
  }
  return relay;
}

/// The bare wires: what the network would be if the job had no gateways and kept no limits.
inline network_description physical(network_description in) {
  for (place& entry : in.places) {
    entry.gateway = entry.gateway_inside = entry.gateway_listen = "";
    entry.gateway_port.reset();
    entry.uplink_limit = {};
  }
  for (network_link& entry : in.links) entry.limit = {};
  return in;
}

}  // namespace coppice::detail
