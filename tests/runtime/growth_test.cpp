// How the members of a group get through grow() when some die in it, in simulated time.
#include <doctest/doctest.h>

#include <map>
#include <memory>
#include <vector>

#include "checked_job.hpp"

namespace growth_test {
namespace {

using namespace coppice;
using namespace std::chrono_literals;
using namespace support;

/// Somebody always waits, and is never let in.
class stuck_door final : public detail::entrance {
 public:
  bool has_callers(detail::job_group& among) override { return among.rank() == 0; }

  std::shared_ptr<detail::job_group> admit(detail::job_group& among) override {
    const detail::invocation barrier;
    among.run({&barrier, 1}, {});
    return nullptr;
  }
};

TEST_CASE("the next step recovers from a loss in grow, however far each survivor had got") {
  int failures = 0;
  for_each_seed(40, [&](dice& roll) {
    const int ranks = roll.between(3, 6);
    const bool has_door = !roll.one_in(3);
    simulated_job job(flat_network(ranks), roll, {{.timeout = 4s}});
    job.kill(roll.between(0, ranks - 1), 100us * roll.between(0, 400), false);
    std::map<int, std::vector<int>> sizes;
    REQUIRE(job.run([&](communicator& comm) {
      const int me = comm.rank();
      if (has_door) {
        dynamic_cast<detail::job_group&>(backend_of(comm))
            .use_entrance(std::make_shared<stuck_door>());
      }
      for (int step = 0; step < 4; ++step) {
        try {
          comm = comm.grow();
        } catch (const error& why) {
          failures += why.code() == errc::peer_failed ? 1 : 0;
        }
        int count = 1;
        comm.run_step([&] { comm.allreduce(count, std::plus{}); }, count);
        sizes[me].push_back(count);
      }
      job.serve(comm, 1s);
    }));
    std::erase_if(sizes, [&](const auto& each) { return job.died(each.first); });
    for (const auto& [rank, history] : sizes) {
      CHECK(history == sizes.begin()->second);
      CHECK(history.back() >= ranks - 1);
    }
  });
  WARN(failures > 0);
}

}  // namespace
}  // namespace growth_test
