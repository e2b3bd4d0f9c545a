// Prints hashes of many packings and plans. Every compiler and set of flags must print the same.
#include <coppice/detail/base/hash.hpp>
#include <coppice/planners/automatic.hpp>
#include <coppice/trees/packed.hpp>

#include "../packing/graphs.hpp"
#include "../packing/networks.hpp"
#include "../support/random_network.hpp"

#include <bit>
#include <cinttypes>
#include <cstdio>
#include <exception>

namespace {

using namespace packing_samples;

std::uint64_t hash_of(const packing& result, std::uint64_t hash) {
  const auto add = [&](std::uint64_t value) { hash = coppice::detail::mix(hash, value); };
  for (const double value : {result.rate, result.bound, result.delay}) {
    add(std::bit_cast<std::uint64_t>(value));
  }
  for (const auto& slices : result.slices) {
    for (const packing::slice& slice : slices) {
      add(slice.share);
      add(slice.root);
      for (const int e : slice.in) add(e);
      for (const int e : slice.out) add(e);
    }
  }
  return hash;
}

void print(const char* name, const resource_graph& graph) {
  std::uint64_t hash = 0;
  for (const std::string_view collective : collectives) {
    const std::vector<demand> demands = demands_of(collective, graph.nodes);
    for (const packing& each : coppice::trees::packed{}.alternatives(graph, demands)) {
      hash = hash_of(each, hash);
    }
  }
  std::printf("%s, %d nodes: %016" PRIx64 "\n", name, graph.nodes, hash);
}

std::uint64_t hash_of(const coppice::network& net, const coppice::call& what, std::uint64_t hash) {
  using namespace coppice::detail;
  const planned made = coppice::automatic{}.plan(net, normalized(what, net.size()), 0);
  for (const auto& pace : made.plan.ranks.front().paces)
    hash = mix(hash, pace.limit.bits_per_second);
  return mix(hash, made.fingerprint);
}

void print_plans(int seed) {
  using coppice::collective;
  using enum collective;
  support::dice roll(seed);
  const coppice::network net = support::random_network(roll, 3 + seed, seed % 3 == 2);
  std::uint64_t hash = 0;
  for (const collective kind : {broadcast, allreduce, allgather, scatter, alltoall, scatterv,
                                allgatherv, reduce_scatterv, inclusive_scan, exclusive_scan}) {
    for (const int count : {1, 3'000, 1'000'000}) {
      std::vector<std::uint64_t> counts(coppice::detail::is_uneven(kind) ? net.size() : 0);
      for (std::uint64_t& each : counts) each = roll.one_in(4) ? 0 : roll.between(0, count);
      const coppice::call what{.kind = kind,
                               .count = static_cast<std::uint64_t>(count),
                               .element_size = 4,
                               .counts = counts};
      hash = hash_of(net, what, hash);
    }
  }
  std::printf("plans for %d ranks: %016" PRIx64 "\n", net.size(), hash);
}

/// Enough ranks to be planned level by level.
void print_large_plans() {
  support::dice roll(3);
  const coppice::network net = support::random_network(roll, 2100, true);
  std::uint64_t hash = 0;
  for (const std::uint64_t count : {1, 1'000'000}) {
    hash = hash_of(net, {coppice::collective::broadcast, count, 4}, hash);
    hash = hash_of(net, {coppice::collective::allreduce, count, 4}, hash);
  }
  std::printf("plans for %d ranks: %016" PRIx64 "\n", net.size(), hash);
}

/// Enough sites for their trees to be negotiated.
void print_negotiated_plans() {
  std::uint64_t hash = 0;
  for (const auto& description : {network_samples::cloud(81), network_samples::sparse(100, 3)}) {
    const coppice::network net(description);
    hash = hash_of(net, {coppice::collective::broadcast, 1U << 30U, 4}, hash);
    hash = hash_of(net, {coppice::collective::allreduce, 1U << 30U, 4}, hash);
  }
  std::printf("negotiated plans: %016" PRIx64 "\n", hash);
}

}  // namespace

int main() try {
  print("mesh", mesh(8));
  print("das", das());
  print("uplinks", six_uplinks());
  print("switches", two_switches());
  for (int seed = 0; seed < 32; ++seed) {
    print("uneven", uneven(seed, 3 + seed % 8, seed / 8 % 2 == 0 ? 1 : 3, seed < 16));
  }
  print("uneven", uneven(1, 24, 1, false));
  for (int seed = 0; seed < 12; ++seed) print_plans(seed);
  print_large_plans();
  print_negotiated_plans();
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
