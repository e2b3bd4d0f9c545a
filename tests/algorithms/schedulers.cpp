#include <coppice/schedulers/check.hpp>
#include <coppice/schedulers/combining.hpp>
#include <coppice/schedulers/contention.hpp>
#include <coppice/schedulers/link_scheduling.hpp>
#include <coppice/schedulers/ring.hpp>
#include <coppice/schedulers/routes.hpp>
#include <coppice/schedulers/simultaneous.hpp>
#include <coppice/schedulers/switch_ring.hpp>
#include <coppice/schedulers/two_switch.hpp>
#include <coppice/schedulers/validate.hpp>

#include <algorithm>
#include <vector>

#include "support.hpp"

using namespace coppice;
using namespace coppice::schedulers;
using namespace algorithm_tests;

namespace {

using numbers = std::vector<int>;
using transfer_list = std::vector<block_transfer>;

switch_graph in_a_line(const numbers& sizes) {
  switch_graph graph{static_cast<int>(sizes.size())};
  for (int id = 0; id < graph.switches; ++id) {
    graph.switch_of.insert(graph.switch_of.end(), sizes[id], id);
    if (id > 0) graph.links.push_back({id - 1, id});
  }
  return graph;
}

int steps(const transfer_list& transfers) {
  return transfers.empty() ? 0 : transfers.back().step + 1;
}

}  // namespace

TEST_CASE("every link scheduler keeps the laws") {
  CHECK_NOTHROW(check_link_scheduler(ring{}));
  CHECK_NOTHROW(check_link_scheduler(simultaneous{}));
  CHECK_NOTHROW(check_link_scheduler(combining{}));
  CHECK_NOTHROW(check_link_scheduler(switch_ring{}));
  CHECK_NOTHROW(check_link_scheduler(two_switch{}));
  CHECK_NOTHROW(check_link_scheduler(link_scheduling{}));
}

TEST_CASE("the checker names the law that a link scheduler breaks") {
  const auto rejects = [](const std::string& words, const auto& schedule) {
    check_fails(errc::invalid_argument, words, [&] { check_link_scheduler(schedule); });
  };
  rejects("'valid' with 1 switches and nodes on 0 0: node 0 never gets block 1",
          [](const switch_graph&) { return transfer_list{}; });
  int calls = 0;
  rejects("'deterministic'", [&](const switch_graph& graph) {
    return ++calls % 2 == 0 ? ring{}(graph) : simultaneous{}(graph);
  });
  rejects("'honest refusal'",
          [](const switch_graph&) -> transfer_list { throw error(errc::unsupported, "never"); });
}

TEST_CASE("an invalid allgather is rejected with its first fault") {
  const auto rejects = [](const std::string& words, const transfer_list& transfers) {
    check_fails(errc::invalid_schedule, words, [&] { validate(in_a_line({3}), transfers); });
  };
  rejects("is listed after step 1", {{1, 0, 1, {0}}, {0, 1, 2, {1}}});
  rejects("does not join", {{0, 0, 3, {0}}});
  rejects("has no blocks", {{0, 0, 1, {}}});
  rejects("sender's second", {{0, 0, 1, {0}}, {0, 0, 2, {0}}});
  rejects("receiver's second", {{0, 0, 2, {0}}, {0, 1, 2, {1}}});
  rejects("block 0, which its sender does not hold", {{0, 0, 1, {0}}, {0, 1, 2, {0}}});
  rejects("block 7, which its sender does not hold", {{0, 0, 1, {7}}});
  rejects("block 0, which its receiver holds", {{0, 0, 1, {0}}, {1, 0, 1, {0}}});
}

TEST_CASE("vectors: allgather") {
  for (const auto& entry : vectors("allgather")) {
    INFO(entry.dump());
    const switch_graph graph = in_a_line(entry["sizes"].get<numbers>());
    const auto check_link_schedule = [&](const transfer_list& transfers) {
      CHECK_NOTHROW(validate(graph, transfers));
      CHECK_FALSE(find_contention(graph, transfers).has_value());
      CHECK(std::ssize(transfers) == entry["messages"].get<int>());
      CHECK(steps(transfers) == entry["ls_steps"].get<int>());
      numbers entering(graph.switches);
      for (const block_transfer& transfer : transfers) {
        const int to = graph.switch_of[transfer.to];
        if (graph.switch_of[transfer.from] != to) ++entering[to];
      }
      CHECK(entering == entry["blocks_into_switch"].get<numbers>());
    };
    check_link_schedule(link_scheduling{}(graph));
    if (graph.switches <= 2) check_link_schedule(two_switch{}(graph));
    CHECK(steps(ring{}(graph)) == entry["ring_steps"].get<int>());
    CHECK(steps(combining{}(graph)) == entry["combining_steps"].get<int>());
  }
}

TEST_CASE("switch-ordered schedules share no link of the tree, wherever the nodes are") {
  dice random(1);
  for (int trial = 0; trial < 100; ++trial) {
    switch_graph graph{1 + random.below(8), numbers(1 + random.below(20))};
    for (int& id : graph.switch_of) id = random.below(graph.switches);
    for (int id = 1; id < graph.switches; ++id) {
      graph.links.push_back({id, random.below(id)});
      if (random.below(3) == 0) graph.links.push_back({id, random.below(graph.switches)});
    }
    numbers sizes(graph.switches);
    for (const int id : graph.switch_of) ++sizes[id];
    int most_steps = 0;
    for (const int n : sizes) {
      if (n > 0) most_steps = std::max(most_steps, (graph.nodes() + n - 1) / n * n);
    }
    for (const transfer_list& transfers : {switch_ring{}(graph), link_scheduling{}(graph)}) {
      CHECK_NOTHROW(validate(graph, transfers));
      CHECK_FALSE(find_contention(graph, transfers).has_value());
      CHECK(steps(transfers) <= most_steps);
    }
  }
}

TEST_CASE("the first receiver of a stage is the first sender of the next") {
  const transfer_list transfers = link_scheduling{}(in_a_line({3, 3, 3}));
  const auto has = [&](const block_transfer& wanted) {
    return std::ranges::find(transfers, wanted) != transfers.end();
  };
  CHECK(has({0, 0, 5, {0}}));
  CHECK(has({3, 5, 6, {0}}));
}

TEST_CASE("contention is reported with its link and step") {
  const switch_graph scattered{2, {0, 1, 0, 1}, {{0, 1}}};
  CHECK(find_contention(scattered, ring{}(scattered)) == contention{0, 0, 1});
  const switch_graph halves = in_a_line({2, 2});
  CHECK(find_contention(halves, simultaneous{}(halves)) == contention{1, 0, 1});
  CHECK(switch_ring{}(halves) == ring{}(halves));
}

TEST_CASE("routes are shortest, follow the tree, or never go up after going down") {
  const switch_graph pentagon{5, {0}, {{0, 1}, {0, 2}, {1, 3}, {2, 4}, {3, 4}}};
  const switch_routes shortest(pentagon, switch_routing::shortest);
  const switch_routes along_tree(pentagon, switch_routing::along_tree);
  const switch_routes up_down(pentagon, switch_routing::up_down);
  CHECK(shortest.between(3, 2) == numbers{3, 4, 2});
  CHECK(up_down.between(3, 2) == numbers{3, 1, 0, 2});
  CHECK(up_down.between(4, 1) == numbers{4, 3, 1});
  CHECK(along_tree.between(4, 1) == numbers{4, 2, 0, 1});
  CHECK(up_down.between(4, 4) == numbers{4});
  check_fails(errc::invalid_argument, "5 switches", [&] { shortest.between(0, 5); });
}

TEST_CASE("a switch graph must be well formed, and join its nodes") {
  check_fails(errc::invalid_network, "at least one node", [] { ring{}({}); });
  check_fails(errc::invalid_network, "node 1 is on switch 2", [] { combining{}({2, {0, 2}}); });
  check_fails(errc::invalid_network, "link 0", [] { switch_ring{}({2, {0, 1}, {{0, -1}}}); });
  check_fails(errc::invalid_network, "no links join", [] { link_scheduling{}({2, {0, 1}}); });
  check_fails(errc::unsupported, "3 switches", [] { two_switch{}(in_a_line({1, 1, 1})); });
  CHECK(link_scheduling{}({3, {2, 1}, {{1, 2}}}).size() == 2);  // switch 0 is idle and cut off
  CHECK(two_switch{}(in_a_line({2, 0, 1})).size() == 6);
}
