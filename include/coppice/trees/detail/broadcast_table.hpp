#pragma once

#include <coppice/error.hpp>
#include <coppice/network/costs.hpp>
#include <coppice/tree.hpp>
#include <coppice/trees/detail/senders.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace coppice::detail {

/// The least times to inform every set of nodes:
///
///     F(i, A) = t[i] + min over non-empty C within A of max(F(i, A - C), G(C))
///     G(C)    = min over j in C of F(j, C - j)
///
/// Nodes of equal cost are interchangeable, so i and j are cost classes, and a set is a number
/// whose digits count its members of each class. Taking away a subset is then a subtraction.
class broadcast_table {
 public:
  broadcast_table(const costs& among, int root, std::uint64_t segment)
      : nodes_(among.size()), root_(root) {
    for (const int node : fastest_first(among, root, segment)) {
      members_[class_for(among.startup(node, segment))].push_back(node);
      refuse_if_too_large();
    }
    root_class_ = class_for(among.startup(root, segment));
    for (const std::vector<int>& members : members_) {
      unit_.push_back(sets_);
      sets_ *= static_cast<int>(members.size()) + 1;
    }
    fill();
  }

  tree best_tree() const {
    tree result(nodes_, root_);
    std::vector<int> used(classes());
    std::vector<int> class_of(nodes_, root_class_);
    std::vector<int> duty_of(nodes_);
    duty_of[root_] = sets_ - 1;
    std::vector<int> informed{root_};
    for (std::size_t next = 0; next < informed.size(); ++next) {
      const int sender = informed[next];
      for (int left = duty_of[sender]; left != 0;) {
        const int handed = best_part(class_of[sender], left);
        const int j = best_head(handed);
        const int child = members_[j][used[j]++];
        result.attach(sender, child);
        class_of[child] = j;
        duty_of[child] = handed - unit_[j];
        informed.push_back(child);
        left -= handed;
      }
    }
    return result;
  }

 private:
  static constexpr std::uint64_t most_steps = 250'000'000;

  int classes() const { return static_cast<int>(cost_.size()); }
  int count(int set, int j) const {
    return set / unit_[j] % (static_cast<int>(members_[j].size()) + 1);
  }
  duration f(int i, int set) const { return f_[set * classes() + i]; }

  int class_for(duration cost) {
    for (int j = 0; j < classes(); ++j) {
      if (cost_[j] == cost) return j;
    }
    cost_.push_back(cost);
    members_.emplace_back();
    return classes() - 1;
  }

  void refuse_if_too_large() const {
    std::uint64_t steps = classes() + 1;
    for (const std::vector<int>& members : members_) {
      steps = mul_div(steps, (members.size() + 1) * (members.size() + 2), 2);
    }
    if (steps > most_steps) {
      fail(errc::unsupported, {"the optimal tree of ", nodes_, " nodes with ", classes(),
                               " or more distinct start-up costs would take too long to find"});
    }
  }

  /// The non-empty subsets of `set`.
  std::vector<int> parts_of(int set) const {
    std::vector<int> parts{0};
    for (int j = 0; j < classes(); ++j) {
      const std::size_t more = parts.size() * count(set, j);
      for (std::size_t index = 0; index < more; ++index) parts.push_back(parts[index] + unit_[j]);
    }
    parts.erase(parts.begin());
    return parts;
  }

  /// The class j that attains G(set).
  int best_head(int set) const {
    int best = -1;
    for (int j = 0; j < classes(); ++j) {
      if (count(set, j) == 0) continue;
      if (best < 0 || f(j, set - unit_[j]) < f(best, set - unit_[best])) best = j;
    }
    return best;
  }

  duration after_handing(int i, int set, int part) const {
    return std::max(f(i, set - part), g_[part]);
  }

  /// The subset C that attains F(i, set).
  int best_part(int i, int set) const {
    int best = set;
    for (const int part : parts_of(set)) {
      if (after_handing(i, set, part) < after_handing(i, set, best)) best = part;
    }
    return best;
  }

  void fill() {
    f_.assign(sets_ * classes(), duration{0});
    g_.assign(sets_, duration{0});
    for (int set = 1; set < sets_; ++set) {
      const int head = best_head(set);
      g_[set] = f(head, set - unit_[head]);
      const std::vector<int> parts = parts_of(set);
      for (int i = 0; i < classes(); ++i) {
        duration least = forever;
        for (const int part : parts) least = std::min(least, after_handing(i, set, part));
        f_[set * classes() + i] = add(cost_[i], least);
      }
    }
  }

  int nodes_;
  int root_;
  int root_class_ = 0;
  int sets_ = 1;
  std::vector<duration> cost_;             // by class
  std::vector<std::vector<int>> members_;  // by class, without the root
  std::vector<int> unit_;                  // by class: the set of one member
  std::vector<duration> f_;
  std::vector<duration> g_;
};

}  // namespace coppice::detail
