// The places and links of a description, checked and numbered, and the ways between places.
#pragma once

#include <coppice/error.hpp>
#include <coppice/network/description.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <functional>
#include <map>
#include <queue>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace coppice::detail {

/// Throws for a mistake in a description, with the file and line where they are known.
[[noreturn]] inline void reject(const network_description& in, int line,
                                std::initializer_list<text_piece> cause) {
  std::string where = in.source.empty() ? "network" : in.source;
  if (line > 0) where += concat({": line ", line});
  fail(errc::invalid_network, {where, ": ", concat(cause)});
}

class place_graph {
 public:
  static constexpr int world = 0;  // the unnamed parent of all sites
  static constexpr int deepest = 32;

  struct node : place {  // with inherited values filled in, and without its members
    int parent = -1;
    int depth = 0;
    std::vector<int> children{};
    std::vector<int> links_out{};
  };

  struct directed_link : network_link {
    int tail = 0;
    int head = 0;
  };

  /// How messages get from one place to another.
  struct way {
    bool exists = true;
    int common = world;  // the innermost place that holds both ends
    duration latency{0};
    std::vector<int> links{};
  };

  explicit place_graph(const network_description& in) : direct_(in.routing == routing::direct) {
    nodes_.emplace_back();
    std::vector<bool> listed;
    for (const place& entry : in.places) {
      const int id = make_node(in, entry);
      listed.resize(nodes_.size());
      if (listed[id]) {
        reject(in, entry.line, {"duplicate place \"", entry.name, "\""});
      }
      listed[id] = true;
      static_cast<place&>(nodes_[id]) = entry;
      nodes_[id].ranks = {};
      nodes_[id].hosts = {};
      nodes_[id].slots = {};
    }
    for (std::size_t id = 1; id < nodes_.size(); ++id) {  // parents come first
      node& child = nodes_[id];
      const node& parent = nodes_[child.parent];
      if (!child.latency) child.latency = parent.latency;
      if (!child.port) child.port = parent.port;
      if (!child.startup) child.startup = parent.startup;
    }
    add_links(in);
  }

  const std::vector<node>& nodes() const { return nodes_; }
  const std::vector<directed_link>& links() const { return links_; }

  /// The place of that name, or -1.
  int find(const std::string& name) const {
    const auto found = ids_.find(name);
    return found == ids_.end() ? -1 : found->second;
  }

  int common_ancestor(int a, int b) const {
    while (a != b) {
      if (nodes_[a].depth < nodes_[b].depth) std::swap(a, b);
      a = nodes_[a].parent;
    }
    return a;
  }

  int site_of(int id) const {
    while (nodes_[id].depth > 1) id = nodes_[id].parent;
    return id;
  }

  bool contains(int outer, int inner) const { return common_ancestor(outer, inner) == outer; }

  way find_way(int from, int to) {
    way result{.common = common_ancestor(from, to)};
    bool forbidden = false;
    if (from != to) {
      const std::vector<int> starts = ends(from, result.common);
      const std::vector<int> goals = ends(to, result.common);
      const int link = most_specific_link(starts, goals);
      forbidden = link >= 0 && links_[link].bandwidth == rate{0};
      if (link >= 0 && !forbidden) {
        result.links = {link};
      } else if (direct_ && result.common == world) {
        forbidden = true;
      } else {
        result.links = quickest_path(starts, goals);
      }
    }
    for (const int link : result.links) result.latency = add(result.latency, links_[link].latency);
    if (result.links.empty()) {
      result.exists = !forbidden;
      result.latency =
          result.common == world ? std::max(inside(from), inside(to)) : inside(result.common);
    }
    return result;
  }

  /// By link, whether a way between two of `ends` may take it.
  std::vector<char> links_among(const std::vector<int>& ends) {
    std::vector<char> taken(links_.size());
    std::vector<int> traced_from(nodes_.size(), -1);
    for (const int start : ends) {
      const std::vector<path>& paths = paths_from(start);
      for (int at : ends) {
        if (const auto link = link_ids_.find({start, at}); link != link_ids_.end())
          taken[link->second] = 1;
        for (; paths[at].hops > 0 && traced_from[at] != start;
             at = links_[paths[at].last_link].tail) {
          traced_from[at] = start;
          taken[paths[at].last_link] = 1;
        }
      }
    }
    return taken;
  }

 private:
  /// The end of a path. Of equally quick ones the shorter wins, and then that of the lower links.
  struct path {
    duration latency = duration::max();  // until one is found; a real path's stops at `forever`
    int hops = 0;
    int last_link = -1;
  };

  duration inside(int id) const { return nodes_[id].latency.value_or(duration{0}); }

  int make_node(const network_description& in, const place& entry) {
    const std::string& name = entry.name;
    int id = world;
    for (std::size_t begin = 0; begin <= name.size();) {
      const std::size_t end = std::min(name.find('/', begin), name.size());
      if (end == begin) reject(in, entry.line, {"name \"", name, "\" has an empty part"});
      if (nodes_[id].depth == deepest) {
        reject(in, entry.line, {"name \"", name, "\" nests more than ", deepest, " deep"});
      }
      const auto [found, fresh] = ids_.emplace(name.substr(0, end), nodes_.size());
      if (fresh) {
        node added;
        added.name = found->first;
        added.parent = id;
        added.depth = nodes_[id].depth + 1;
        nodes_[id].children.push_back(found->second);
        nodes_.push_back(std::move(added));
      }
      id = found->second;
      begin = end + 1;
    }
    return id;
  }

  void add_links(const network_description& in) {
    const auto end_of = [&](const network_link& entry, const char* key, const std::string& name) {
      const int id = find(name);
      if (id < 0) reject(in, entry.line, {"link's ", key, " = \"", name, "\" is an unknown place"});
      return id;
    };
    for (const network_link& entry : in.links) {
      const int tail = end_of(entry, "from", entry.from);
      const int head = end_of(entry, "to", entry.to);
      if (tail == head) reject(in, entry.line, {"link joins \"", entry.from, "\" to itself"});
      if (!link_ids_.emplace(std::pair{tail, head}, -1).second) {
        reject(in, entry.line, {"duplicate link from \"", entry.from, "\" to \"", entry.to, "\""});
      }
    }
    for (const network_link& entry : in.links) {
      directed_link link{entry, find(entry.from), find(entry.to)};
      add_link(link);
      std::swap(link.from, link.to);
      std::swap(link.tail, link.head);
      if (!link_ids_.contains({link.tail, link.head})) add_link(link);
    }
  }

  void add_link(const directed_link& link) {
    const int id = static_cast<int>(links_.size());
    link_ids_[{link.tail, link.head}] = id;
    if (link.bandwidth != rate{0}) nodes_[link.tail].links_out.push_back(id);
    links_.push_back(link);
  }

  /// The places through which a member of `id` can leave for the rest of `common`.
  std::vector<int> ends(int id, int common) const {
    std::vector<int> chain{id};
    while (id != common && (id = nodes_[id].parent) != common) chain.push_back(id);
    return chain;
  }

  int most_specific_link(const std::vector<int>& starts, const std::vector<int>& goals) const {
    std::pair best{0, -1};  // minus the depth of both ends, and the link
    for (const int start : starts) {
      for (const int goal : goals) {
        const auto found = link_ids_.find({start, goal});
        if (found == link_ids_.end()) continue;
        best = std::min(best, {-nodes_[start].depth - nodes_[goal].depth, found->second});
      }
    }
    return best.second;
  }

  std::vector<int> quickest_path(const std::vector<int>& starts, const std::vector<int>& goals) {
    std::tuple<duration, int, std::vector<int>> best{duration::max(), 0, {}};
    for (const int start : starts) {
      if (nodes_[start].links_out.empty()) continue;
      const std::vector<path>& paths = paths_from(start);
      for (const int goal : goals) {
        std::vector<int> links(paths[goal].hops);
        for (int at = goal; paths[at].hops > 0; at = links_[paths[at].last_link].tail) {
          links[paths[at].hops - 1] = paths[at].last_link;
        }
        best = std::min(best, {paths[goal].latency, paths[goal].hops, std::move(links)});
      }
    }
    return std::get<2>(std::move(best));
  }

  /// Compares two paths of one length by the first links in which they differ.
  bool has_lower_links(const std::vector<path>& paths, int last, int other_last) const {
    while (links_[last].tail != links_[other_last].tail) {
      last = paths[links_[last].tail].last_link;
      other_last = paths[links_[other_last].tail].last_link;
    }
    return last < other_last;
  }

  const std::vector<path>& paths_from(int start) {
    paths_.resize(nodes_.size());
    std::vector<path>& paths = paths_[start];
    if (!paths.empty()) return paths;
    paths.resize(nodes_.size());
    paths[start].latency = duration{0};
    using stop = std::tuple<duration, int, int>;  // latency, hops and place
    std::priority_queue<stop, std::vector<stop>, std::greater<>> queue;
    for (queue.emplace(duration{0}, 0, start); !queue.empty();) {
      const auto [latency, hops, at] = queue.top();
      queue.pop();
      if (latency != paths[at].latency || hops != paths[at].hops) continue;
      for (const int id : nodes_[at].links_out) {
        const path longer{add(latency, links_[id].latency), hops + 1, id};
        path& known = paths[links_[id].head];
        const auto order =
            std::tie(longer.latency, longer.hops) <=> std::tie(known.latency, known.hops);
        if (std::is_lt(order)) queue.emplace(longer.latency, longer.hops, links_[id].head);
        if (std::is_lt(order) || (std::is_eq(order) && has_lower_links(paths, id, known.last_link)))
          known = longer;
      }
    }
    return paths;
  }

  bool direct_;
  std::vector<node> nodes_;
  std::vector<directed_link> links_;
  std::map<std::string, int> ids_;
  std::map<std::pair<int, int>, int> link_ids_;
  std::vector<std::vector<path>> paths_;  // by start, once searched
};

}  // namespace coppice::detail
