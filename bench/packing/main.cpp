// How long the tree packer takes, and how near the bound it comes.
#include <coppice/trees/packed.hpp>

#include <packing/graphs.hpp>

#include <chrono>
#include <cstdio>
#include <exception>

namespace {

using namespace packing_samples;

/// A line for each alternative. Every hop has a delay of 1, so a packing's delay is its depth.
void report(const char* links, const resource_graph& graph) {
  for (const char* collective : {"broadcast", "allreduce", "allgather", "scatter"}) {
    const std::vector<demand> demands = demands_of(collective, graph.nodes);
    const auto start = std::chrono::steady_clock::now();
    const std::vector<packing> found = coppice::trees::packed{}.alternatives(graph, demands);
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    std::printf("%5d  %-16s %-10s %8.1f", graph.nodes, links, collective, time.count());
    for (auto each = found.rbegin(); each != found.rend(); ++each) {
      std::printf("%*d %6.0f %11.3f\n", each == found.rbegin() ? 7 : 50, slices_in(*each),
                  each->delay, each->rate / each->bound);
    }
  }
}

}  // namespace

int main() try {
  std::puts("sites  links            collective       ms  trees  depth  rate/bound");
  for (const int sites : {5, 50}) {
    report("even", mesh(sites));
    report("uneven", uneven(1, sites, 1, false));
    report("uneven, uplinks", uneven(1, sites, 1, true));
  }
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
