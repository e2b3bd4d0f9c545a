// A steered call is cut into chunks, and a policy chooses each chunk's way among the sites from
// what the links deliver. It has no clock and no socket. See docs/reference/steering.md.
#pragma once

#include <coppice/tree.hpp>
#include <coppice/units.hpp>

#include <concepts>
#include <functional>
#include <vector>

namespace coppice::steering {

inline constexpr int all_sites = -1;

/// What has to happen to a chunk. One from all sites is a sum of a part from each.
struct demand {
  int source = all_sites;
  int sink = all_sites;
};

/// How the links between a call's sites stand just now.
struct outlook {
  struct link {
    rate speed{};
    duration latency{0};
    duration wait{0};  ///< Until it would have carried all that it was dealt, and one chunk more.
  };

  int sites = 0;
  std::vector<link> links{};          ///< By sender, and then by receiver.
  std::vector<duration> uplinks{};    ///< The wait at what all links out of a site share,
  std::vector<duration> downlinks{};  ///< and all links into it.
  duration horizon{0};                ///< No chunk is dealt to a link that has a longer wait.
  duration remaining{0};              ///< About how long dealing will go on.

  const link& between(int from, int to) const { return links[from * sites + to]; }
};

/// Both trees have one root: the source, or the site that is to add up the parts.
struct route {
  tree in;   ///< Each site's part goes from child to parent. Only a sum has edges here.
  tree out;  ///< The chunk goes from parent to child, and must reach each sink.
};

/// Only the rank that deals a call runs its policy, so ranks need not agree on what it returns.
template <class Policy>
concept policy = std::copy_constructible<Policy> &&
                 requires(Policy& choose, const outlook& links, demand chunk) {
                   { choose(links, chunk) } -> std::same_as<route>;
                 };

using any_policy = std::function<route(const outlook&, demand)>;

}  // namespace coppice::steering
