// Measures the rates and overheads of a job's places, level by level.
#pragma once

#include <coppice/detail/survey/rates.hpp>
#include <coppice/detail/survey/rules.hpp>
#include <coppice/detail/survey/sketch.hpp>
#include <coppice/detail/survey/tables.hpp>

#include <algorithm>
#include <string>
#include <vector>

namespace coppice::detail {

inline constexpr duration default_survey_time = std::chrono::seconds(60);
inline constexpr std::uint64_t default_survey_bytes = std::uint64_t{16} << 30U;

class measurement {
 public:
  measurement(const network& placed, instruments& tools, duration time, std::uint64_t bytes)
      : net_(topology_of(placed)),
        tools_(tools),
        runner_(tools, time, bytes),
        speakers_(delegations_of(net_)),
        job(locations_in(net_)),
        found(first_sketch(net_, tools)) {
    for (std::size_t i = 0, count = found.links.size(); i < count; ++i) {
      const network_link& there = found.links[i];
      found.links.push_back(assumed_link(there.to, there.from, there.latency));
    }
    tools.assume(provisional());
    // What the hosts' ports explain must be known first, but costs many bytes and matters least.
    trial_runner first_ports(tools, time / 4, bytes / 4);
    list_ports();
    measure_ports(first_ports, 1);
    runner_.spend(bytes / 4 - first_ports.bytes_left());
    for (std::size_t id = 0; id < speakers_.size(); ++id) measure_children(id);
    measure_ports(runner_, most_ports);
    measure_hosts();
    found = with_rules_of(net_, std::move(found));
  }

 private:
  static constexpr std::size_t most_speakers = 4;
  static constexpr std::size_t most_ports = 16;  // of one place
  static constexpr std::int64_t odd = 3;         // times the usual cost sets a host apart

  static network_description first_sketch(const topology& net, instruments& tools) {
    if (net.has_limits()) refuse_shared_limits(net);
    round_trips pings(tools);
    return sketch(net, pings, true).description();
  }

  place& entry_of(std::size_t id) { return found.places[id - 1]; }

  /// A link gives a long fat path several connections. Each would have a slow start of its
  /// own, and their bytes would be read in bursts, so no path may look fat yet.
  network provisional() const {
    constexpr std::int64_t one_socket = 1'000'000;
    network_description thin = found;
    for (network_link& link : thin.links) {
      link.bandwidth = std::min(link.bandwidth, rate_of(one_socket, 2 * link.latency));
    }
    return {with_rules_of(net_, std::move(thin)), job};
  }

  /// Each host sends to the next. These trials come by rounds, so the first of each place lead.
  void list_ports() {
    for (std::size_t i = 0; i < most_ports; ++i) {
      for (int id = 1; id < std::ssize(speakers_); ++id) {
        const std::vector<int>& hosts = speakers_[id].own;
        if (i >= (hosts.size() > 2 ? hosts.size() : hosts.size() / 2)) continue;
        const flow& only = ports_.emplace_back().flows.emplace_back(
            flow{hosts[i], hosts[(i + 1) % std::min(hosts.size(), most_ports)], 1});
        trial& next = ports_.back();
        next.name = concat({job[only.from].host, " -> ", job[only.to].host});
        next.places.push_back(id);
        next.window = std::max(least_window / 2, 2 * entry_of(id).latency.value_or(duration{0}));
        next.attempts_left = 3;
        if (i == 0) ++leading_ports_;
      }
    }
  }

  void measure_ports(trial_runner& runner, std::size_t each) {
    const std::span<trial> some(ports_.data(), each == 1 ? leading_ports_ : ports_.size());
    runner.run_briefly(some);
    do {
      for (trial& next : some) {
        const rate usual = usual_port(next.places[0]);
        next.expected = usual;
        if (usual > rate{0}) next.enough = percent_of(usual, 40);  // enough to show it is not odd
      }
    } while (runner.advance(some));
    for (int id = 1; id < std::ssize(speakers_); ++id) {
      if (const rate usual = usual_port(id); usual > rate{0}) entry_of(id).port = tidy(usual);
    }
  }

  /// A trial shows the slower of two ports, so a host's own is the better of its two trials.
  rate port_of(int rank) const {
    rate best{0};
    for (const trial& ran : ports_) {
      if (ran.flows[0].from != rank && ran.flows[0].to != rank) continue;
      if (ran.settled || ran.done()) best = std::max(best, ran.result);
    }
    return best;
  }

  rate usual_port(int id) const {
    numbers rates;
    for (std::size_t i = 0; i < std::min(speakers_[id].own.size(), most_ports); ++i) {
      const rate port = port_of(speakers_[id].own[i]);
      if (port > rate{0}) rates.push_back(-static_cast<std::int64_t>(port.bits_per_second));
    }
    return {static_cast<std::uint64_t>(-median(rates))};
  }

  void measure_children(std::size_t id) {
    const std::vector<int>& children = speakers_[id].children;
    const std::size_t count = children.size();
    if (count < 2 || count > most_places_linked) return;
    std::vector<sibling_rates::sibling> siblings;
    numbers index(speakers_.size(), -1);
    for (const int child : children) {
      index[child] = std::ssize(siblings);
      sibling_rates::sibling& next =
          siblings.emplace_back(sibling_rates::sibling{&entry_of(child), {}, rate{0}});
      const std::vector<int>& all = speakers_[child].all;
      for (std::size_t i = 0, some = std::min(all.size(), most_speakers); i < some; ++i) {
        next.speakers.push_back(all[i * all.size() / some]);
        const rate port = entry_of(net_.place_of(next.speakers[i])).port.value_or(default_port);
        next.ports.bits_per_second += port.bits_per_second;
      }
    }
    std::vector<network_link*> links(count * count);
    for (network_link& link : found.links) {
      const std::int64_t from = index[net_.graph().find(link.from)];
      if (from >= 0) links[from * count + index[net_.graph().find(link.to)]] = &link;
    }
    sibling_rates(siblings, links).measure(runner_);

    std::vector<flow> ring;
    const auto speed_of = [&](std::size_t a, std::size_t b) {
      return std::min({links[a * count + b]->bandwidth, siblings[a].entry->uplink,
                       siblings[b].entry->downlink, siblings[a].ports, siblings[b].ports});
    };
    for (std::size_t a = 0; a < count; ++a) {
      const std::size_t b = (a + 1) % count;
      ring.push_back(overhead_flow(siblings[a].speakers[0], siblings[b].speakers[0],
                                   links[a * count + b]->latency, speed_of(a, b)));
    }
    const numbers readings = read_overheads(ring);
    for (std::size_t i = 0; i < links.size() && !readings.empty(); ++i) {
      if (!links[i] || links[i]->assumed) continue;
      // The sender's overheads are those that it had in the ring, and the receiver's likewise.
      const rate speed = speed_of(i / count, i % count);
      const auto tables_of = [&](std::size_t sender) {
        return fit_tables(&readings[sender * instruments::overhead_readings], speed);
      };
      links[i]->tables = tables_of(i / count);
      links[i]->tables.receive = tables_of((i + count - 1) % count).receive;
      if (!links[i]->bandwidth.limited()) links[i]->tables.gap = {};  // it would be a limit
    }
  }

  static flow overhead_flow(int from, int to, duration latency, rate speed) {
    constexpr duration longest = std::chrono::milliseconds(3);
    const std::uint64_t bytes = std::clamp<std::uint64_t>(bytes_in(longest, speed), 1024, 65536);
    return {from, to, static_cast<std::int64_t>(bytes),
            latency + transfer_time(bytes, speed) + longest / 2};
  }

  /// None if the budget is spent.
  numbers read_overheads(const std::vector<flow>& rings) {
    std::uint64_t bytes = 0;
    for (const flow& part : rings) bytes += 4 * part.bytes;
    return !rings.empty() && runner_.spend(bytes) ? tools_.overheads(rings) : numbers{};
  }

  /// Gives places their tables, and hosts that stand out a place of their own.
  void measure_hosts() {
    std::vector<flow> rings;
    for (std::size_t id = 1; id < speakers_.size(); ++id) {
      const std::vector<int>& hosts = speakers_[id].own;
      for (std::size_t i = 0; i < hosts.size() && hosts.size() > 1; ++i) {
        rings.push_back(overhead_flow(hosts[i], hosts[(i + 1) % hosts.size()],
                                      entry_of(id).latency.value_or(duration{0}),
                                      entry_of(id).port.value_or(default_port)));
      }
    }
    const numbers readings = read_overheads(rings);
    const std::int64_t* first = readings.data();
    for (std::size_t id = 1; id < speakers_.size() && !readings.empty(); ++id) {
      const std::vector<int>& hosts = speakers_[id].own;
      if (hosts.size() < 2) continue;
      numbers usual;
      for (int kind = 0; kind < instruments::overhead_readings; ++kind) {
        numbers all;
        for (std::size_t i = 0; i < hosts.size(); ++i) {
          all.push_back(first[i * instruments::overhead_readings + kind]);
        }
        usual.push_back(median(all));
      }
      const std::optional<rate> port = entry_of(id).port;
      entry_of(id).tables = fit_tables(usual.data(), port.value_or(default_port));
      for (std::size_t i = 0; i < hosts.size(); ++i) {
        first += instruments::overhead_readings;
        set_apart_if_odd(hosts[i], i, first[-1], usual.back());
      }
    }
  }

  void set_apart_if_odd(int rank, std::size_t index, std::int64_t startup, std::int64_t usual) {
    constexpr std::int64_t noticeable_ns = 100'000;
    const place& home = entry_of(net_.place_of(rank));
    tools_.report(
        concat({job[rank].host, " starts a send in ", format_duration(duration{startup})}));
    place own;
    own.name = concat({home.name, "/host", index + 1});
    if (startup > odd * usual + noticeable_ns) own.startup = duration{rounded(startup)};
    const rate port = port_of(rank);
    if (port > rate{0} && percent_of(port, 100 * odd) < home.port) own.port = tidy(port);
    if (!own.startup && !own.port) return;
    while (net_.graph().find(own.name) >= 0) own.name += '+';
    for (const int member : net_.hosts()[net_.host_of(rank)].ranks) job[member].place = own.name;
    found.places.push_back(own);
  }

  const topology& net_;
  instruments& tools_;
  trial_runner runner_;
  std::vector<delegation> speakers_;
  std::vector<trial> ports_;
  std::size_t leading_ports_ = 0;

 public:
  std::vector<location> job;
  network_description found;  // it lists no members
};

}  // namespace coppice::detail
