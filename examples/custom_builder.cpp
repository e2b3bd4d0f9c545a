// A tree builder of your own, checked, verified, simulated and run.
//
// coppice run -n 4 custom_builder [PICTURE.svg]
#include <coppice/connect.hpp>
#include <coppice/planners/pipelined.hpp>
#include <coppice/schedule/render.hpp>
#include <coppice/schedule/simulate.hpp>
#include <coppice/schedule/verify.hpp>
#include <coppice/trees/check.hpp>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <numeric>
#include <vector>

/// A chain that always goes on to the node that a segment reaches soonest.
struct nearest_neighbour {
  coppice::tree operator()(const coppice::costs& among, int root, std::uint64_t segment) const {
    coppice::tree chain(among.size(), root);
    std::vector<int> waiting(among.size());
    std::iota(waiting.begin(), waiting.end(), 0);
    std::erase(waiting, root);
    for (int last = root; !waiting.empty();) {
      const auto time_to = [&](int node) {
        return among.gap(last, node, segment) + among.latency(last, node);
      };
      // Ties go to the lowest node, so every rank builds the same tree.
      const auto next = std::min_element(waiting.begin(), waiting.end(),
                                         [&](int a, int b) { return time_to(a) < time_to(b); });
      chain.attach(last, *next);
      last = *next;
      waiting.erase(next);
    }
    return chain;
  }
};

using my_planner = coppice::pipelined<nearest_neighbour, coppice::segmenters::plogp>;

/// None of this needs a job.
void try_on_paper(const char* picture) {
  using namespace std::chrono_literals;
  coppice::check_tree_builder(nearest_neighbour{});

  const coppice::network two_sites({
      .places = {{.name = "east", .ranks = {0, 2, 4}}, {.name = "west", .ranks = {1, 3, 5}}},
      .links = {{.from = "east", .to = "west", .latency = 20ms, .bandwidth = {80'000'000}}},
  });
  const coppice::schedule plan = coppice::make_schedule(
      my_planner{}, two_sites, {.kind = coppice::collective::broadcast, .count = 10'000'000});
  coppice::verify(plan);
  const std::chrono::duration<double> time = coppice::simulate(plan, two_sites).time;
  std::printf("10 MB would cross two sites in %.2f s\n", time.count());
  if (picture) std::ofstream(picture) << coppice::to_svg(plan, two_sites);
}

int main(int argc, char** argv) try {
  coppice::communicator comm = coppice::connect();
  if (comm.rank() == 0) try_on_paper(argc > 1 ? argv[1] : nullptr);

  std::vector<int> data(100'000);
  if (comm.rank() == 0) std::iota(data.begin(), data.end(), 1);
  comm.broadcast(data, 0, {.planner = my_planner{}});
  std::printf("rank %d has the sum %lld\n", comm.rank(),
              std::accumulate(data.begin(), data.end(), 0LL));
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
