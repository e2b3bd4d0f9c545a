// A user's program that needs coppice-core alone.
#include <coppice/trees/fastest_node_first.hpp>
#include <coppice/trees/metrics.hpp>

int main() try {
  using namespace coppice;
  using namespace std::chrono_literals;
  const costs among = costs::from_startups({100us, 300us, 300us, 100us, 300us});
  const tree shape = trees::fastest_node_first{}(among, 0, 1024);
  return trees::startup_latency(shape, among, 1024) == 300us ? 0 : 1;
} catch (...) {
  return 1;
}
