// Slurm's switches, blocks, rings and toruses, from any of its files. Each becomes a place.
#pragma once

#include <coppice/detail/model/topology.hpp>
#include <coppice/formats/detail/hostlist.hpp>
#include <coppice/formats/detail/import_draft.hpp>

#include <algorithm>
#include <chrono>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail {

struct slurm_group {
  const import_draft* file = nullptr;  ///< The one that has it, for messages.
  field name{};
  field nodes{};
  field switches{};
  bool is_switch = true;
  bool sums_up = false;  ///< Its nodes are those of the switches below it, as scontrol lists them.
};

class slurm_topology {
 public:
  explicit slurm_topology(const import_draft& draft) : draft_(draft) {}

  /// The group's text must last until `finish`.
  [[gnu::cold]] void add(const slurm_group& entry) {
    const field& name = entry.name;
    if (const char* fault = fault_of_name(name.value)) entry.file->refuse(name, fault);
    if (name.value.find_first_of("/[,") != std::string_view::npos)
      entry.file->refuse(name, "must be one plain name");
    if (!names_.add(name.value)) entry.file->refuse(name, "is defined twice");
    if (names_.size() > 65'536) entry.file->refuse(name, "passes the limit of 65536 switches");
    if (!entry.is_switch) {
      has_blocks_ = true;
      draft_.assume("each block, ring or torus is a switch, and one more switch joins them all");
    }
    groups_.push_back({entry});
  }

  [[gnu::cold]] void finish() {
    for (group& parent : groups_) find_children(parent);
    for (group& any : groups_) measure(any, 1);
    if (has_blocks_) draft_.add_place("cluster", 0).latency = latency_at(2);
    for (group& root : groups_) {
      if (!root.has_parent) add_places(root, has_blocks_ ? "cluster/" : "");
    }
    if (hosts_.size() == 0) draft_.refuse(0, {"it lists no Nodes"});
    draft_.assume(
        "ports carry 10 Gbit/s, and hosts are 20 us apart on one switch and 10 us more for each "
        "level above it");
    draft_.assume("each switch's uplink carries half of what the ports below it could");
  }

  /// Makes the whole network one switch, which has these groups' nodes and takes any other.
  [[gnu::cold]] void finish_flat(const std::vector<slurm_group>& known) {
    place& all = draft_.add_place("cluster", 0);
    all.latency = latency_at(1);
    draft_.net.default_place = all.name;
    for (const slurm_group& entry : known) add_new_hosts(entry, room_, all);
    draft_.assume(
        "the hosts of a flat topology share one switch, 20 us apart, with ports of 10 Gbit/s; a "
        "running job's ranks are all on it, whatever their hosts");
  }

 private:
  struct group : slurm_group {
    std::size_t first_child = 0;  // in `children_`
    std::size_t end_of_children = 0;
    int height = 0;  // 0 before it is measured, and -1 meanwhile
    bool has_parent = false;
    bool placed = false;
  };

  static duration latency_at(int height) { return std::chrono::microseconds(10 + 10 * height); }

  /// Expands one of the group's lists into `listed_`.
  [[gnu::cold]] void expand(const slurm_group& of, const field& item, std::size_t& room) {
    listed_.clear();
    if (item.value.empty()) return;
    try {
      list_reader(item.value).append_hosts(listed_, room);
    } catch (const error& complaint) {
      of.file->refuse(item, item.value, complaint);
    }
    room -= listed_.size();
  }

  /// Gives `to` those of the group's nodes that have no place yet. Returns one that had, if any.
  [[gnu::cold]] std::string_view add_new_hosts(const slurm_group& of, std::size_t& room,
                                               place& to) {
    std::string_view again;
    expand(of, of.nodes, room);
    for (std::string& host : listed_) {
      if (const char* fault = fault_of_name(host)) of.file->refuse(of.nodes, fault);
      if (hosts_.add(lower_case(host))) {
        to.hosts.push_back(std::move(host));
      } else if (again.empty()) {
        again = host;
      }
    }
    if (hosts_.size() > static_cast<int>(most_hosts)) {
      of.file->refuse(of.nodes, "passes the limit of 1048576 listed hosts");
    }
    return again;
  }

  [[gnu::cold]] void find_children(group& parent) {
    expand(parent, parent.switches, room_);
    parent.first_child = children_.size();
    for (const std::string& name : listed_) {
      const int child = names_.find(name);
      if (child < 0) {
        parent.file->refuse({parent.switches.key, name, parent.switches.line}, "is not defined");
      }
      groups_[child].has_parent = true;
      children_.push_back(child);
    }
    parent.end_of_children = children_.size();
  }

  [[gnu::cold]] void measure(group& top, int depth) {
    if (top.height > 0) return;
    if (top.height < 0) {
      top.file->refuse(
          top.name,
          "lies below itself: the switches form a cycle, as in a dump of a fabric, and "
          "only a hierarchy can be read");
    }
    int height = depth;
    if (depth < place_graph::deepest) {
      top.height = -1;
      height = 1;
      for (std::size_t i = top.first_child; i < top.end_of_children; ++i) {
        measure(groups_[children_[i]], depth + 1);
        height = std::max(height, groups_[children_[i]].height + 1);
      }
    }
    static_assert(place_graph::deepest == 32);
    if (height >= place_graph::deepest) top.file->refuse(top.name, "is among over 31 levels");
    top.height = height;
  }

  /// Adds the places of a switch and of those below it, and counts their hosts.
  [[gnu::cold]] std::uint64_t add_places(group& top, std::string_view above) {
    if (top.placed) {
      draft_.assume_of("a switch with several parents, such as {}, is under the first alone",
                       top.name.value);
      return 0;
    }
    top.placed = true;
    std::string path = concat({above, top.name.value});
    if (path.size() > longest_name) top.file->refuse(top.name, "has a path of over 255 bytes");
    const std::size_t index = draft_.net.places.size();
    place& added = draft_.add_place(path, top.file == &draft_ ? top.name.line : 0);
    added.latency = latency_at(top.height);
    if (!top.sums_up) {
      const std::string_view again = add_new_hosts(top, room_, added);
      if (!again.empty()) {
        draft_.assume_of("a node that is listed again, such as {}, is on its first switch", again);
      }
    }
    std::uint64_t hosts = added.hosts.size();
    path += '/';
    for (std::size_t i = top.first_child; i < top.end_of_children; ++i) {
      hosts += add_places(groups_[children_[i]], path);
    }
    if (hosts == 0) {
      draft_.net.places.pop_back();
      return 0;
    }
    if (above.empty() && index > 0) {
      draft_.assume_of("switches with no common root, such as {}, still reach each other",
                       top.name.value);
    }
    place& whole = draft_.net.places[index];
    if (top.sums_up && !top.has_parent) {  // so that no node is lost, if no leaf has it
      add_new_hosts(top, room_in_sums_, whole);
      hosts += whole.hosts.size();
    }
    whole.uplink = {default_port.bits_per_second / 2 * std::max<std::uint64_t>(hosts, 2)};
    whole.downlink = whole.uplink;
    whole.assumed = true;
    return hosts;
  }

  const import_draft& draft_;
  name_index names_;
  name_index hosts_;
  std::vector<group> groups_;
  std::vector<int> children_;
  std::vector<std::string> listed_;
  std::size_t room_ = most_hosts;
  std::size_t room_in_sums_ = most_hosts;
  bool has_blocks_ = false;
};

}  // namespace coppice::detail
