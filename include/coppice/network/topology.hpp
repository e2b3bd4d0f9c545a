// What planners know about a job's network: who is where, and what a message occupies.
#pragma once

#include <coppice/core/error.hpp>
#include <coppice/core/list.hpp>
#include <coppice/core/units.hpp>
#include <coppice/network/description.hpp>
#include <coppice/network/place_graph.hpp>
#include <coppice/network/placement.hpp>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace coppice::detail {

// What is assumed where a description is silent. docs/networks.md lists them.
inline constexpr rate default_port{10'000'000'000};
inline constexpr rate least_memory_rate{40'000'000'000};
inline constexpr duration default_send_overhead{8'000};
inline constexpr duration default_receive_overhead{4'000};
inline constexpr std::uint64_t frame_overhead_bytes = 32;

enum class resource_kind { link, uplink, downlink, port_out, port_in, memory_out, memory_in };

/// Something that messages queue for.
struct resource {
  resource_kind kind = resource_kind::link;
  int owner = 0;  // a link, a place, a host or a rank, as the kind says
  rate capacity{};
  bool stated = false;  // the capacity is from the description, not a default
  const cost_table* gap = nullptr;

  [[gnu::noinline]] duration occupancy(std::uint64_t bytes) const {
    const duration plain = transfer_time(bytes, capacity);
    return gap ? std::max(plain, (*gap)(bytes)) : plain;
  }
};

/// The part of a route that all ranks of two places share.
struct crossing : place_graph::way {
  std::vector<int> resources{};  // uplinks, links and downlinks, in order
  const cost_tables* tables = nullptr;
};

struct route {
  const crossing* between = nullptr;
  int out = 0;  // the sender's port, or its memory if both ranks share a host
  int in = 0;

  bool exists() const { return between->exists; }
  duration latency() const { return between->latency; }

  template <class Visit>
  void for_each_resource(Visit visit) const {
    visit(out);
    for (const int id : between->resources) visit(id);
    visit(in);
  }
};

/// What one message costs besides its route's resources and latency.
struct overheads {
  duration send{0};
  duration receive{0};
  std::uint64_t framing = 0;  // bytes added on the wire
  bool within_gap = false;    // measured gaps include the overheads, so these delay nothing
};

class topology {
 public:
  struct host {
    std::string name;
    int place = 0;
    std::vector<int> ranks{};
  };

  /// An empty `job` stands for one that fills the description.
  topology(const network_description& in, std::span<const location> job, int ranks_per_host)
      : places_(in) {
    const membership members(in, places_);
    const std::vector<location> imagined =
        job.empty() ? members.imagine_job(ranks_per_host) : std::vector<location>{};
    std::map<std::string, int> host_ids;
    for (const location& where : job.empty() ? std::span(imagined) : job) {
      const int place = members.place_of(size(), where);
      const auto [found, fresh] =
          host_ids.emplace(concat({place, "\n", where.machine, "\n", where.host}), hosts_.size());
      if (fresh) hosts_.push_back({where.host, place});
      hosts_[found->second].ranks.push_back(size());
      host_of_.push_back(found->second);
    }
    list_resources();
  }

  /// The job of some of another's ranks.
  topology(const topology& whole, std::span<const int> ranks) : places_(whole.copy_of_places()) {
    std::vector<int> host_ids(whole.hosts_.size(), -1);
    for (const int rank : ranks) {
      int& id = host_ids[whole.host_of(rank)];
      if (id < 0) {
        id = static_cast<int>(hosts_.size());
        hosts_.push_back({whole.hosts_[whole.host_of(rank)].name, whole.place_of(rank)});
      }
      hosts_[id].ranks.push_back(size());
      host_of_.push_back(id);
    }
    list_resources();
  }

  int size() const { return static_cast<int>(host_of_.size()); }
  const place_graph& graph() const { return places_; }
  const list<place_graph::node>& places() const { return places_.nodes(); }
  const list<host>& hosts() const { return hosts_; }
  const list<resource>& resources() const { return resources_; }
  int host_of(int rank) const { return host_of_[rank]; }
  int place_of(int rank) const { return hosts_[host_of_[rank]].place; }

  int site_of(int rank) const {
    int id = place_of(rank);
    while (places()[id].depth > 1) id = places()[id].parent;
    return id;
  }

  /// The places that hold a rank, outermost first, and then its host. Ids never coincide.
  std::vector<int> path_of(int rank) const {
    std::vector<int> path(places()[place_of(rank)].depth);
    for (int id = place_of(rank); id != place_graph::world; id = places()[id].parent) {
      path[places()[id].depth - 1] = id;
    }
    path.push_back(static_cast<int>(places().size()) + host_of(rank));
    return path;
  }

  // Each of these is directly followed by its inward twin.
  int uplink_of(int place) const { return first_uplink_ + 2 * place; }
  int port_of(int host_id) const { return first_port_ + 2 * host_id; }
  int memory_of(int rank) const { return first_memory_ + 2 * rank; }

  /// The resource that carries the other direction, or -1.
  int opposite_of(int id) const {
    if (id >= first_uplink_) return first_uplink_ + ((id - first_uplink_) ^ 1);
    const auto& link = places_.links()[id];
    const std::vector<int>& back = crossing_between(link.head, link.tail).links;
    return back.size() == 1 ? back.front() : -1;
  }

  [[gnu::noinline]] route route_between(int from, int to) const {
    if (host_of(from) == host_of(to)) return {&within_host_, memory_of(from), memory_of(to) + 1};
    return {&crossing_between(place_of(from), place_of(to)), port_of(host_of(from)),
            port_of(host_of(to)) + 1};
  }

  [[gnu::noinline]] const crossing& crossing_between(int from_place, int to_place) const {
    const std::scoped_lock lock(mutex_);
    if (crossings_.empty()) crossings_.resize(places().size());
    list<std::unique_ptr<crossing>>& row = crossings_[from_place];
    if (row.empty()) row.resize(places().size());
    if (!row[to_place])
      row[to_place] = std::make_unique<crossing>(find_crossing(from_place, to_place));
    return *row[to_place];
  }

  [[gnu::noinline]] rate bottleneck(const route& way) const {
    rate slowest{};
    way.for_each_resource([&](int id) { slowest = std::min(slowest, resources_[id].capacity); });
    return slowest;
  }

  /// How long a message holds the slowest resource of its route.
  [[gnu::noinline]] duration gap(const route& way, std::uint64_t bytes) const {
    duration longest{0};
    way.for_each_resource(
        [&](int id) { longest = std::max(longest, resources_[id].occupancy(bytes)); });
    return longest;
  }

  [[gnu::noinline]] overheads overheads_of(int from, const route& way, std::uint64_t bytes) const {
    if (const auto& startup = places()[place_of(from)].startup) return {.send = *startup};
    if (const cost_tables* tables = way.between->tables) {
      return {tables->send(bytes), tables->receive(bytes), 0, !tables->gap.empty()};
    }
    return {default_send_overhead, default_receive_overhead, frame_overhead_bytes};
  }

  std::string name_of(const resource& item) const {
    using enum resource_kind;
    switch (item.kind) {
      case link:
        return concat(
            {"link ", places_.links()[item.owner].from, " -> ", places_.links()[item.owner].to});
      case uplink:
        return "uplink of " + places()[item.owner].name;
      case downlink:
        return "downlink of " + places()[item.owner].name;
      case port_out:
        return "port out of " + hosts_[item.owner].name;
      case port_in:
        return "port into " + hosts_[item.owner].name;
      case memory_out:
        return concat({"memory out of rank ", item.owner});
      case memory_in:
        return concat({"memory into rank ", item.owner});
    }
    return {};
  }

 private:
  place_graph copy_of_places() const {
    const std::scoped_lock lock(mutex_);
    return places_;
  }

  /// The rate that a gap table tends to for long messages.
  static rate rate_of(const cost_table& gap) {
    constexpr std::uint64_t large = std::uint64_t{1} << 34;
    const auto time = static_cast<std::uint64_t>((gap(2 * large) - gap(large)).count());
    if (gap(2 * large) <= gap(large)) return {};
    return {std::max<std::uint64_t>(1, mul_div(large, 8'000'000'000, time))};
  }

  void add_resource(resource_kind kind, int owner, rate capacity, bool stated,
                    const cost_table* gap = nullptr) {
    if (gap && gap->empty()) gap = nullptr;
    if (gap) capacity = std::min(capacity, rate_of(*gap));
    resources_.push_back({kind, owner, capacity, stated && capacity.limited(), gap});
  }

  void list_resources() {
    using enum resource_kind;
    const auto count = [&] { return static_cast<int>(resources_.size()); };
    for (const auto& entry : places_.links()) {
      add_resource(link, count(), entry.bandwidth, !entry.assumed, &entry.tables.gap);
    }
    first_uplink_ = count();
    for (int id = 0; id < std::ssize(places()); ++id) {
      add_resource(uplink, id, places()[id].uplink, true);
      add_resource(downlink, id, places()[id].downlink, true);
    }
    first_port_ = count();
    for (int id = 0; id < std::ssize(hosts_); ++id) {
      const place& home = places()[hosts_[id].place];
      const rate port = home.port.value_or(home.tables.gap.empty() ? default_port : rate{});
      for (const resource_kind kind : {port_out, port_in}) {
        add_resource(kind, id, port, home.port.has_value(), &home.tables.gap);
      }
    }
    first_memory_ = count();
    for (int rank = 0; rank < size(); ++rank) {
      const rate port = resources_[port_of(host_of(rank))].capacity;
      const rate memory = std::max(least_memory_rate, rate{mul_div(port.bits_per_second, 4, 1)});
      for (const resource_kind kind : {memory_out, memory_in}) {
        add_resource(kind, rank, memory, false);
      }
    }
  }

  crossing find_crossing(int from, int to) const {
    crossing result{places_.find_way(from, to)};
    std::vector<int>& used = result.resources;
    for (int id = from; id != result.common; id = places()[id].parent) {
      if (places()[id].uplink.limited()) used.push_back(uplink_of(id));
    }
    used.insert(used.end(), result.links.begin(), result.links.end());
    const auto entering = std::ssize(used);
    for (int id = to; id != result.common; id = places()[id].parent) {
      if (places()[id].downlink.limited()) used.insert(used.begin() + entering, uplink_of(id) + 1);
    }
    for (const int id : used) result.exists &= resources_[id].capacity != rate{0};
    const cost_tables& tables = result.links.empty() ? places()[result.common].tables
                                                     : places_.links()[result.links[0]].tables;
    if (!tables.empty()) result.tables = &tables;
    return result;
  }

  mutable place_graph places_;  // remembers the paths that it has searched
  list<host> hosts_;
  std::vector<int> host_of_;
  list<resource> resources_;
  int first_uplink_ = 0;
  int first_port_ = 0;
  int first_memory_ = 0;
  crossing within_host_;
  mutable std::mutex mutex_;
  mutable list<list<std::unique_ptr<crossing>>> crossings_;  // by both places, once asked for
};

}  // namespace coppice::detail
