// How near the bound the default planner comes on generated networks, and what planning costs.
#include <coppice/detail/job/plan_cache.hpp>
#include <coppice/detail/packing/bound.hpp>
#include <coppice/schedule/simulate.hpp>

#include <packing/networks.hpp>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <exception>
#include <numeric>
#include <string>
#include <vector>

namespace {

using namespace coppice;
namespace samples = network_samples;
using detail::seconds;

constexpr const char* usage =
    "usage: coppice-plans-bench [counts | cloud|mesh|even|thin|sparse|uplinks|slurm SITES MIB]";

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

network_description generated(const std::string& kind, int size) {
  if (kind == "cloud") return samples::cloud(size);
  if (kind == "mesh") return samples::full_mesh(size, 50, 500);
  if (kind == "even") return samples::full_mesh(size, 100, 100);
  if (kind == "thin") return samples::sparse(size, 1);
  if (kind == "sparse") return samples::sparse(size, 3);
  if (kind == "uplinks") return samples::uplinks(size);
  if (kind == "slurm") return samples::slurm_tree(size);
  detail::fail(errc::invalid_argument, {usage});
}

double simulated(const detail::candidate& entry, const network& net, const call& what) {
  const detail::planned all = detail::build(*entry.how, topology_of(net), what, entry.segment,
                                            detail::builder::everyone, {});
  return seconds(simulate(all.plan, net).time);
}

void report(const std::string& kind, int size, std::uint64_t mebibytes) {
  for (const collective which : {collective::broadcast, collective::allreduce}) {
    const network net(generated(kind, size));  // with no route known yet
    const detail::topology& model = topology_of(net);
    const call what{which, mebibytes << 20U};
    const double start = cpu_seconds();
    detail::chooser planner(net);
    detail::contest field = planner.hold_contest(what);
    const detail::candidate& best = field.decide();
    detail::build(*best.how, model, what, best.segment, 0, {});
    const double spent = cpu_seconds() - start;
    const double bound = seconds(detail::bound_of(model, which, what.bytes(), 0).time);
    std::printf("%-8s %6d %6d  %-10s %6.2f %8.3f %9.2f %10.2f  %s %s\n", kind.c_str(), size,
                static_cast<int>(mebibytes), std::string(name_of(which)).c_str(), spent, bound,
                seconds(best.period) / bound, simulated(best, net, what) / bound,
                std::string(best.family).c_str(), best.variant.c_str());
    std::fflush(stdout);
  }
}

/// The default plan's time ÷ that of one which is packed and chosen for just these counts.
double beside_exact(const network& net, const call& asked) {
  const call what = detail::normalized(asked, net.size());
  detail::contest field(topology_of(net), what, {}, 0);
  detail::layering layers(net, what);
  detail::fixed_shapes(field, net, what).enter_all();
  detail::packed_shapes(net).enter_all(field, layers, what);
  const detail::candidate& exact = field.decide();
  const auto time_of = [&](detail::planned made) {
    return seconds(simulate(detail::as_asked(std::move(made.plan), asked), net).time);
  };
  constexpr int everyone = detail::builder::everyone;
  return time_of(detail::chooser(net).plan(what, everyone)) /
         time_of(detail::build(*exact.how, topology_of(net), what, exact.segment, everyone, {}));
}

/// Counts lie up to `spread` percent from their mean, and move by up to 2% in each call.
void report_counts(const network& net, collective kind, std::uint64_t mebibytes, int spread) {
  constexpr int calls = 50;
  constexpr int first_few = 5;
  samples::dice roll(spread);
  std::vector<std::uint64_t> usual(net.size());
  for (auto& count : usual)
    count = (mebibytes << 20U) * (100 + roll.between(-spread, spread)) / 100;
  const bool multicast = kind == collective::broadcast;
  std::vector<int> members(multicast ? net.size() - 2 : 0);
  std::iota(members.begin(), members.end(), 0);
  detail::plan_cache plans(3, net, {});
  std::vector<std::uint64_t> counts = usual;
  call what;
  double start = 0;
  for (int step = -first_few; step < calls; ++step) {
    if (step == 0) start = cpu_seconds();
    for (int rank = 0; rank < net.size(); ++rank) {
      counts[rank] = usual[rank] * (10'000 + roll.between(-200, 200)) / 10'000;
    }
    what = multicast ? call{kind, counts[0]} : call{.kind = kind, .counts = counts};
    plans.find({what}, {}, members);
  }
  const double each = (cpu_seconds() - start) / calls;
  std::printf("%-16s %4d %6d%% %8.2f", multicast ? "multicast" : std::string(name_of(kind)).c_str(),
              static_cast<int>(mebibytes), spread, each * 1e3);
  if (!multicast) std::printf(" %11.3f", beside_exact(net, what));
  std::puts("");
}

void report_counts() {
  using enum collective;
  const network net(samples::full_mesh(20, 50, 500));
  std::puts("among 20 sites    MiB  spread   CPU ms  time/exact");
  for (const std::uint64_t mebibytes : {1, 16}) {
    for (const collective kind : {allgatherv, reduce_scatterv, scatterv}) {
      for (const int spread : {0, 40, 90}) report_counts(net, kind, mebibytes, spread);
    }
    report_counts(net, broadcast, mebibytes, 0);
  }
}

int number_in(const std::string& word) {
  const bool digits =
      !word.empty() && word.size() < 7 && word.find_first_not_of("0123456789") == std::string::npos;
  if (!digits || std::stoi(word) < 2) detail::fail(errc::invalid_argument, {usage});
  return std::stoi(word);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 1 && words[0] == "counts") {
    report_counts();
    return 0;
  }
  if (!words.empty() && words.size() != 3) detail::fail(errc::invalid_argument, {usage});
  std::puts("network   sites    MiB  call        CPU s  bound s  busiest/b  simulated/b  plan");
  if (!words.empty()) {
    report(words[0], number_in(words[1]), number_in(words[2]));
    return 0;
  }
  for (const char* kind : {"cloud", "mesh", "thin", "sparse", "uplinks"}) {
    for (const int sites : {64, 65, 200, 1000}) report(kind, sites, 4096);
  }
  report("slurm", 10'000, 256);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
