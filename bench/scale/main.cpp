// What it costs one rank of a very large job to build its network, and to plan its part of a call.
// Usage: coppice-scale-bench [--network] [RANKS...]. With --network, it prints the network's file.
#include <coppice/detail/job/plan_cache.hpp>
#include <coppice/formats/network_writer.hpp>

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string>
#include <vector>

namespace {

using namespace coppice;
using detail::concat;

constexpr int sites = 50;

/// A full mesh whose links differ in latency and rate.
network_description sites_for(int ranks, int ranks_per_host) {
  using std::chrono::microseconds;
  network_description mesh;
  for (int site = 0; site < sites; ++site) {
    place& next = mesh.places.emplace_back();
    next.name = concat({"site", site});
    next.latency = microseconds(20);
    next.slots = {ranks_per_host};
    for (int host = 0; host < ranks / sites / ranks_per_host; ++host) {
      next.hosts.push_back(concat({"s", site, "n", host}));
    }
    for (int other = 0; other < site; ++other) {
      const std::uint64_t dice = detail::mix(site, other) >> 20U;
      mesh.links.push_back({next.name, mesh.places[other].name, microseconds(2000 + dice % 78'000),
                            rate{(50 + dice % 451) * 1'000'000}});
    }
  }
  return mesh;
}

void plan_one_part(int ranks, int ranks_per_host, const call& what) {
  const network net(sites_for(ranks, ranks_per_host));
  const int leader = net.size() / sites;  // of the second site; leaders have the most to do
  detail::plan_cache plans(leader, net, {});
  const auto plan = plans.find({what}, {}, {});
  rusage used{};
  getrusage(RUSAGE_SELF, &used);
  const auto seconds = [](timeval time) {
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
  };
  std::printf("%7d %9d  %-10s %9s %8.3f %8.1f  %-11s %6zu %6zu\n", net.size(), ranks_per_host,
              std::string(name_of(what.kind)).c_str(), detail::format_size(what.bytes()).c_str(),
              seconds(used.ru_utime) + seconds(used.ru_stime),
              static_cast<double>(used.ru_maxrss) / 1024, plan->algorithm.c_str(),
              plan->code.tasks.size(), plan->code.links.size());
}

/// A process of its own starts with nothing cached, and has its own peak of memory.
void in_new_process(int ranks, int ranks_per_host, const call& what) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    plan_one_part(ranks, ranks_per_host, what);
    std::fflush(stdout);
    std::_Exit(0);
  }
  int status = 1;
  if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0) {
    detail::fail(errc::system, {"the run with ", ranks, " ranks failed"});
  }
}

int ranks_in(const std::string& word) {
  const bool digits =
      !word.empty() && word.size() < 8 && word.find_first_not_of("0123456789") == std::string::npos;
  if (!digits || std::stoi(word) < 8 * sites) {
    detail::fail(errc::invalid_argument,
                 {"usage: coppice-scale-bench [--network] [RANKS...], with 400 ranks or more"});
  }
  return std::stoi(word);
}

}  // namespace

int main(int argc, char** argv) try {
  const bool describe = argc > 1 && std::string(argv[1]) == "--network";
  std::vector<int> sizes;
  for (int i = describe ? 2 : 1; i < argc; ++i) sizes.push_back(ranks_in(argv[i]));
  if (sizes.empty()) sizes = {100'000, 10'000};
  if (describe)
    return std::fputs(write_network(sites_for(sizes.front(), 8)).c_str(), stdout) < 0 ? 1 : 0;
  std::puts("  ranks  per host  call            size    CPU s      MiB  algorithm    tasks  peers");
  for (const int ranks : sizes) {
    for (const int ranks_per_host : {8, 1}) {
      for (const collective kind : {collective::broadcast, collective::allreduce}) {
        for (const std::uint64_t count : {1U, 1U << 17U, 1U << 27U}) {
          in_new_process(ranks, ranks_per_host, {kind, count, 8});
        }
      }
    }
  }
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
