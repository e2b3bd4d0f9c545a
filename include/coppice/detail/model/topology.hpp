// What planners know about a job's network: who is where, and what a message occupies.
#pragma once

#include <coppice/detail/model/backbone.hpp>
#include <coppice/detail/model/place_graph.hpp>
#include <coppice/detail/model/placement.hpp>
#include <coppice/error.hpp>
#include <coppice/network/description.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace coppice::detail {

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
      : backbone_(std::make_shared<backbone>(in)) {
    const membership members(in, graph());
    const std::vector<location> imagined =
        job.empty() ? members.imagine_job(ranks_per_host) : std::vector<location>{};
    std::map<std::string, int> host_ids;
    const location* last = nullptr;
    for (const location& where : job.empty() ? std::span(imagined) : job) {
      const int place = members.place_of(size(), where);
      const bool as_last = last != nullptr && hosts_[host_of_.back()].place == place &&
                           last->host == where.host && last->machine == where.machine;
      int id = as_last ? host_of_.back() : static_cast<int>(hosts_.size());
      if (!as_last) {
        const std::string name = concat({place, "\n", where.machine, "\n", where.host});
        id = host_ids.emplace(name, id).first->second;
      }
      if (id == std::ssize(hosts_)) hosts_.push_back({where.host, place});
      hosts_[id].ranks.push_back(size());
      host_of_.push_back(id);
      last = &where;
    }
    list_resources();
  }

  /// The job of some of another's ranks.
  topology(const topology& whole, std::span<const int> ranks) : backbone_(whole.backbone_) {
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
  const place_graph& graph() const { return backbone_->graph(); }
  const std::vector<place_graph::node>& places() const { return backbone_->places(); }
  const std::vector<host>& hosts() const { return hosts_; }
  const std::vector<resource>& resources() const { return resources_; }
  int host_of(int rank) const { return host_of_[rank]; }
  int place_of(int rank) const { return hosts_[host_of_[rank]].place; }

  int site_of(int rank) const { return graph().site_of(place_of(rank)); }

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
  int uplink_of(int place) const { return backbone_->uplink_of(place); }
  int port_of(int host_id) const { return first_port_ + 2 * host_id; }
  int memory_of(int rank) const { return first_memory_ + 2 * rank; }

  /// Or -1.
  int gateway_of(int place) const { return backbone_->gateway_of(place); }

  bool has_limits() const { return has_limits_; }

  /// The resource that carries the other direction, or -1.
  int opposite_of(int id) const {
    if (resources_[id].kind == resource_kind::gateway) return id;
    const int first = id >= first_port_ ? first_port_ : uplink_of(0);
    if (id >= first) return first + ((id - first) ^ 1);
    const auto& link = graph().links()[id];
    const std::vector<int>& back = crossing_between(link.head, link.tail).links;
    return back.size() == 1 ? back.front() : -1;
  }

  [[gnu::noinline]] route route_between(int from, int to) const {
    if (host_of(from) == host_of(to)) return {&within_host_, memory_of(from), memory_of(to) + 1};
    return {&crossing_between(place_of(from), place_of(to)), port_of(host_of(from)),
            port_of(host_of(to)) + 1};
  }

  const crossing& crossing_between(int from_place, int to_place) const {
    return backbone_->between(from_place, to_place);
  }

  /// By link, whether a way between two of these places may take it.
  std::vector<char> links_among(const std::vector<int>& ends) const {
    return backbone_->links_among(ends);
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
    if (way.between == &within_host_)
      return {overhead_within_host, overhead_within_host, frame_overhead_bytes};
    return {default_send_overhead, default_receive_overhead, frame_overhead_bytes};
  }

  std::string name_of(const resource& item) const {
    using enum resource_kind;
    switch (item.kind) {
      case link:
        return concat(
            {"link ", graph().links()[item.owner].from, " -> ", graph().links()[item.owner].to});
      case uplink:
        return "uplink of " + places()[item.owner].name;
      case downlink:
        return "downlink of " + places()[item.owner].name;
      case gateway:
        return "gateway of " + places()[item.owner].name;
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
  void list_resources() {
    using enum resource_kind;
    const auto count = [&] { return static_cast<int>(resources_.size()); };
    const std::vector<resource>& shared = backbone_->resources();
    resources_.reserve(shared.size() + 2 * hosts_.size() + 2 * host_of_.size());
    resources_.insert(resources_.end(), shared.begin(), shared.end());
    for (const resource& item : shared) has_limits_ |= item.limit.limited();
    first_port_ = count();
    for (int id = 0; id < std::ssize(hosts_); ++id) {
      const place& home = places()[hosts_[id].place];
      const rate port = home.port.value_or(home.tables.gap.empty() ? default_port : rate{});
      for (const resource_kind kind : {port_out, port_in}) {
        resources_.push_back(resource_of(kind, id, port, home.port.has_value(), &home.tables.gap));
      }
    }
    first_memory_ = count();
    for (int rank = 0; rank < size(); ++rank) {
      const rate port = resources_[port_of(host_of(rank))].capacity;
      const rate memory = std::max(least_memory_rate, rate{mul_div(port.bits_per_second, 4, 1)});
      for (const resource_kind kind : {memory_out, memory_in}) {
        resources_.push_back(resource_of(kind, rank, memory, false));
      }
    }
  }

  std::shared_ptr<const backbone> backbone_;
  std::vector<host> hosts_;
  std::vector<int> host_of_;
  std::vector<resource> resources_;
  bool has_limits_ = false;
  int first_port_ = 0;
  int first_memory_ = 0;
  crossing within_host_;
};

}  // namespace coppice::detail
