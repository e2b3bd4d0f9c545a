// Slurm's topology.conf. Each switch, block or ring becomes a place.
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

class slurm_reader {
 public:
  static constexpr const char* keys =
      "switchname blockname ringname nodes switches linkspeed blocksizes";

  explicit slurm_reader(const import_draft& draft) : draft_(draft) {}

  [[gnu::cold]] void read(std::string& text) {
    read_lines(text);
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

 private:
  struct group {
    field name{};
    field nodes{};
    field switches{};
    std::size_t first_child = 0;  // in `children_`
    std::size_t end_of_children = 0;
    int height = 0;  // 0 before it is measured, and -1 meanwhile
    bool has_parent = false;
    bool placed = false;
  };

  static duration latency_at(int height) { return std::chrono::microseconds(10 + 10 * height); }

  [[gnu::cold]] void read_lines(std::string& text) {
    std::string_view rest = text;
    for (int line = 1; !rest.empty(); ++line) {
      const int first_line = line;
      std::string_view whole = take_line(rest);
      for (; whole.ends_with('\\'); ++line) {  // the next line continues it
        const char* const gap = &whole.back();
        const std::string_view more = take_line(rest);
        const char* const resume = more.empty() ? gap + 1 : more.data();
        std::fill_n(text.data() + (gap - text.data()), resume - gap, ' ');
        whole = {whole.data(), resume + more.size()};  // NOLINT(*-data-usage): a range
      }
      read_line(trimmed(whole), first_line);
    }
  }

  [[gnu::cold]] void read_line(std::string_view rest, int line) {
    group entry;
    while (!rest.empty()) {
      const field item = take_setting(rest, line);
      if (!is_among(item.key, keys)) {
        draft_.refuse_key(item,
                          "topology.conf has SwitchName, BlockName, RingName, Nodes, Switches, "
                          "LinkSpeed and BlockSizes");
      }
      if (has(item.value, "=")) draft_.refuse(item, "runs into the next key");
      if (is_among(item.key, "linkspeed blocksizes")) {
        draft_.assume("LinkSpeed, which has no unit, and BlockSizes are not used");
        continue;
      }
      field* slot = &entry.name;
      if (is_among(item.key, "nodes")) slot = &entry.nodes;
      if (is_among(item.key, "switches")) slot = &entry.switches;
      if (slot->line != 0) draft_.refuse(item, "repeats what this line has said");
      *slot = item;
    }
    if (entry.name.line == 0) {
      if (entry.nodes.line + entry.switches.line == 0) return;
      draft_.refuse(entry.nodes.line != 0 ? entry.nodes : entry.switches, "has no SwitchName");
    }
    const field& name = entry.name;
    if (const char* fault = fault_of_name(name.value)) draft_.refuse(name, fault);
    if (name.value.find_first_of("/[,") != std::string_view::npos)
      draft_.refuse(name, "must be one plain name");
    if (!names_.add(name.value)) draft_.refuse(name, "is defined twice");
    if (names_.size() > 65'536) draft_.refuse(name, "passes the limit of 65536 switches");
    if (!is_among(name.key, "switchname")) {
      has_blocks_ = true;
      draft_.assume("each block or ring is a switch, and one more switch joins them all");
    }
    groups_.push_back(entry);
  }

  /// Expands a list into `listed_`.
  [[gnu::cold]] void expand(const field& item) {
    listed_.clear();
    if (item.value.empty()) return;
    try {
      list_reader(item.value).append_hosts(listed_, room_);
    } catch (const error& complaint) {
      draft_.refuse(item, item.value, complaint);
    }
    room_ -= listed_.size();
  }

  [[gnu::cold]] void find_children(group& parent) {
    expand(parent.switches);
    parent.first_child = children_.size();
    for (const std::string& name : listed_) {
      const int child = names_.find(name);
      if (child < 0) draft_.refuse({parent.switches.key, name, parent.name.line}, "is not defined");
      groups_[child].has_parent = true;
      children_.push_back(child);
    }
    parent.end_of_children = children_.size();
  }

  [[gnu::cold]] void measure(group& top, int depth) {
    if (top.height > 0) return;
    if (top.height < 0) {
      draft_.refuse(top.name,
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
    if (height >= place_graph::deepest) draft_.refuse(top.name, "is among over 31 levels");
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
    if (path.size() > longest_name) draft_.refuse(top.name, "has a path of over 255 bytes");
    const std::size_t index = draft_.net.places.size();
    place& added = draft_.add_place(path, top.name.line);
    added.latency = latency_at(top.height);
    expand(top.nodes);
    for (std::string& host : listed_) {
      if (const char* fault = fault_of_name(host)) draft_.refuse(top.nodes, fault);
      if (hosts_.add(lower_case(host))) {
        added.hosts.push_back(std::move(host));
      } else {
        draft_.assume_of("a node that is listed again, such as {}, is on its first switch", host);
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
  bool has_blocks_ = false;
};

}  // namespace coppice::detail
