// Two binary trees over the hosts, each with half of the data, in which a host that forwards in one
// is a leaf in the other (after Sanders, Speck and Träff). So no port sends more than one copy, as
// in a chain, but the depth is logarithmic. Here the same holds for every place: one copy enters
// it, and at most one leaves.
#pragma once

#include <coppice/planners/detail/forest.hpp>
#include <coppice/planners/detail/teams.hpp>
#include <coppice/tree.hpp>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace coppice::detail {

class two_trees {
 public:
  two_trees(const topology& net, int root)
      : net_(net),
        root_(root),
        hosts_(host_teams(net)),
        root_host_(put_first(hosts_, net, root)),
        parts_(net.places().size()),
        trees_{tree(net.size(), root), tree(net.size(), root)} {
    for (int index = 0; index < std::ssize(hosts_); ++index) {
      int part = ~index;
      for (int id = net.place_of(hosts_[index].front()); id >= 0; id = net.places()[id].parent) {
        parts_[id].push_back(std::exchange(part, id));
        if (parts_[id].size() > 1) break;
      }
    }
    join(place_graph::world, 1);
    for (const team& ranks : hosts_) {
      for (std::size_t i = 1; i < ranks.size(); ++i) {
        for (tree& shape : trees_) shape.attach(ranks[(i - 1) / 2], ranks[i]);
      }
    }
  }

  forest recipe_for(collective kind) const {
    forest result;
    forest::group& all = result.groups.emplace_back();
    for (const tree& shape : trees_) {
      forest::slice& one = all.slices.emplace_back();
      if (reduces(kind)) one.in = flatten(shape);
      if (kind != collective::reduce) one.out = flatten(shape);
    }
    return result;
  }

 private:
  /// How one tree passes through a host or a place.
  struct passage {
    int entry = 0;
    std::vector<int> exits{};  // a rank for each child that it can still take
  };

  using passages = std::array<passage, 2>;

  bool holds_root(int part) const {
    return part < 0 ? ~part == root_host_ : net_.graph().contains(part, net_.place_of(root_));
  }

  /// A part has two exits: so many in the first tree, and the rest in the second.
  passages join(int part, int first_exits) {
    const std::array<int, 2> exits{first_exits, 2 - first_exits};
    if (part < 0) {
      const int rank = hosts_[~part].front();
      return {{{rank, std::vector(exits[0], rank)}, {rank, std::vector(exits[1], rank)}}};
    }
    std::vector<int>& inner = parts_[part];
    const bool rooted = holds_root(part);
    if (rooted) {
      std::iter_swap(inner.begin(), std::find_if(inner.begin(), inner.end(),
                                                 [&](int one) { return holds_root(one); }));
    }
    std::array<std::vector<passage>, 2> members;
    int left = static_cast<int>(inner.size()) - 1 + first_exits;
    for (const int one : inner) {
      const int share = rooted && one == inner.front() ? 1 : std::min(left, 2);
      left -= share;
      passages made = join(one, share);
      for (const int which : {0, 1}) members[which].push_back(std::move(made[which]));
    }
    std::reverse(members[1].begin() + (rooted ? 1 : 0), members[1].end());
    return {link(trees_[0], members[0], exits[0]), link(trees_[1], members[1], exits[1])};
  }

  /// Those with exits come first. The whole keeps the earliest exits that its members can spare.
  static passage link(tree& shape, const std::vector<passage>& members, std::size_t exits) {
    passage whole{members.front().entry};
    std::vector<int> open;
    std::size_t next = 0;
    for (const passage& member : members) {
      if (&member != &members.front()) shape.attach(open[next++], member.entry);
      open.insert(open.end(), member.exits.begin(), member.exits.end());
      const std::size_t needed = &member == &members.back() ? 0 : 1;
      while (whole.exits.size() < exits && open.size() - next > needed) {
        whole.exits.push_back(open[next++]);
      }
    }
    return whole;
  }

  const topology& net_;
  int root_;
  std::vector<team> hosts_;
  int root_host_;
  std::vector<std::vector<int>> parts_;  // by place: places, and the complements of hosts' indices
  std::array<tree, 2> trees_;
};

/// What they take to cross between the `outer_teams` alone, whose links they pay no heed to.
inline duration least_time_of_two_trees(const topology& net, std::vector<team> teams,
                                        const call& what) {
  const int root = put_first(teams, net, what.root);
  std::vector<int> leaders;
  leaders.reserve(teams.size());
  for (const team& members : teams) leaders.push_back(members.front());
  const topology among(net, leaders);
  const forest trees = two_trees(among, root).recipe_for(collective::broadcast);
  duration longest{0};
  for (const forest::slice& one : trees.groups.front().slices) {
    std::vector<duration> reached(leaders.size());
    for (const rank_tree::edge& e : one.out.edges) {
      const route way = reduces(what.kind) ? among.route_between(e.child, e.parent)
                                           : among.route_between(e.parent, e.child);
      if (!way.exists()) continue;
      reached[e.child] = add(reached[e.parent], way.latency());
      longest = std::max({longest, reached[e.child], among.gap(way, what.bytes() / 2)});
    }
  }
  return longest;
}

}  // namespace coppice::detail
