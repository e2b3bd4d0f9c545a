// A gateway's figures, and their two forms: JSON, and Prometheus's text.
#pragma once

#include <coppice/detail/gateway/directory.hpp>
#include <coppice/detail/gateway/logger.hpp>
#include <coppice/detail/gateway/site_gauge.hpp>

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail::gateways {

struct peer_report {
  std::string place;
  bool connected = false;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  site_gauge gauge;

  // Whole numbers and an exponent, since the locale may have a decimal comma.
  std::string round_trip() const { return concat({gauge.round_trip.count() / 1000, "e-6"}); }
  std::string loss() const {
    return concat({static_cast<std::uint64_t>(1e6 * gauge.loss()), "e-6"});
  }
};

struct team_report {
  std::string name;
  std::size_t keys = 0;
  std::size_t removed_keys = 0;  // that ranks still use
  std::uint64_t bytes_forwarded = 0;
  std::size_t chains = 0;
  const directory* ranks = nullptr;
  std::vector<peer_report> peers{};
};

struct gateway_report {
  std::string place;
  std::string listen;
  std::uint64_t bytes_forwarded = 0;
  std::size_t unauthenticated = 0;
  std::uint64_t refused = 0;
  std::uint64_t reloads = 0;
  std::vector<team_report> teams{};
};

inline std::string as_json(const gateway_report& report) {
  std::string teams;
  std::string peers;
  std::string ranks;
  std::size_t chains = 0;
  for (const team_report& each : report.teams) {
    const std::string start = "{\"team\": " + json_quoted(each.name);
    chains += each.chains;
    add_item(teams,
             {start, ", \"keys\": ", each.keys, ", \"removed_keys\": ", each.removed_keys,
              ", \"bytes_forwarded\": ", each.bytes_forwarded, ", \"chains\": ", each.chains, "}"});
    for (const peer_report& one : each.peers) {
      add_item(peers, {start, ", \"place\": ", json_quoted(one.place), ", \"connected\": ",
                       one.connected ? "true" : "false", ", \"bytes_sent\": ", one.bytes_sent,
                       ", \"bytes_received\": ", one.bytes_received,
                       ", \"bits_per_second\": ", one.gauge.bits_per_second(),
                       ", \"round_trip_seconds\": ", one.round_trip(), ", \"loss\": ", one.loss(),
                       ", \"connections\": ", one.gauge.connections, "}"});
    }
    for (const auto& [id, one] : each.ranks->all()) {
      add_item(ranks, {start, ", \"job\": ", json_quoted(one.job), ", \"rank\": ", one.rank,
                       ", \"place\": ", json_quoted(one.address.place),
                       ", \"address\": ", json_quoted(one.remote),
                       ", \"state\": ", json_quoted(one.state()), ", \"bytes_sent\": ", *one.sent,
                       ", \"bytes_received\": ", *one.received, "}"});
    }
  }
  return concat({R"({"version": 1, "place": )",
                 json_quoted(report.place),
                 ", \"listen\": ",
                 json_quoted(report.listen),
                 ", \"bytes_forwarded\": ",
                 report.bytes_forwarded,
                 ", \"chains\": ",
                 chains,
                 ", \"unauthenticated\": ",
                 report.unauthenticated,
                 ", \"refused\": ",
                 report.refused,
                 ", \"reloads\": ",
                 report.reloads,
                 ", \"teams\": [",
                 teams,
                 "], \"peers\": [",
                 peers,
                 "], \"ranks\": [",
                 ranks,
                 "]}"});
}

/// As `name="value"`. Prometheus has only these three escapes, and wants UTF-8.
inline std::string label(std::string_view name, std::string_view value) {
  std::string out = concat({name, "=\""});
  while (!value.empty()) {
    const std::size_t length = character_length(value);
    const char first = value.front();
    if (first == '"' || first == '\\' || first == '\n') {
      out += {'\\', first == '\n' ? 'n' : first};
    } else {
      out += length == 0 ? "\xEF\xBF\xBD" : value.substr(0, length);
    }
    value.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return out + '"';
}

/// Prometheus's text format, in which the samples of a metric must stand together.
class exposition {
 public:
  /// A name that ends in `_total` is a counter's.
  void add(std::string_view name, const char* help, const std::string& labels, text_piece value) {
    const std::string full = concat({"coppice_gateway_", name});
    std::string& lines = metrics_[full];
    if (lines.empty()) {
      lines = concat({"# HELP ", full, " ", help, "\n# TYPE ", full,
                      name.ends_with("_total") ? " counter\n" : " gauge\n"});
    }
    lines += concat({full, "{", labels, "} ", value, "\n"});
  }

  std::string text() const {
    std::string all;
    for (const auto& [name, lines] : metrics_) all += lines;
    return all;
  }

 private:
  std::map<std::string, std::string> metrics_;
};

inline void add_metrics(exposition& out, const std::string& labels, const peer_report& peer) {
  out.add("peer_connected", "Whether the other site's gateway is connected.", labels,
          peer.connected ? 1 : 0);
  out.add("peer_sent_bytes_total", "Bytes that went straight to the site.", labels,
          peer.bytes_sent);
  out.add("peer_received_bytes_total", "Bytes that came straight from the site.", labels,
          peer.bytes_received);
  out.add("peer_rate_bytes_per_second", "What the site acknowledged when there was much for it.",
          labels, peer.gauge.bits_per_second() / 8);
  out.add("peer_round_trip_seconds", "The least round trip to the site.", labels,
          peer.round_trip());
  out.add("peer_loss_ratio", "The share of packets to the site that were sent again.", labels,
          peer.loss());
  out.add("peer_connections", "Chains to the site.", labels, peer.gauge.connections);
}

inline void add_metrics(exposition& out, const std::string& labels, const team_report& team) {
  out.add("forwarded_bytes_total", "Bytes passed on between ranks.", labels, team.bytes_forwarded);
  out.add("chains", "Connections between ranks.", labels, team.chains);
  out.add("keys", "Keys in force.", labels, team.keys);
  out.add("removed_keys", "Keys that were removed, and that ranks still use.", labels,
          team.removed_keys);
  std::map<std::string_view, std::size_t> states{
      {"attached", 0}, {"away", 0}, {"closed", 0}, {"died", 0}, {"failed", 0}};
  for (const auto& [id, one] : team.ranks->all()) ++states[one.state()];
  for (const auto& [state, count] : states) {
    out.add("ranks", "Ranks that are attached, or were in the last ten minutes.",
            concat({labels, ",", label("state", state)}), count);
  }
  for (const peer_report& peer : team.peers)
    add_metrics(out, concat({labels, ",", label("peer", peer.place)}), peer);
}

/// Whoever reaches the port can read these, so they name no job and no rank.
inline std::string as_metrics(const gateway_report& report) {
  exposition out;
  const std::string labels = label("place", report.place);
  out.add("unauthenticated", "Callers that have yet to show a key.", labels,
          report.unauthenticated);
  out.add("refused_total", "Callers that were turned away.", labels, report.refused);
  out.add("reloads_total", "Times that the network and the keys were replaced.", labels,
          report.reloads);
  for (const team_report& team : report.teams)
    add_metrics(out, concat({labels, ",", label("team", team.name)}), team);
  return out.text();
}

}  // namespace coppice::detail::gateways
