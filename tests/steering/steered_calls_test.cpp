// Steered calls of the real communicator, in simulated time.
#include <coppice/planners/automatic.hpp>
#include <coppice/runtime/broadcast_stream.hpp>
#include <coppice/steering/cheapest.hpp>

#include <doctest/doctest.h>

#include <numeric>
#include <set>

#include "../runtime/checked_job.hpp"
#include "sites.hpp"

namespace steered_calls_test {

using namespace coppice;
using namespace std::chrono_literals;
using namespace support;

network even_sites(int sites, int ranks_each, int megabits = 50) {
  return network(sites_with(std::vector(sites, std::vector(sites, megabits)), 2ms, ranks_each));
}

bool was_steered(const communicator& comm) {
  return backend_of(comm).last_plan().algorithm == "steered";
}

/// Any route that is valid.
struct wandering {
  dice roll;

  steering::route operator()(const steering::outlook& links, steering::demand chunk) {
    const bool sum = chunk.source == steering::all_sites;
    const int root = sum ? roll.between(0, links.sites - 1) : chunk.source;
    return {sum ? any_tree(links.sites, root) : tree(links.sites, root),
            any_tree(links.sites, root)};
  }

  tree any_tree(int sites, int root) {
    std::vector<int> order{root};
    for (int site = 0; site < sites; ++site) {
      if (site != root)
        order.insert(order.begin() + roll.between(1, static_cast<int>(order.size())), site);
    }
    tree shape(sites, root);
    for (int at = 1; at < sites; ++at) shape.attach(order[roll.between(0, at - 1)], order[at]);
    return shape;
  }
};

TEST_CASE("every collective is right by any routes, through windows of any size") {
  for_each_seed(120, [](dice& roll) {
    const network net = even_sites(roll.between(2, 4), roll.between(1, 3), roll.between(2, 200));
    checked_job job(net, roll,
                    {{.pacing = false}, {.window_budget = roll.one_in(2) ? 1U : 1U << 20U}});
    for (int turn = 0; turn < 3; ++turn) {
      call what = random_call(roll, net.size());
      what.order = operand_order::any;
      const bool in_place = what.kind == collective::allreduce && roll.one_in(2);
      for (int rank = 0; rank < net.size(); ++rank) {
        scripted_job::act next = job.collective_at(rank, what, in_place);
        next.how.steering = wandering{roll};
        if (turn == 0) next.how.steering = steering::cheapest<>{};
        next.overlaps_next = roll.one_in(2);
        next.pause = 1ms * roll.between(-200, 100);
        job.add(rank, next);
      }
    }
    REQUIRE(job.run());
    job.check_no_failure();
    CHECK(job.completed == 3 * net.size());
  });
}

TEST_CASE("uneven calls, multicasts and streams are steered") {
  dice roll(1);
  simulated_job job(even_sites(3, 2), roll);
  REQUIRE(job.run([](communicator& comm) {
    const options how{.steering = wandering{dice(2)}};
    const std::vector<std::uint64_t> counts{9000, 0, 1, 40000, 0, 7};
    const std::uint64_t before =
        std::accumulate(counts.begin(), counts.begin() + comm.rank(), std::uint64_t{0});
    std::vector<int> whole(49008);
    std::iota(whole.begin(), whole.end(), 0);
    const std::vector<int> block(&whole[before], &whole[before] + counts[comm.rank()]);
    std::vector<int> mine(block.size());
    std::vector<int> all(whole.size());
    comm.scatterv(whole, counts, mine, 4, how);
    CHECK((was_steered(comm) && mine == block));
    comm.allgatherv(block, all, counts, how);
    CHECK((was_steered(comm) && all == whole));
    all.assign(all.size(), 0);
    comm.gatherv(block, all, counts, 5, how);
    CHECK((was_steered(comm) && (comm.rank() != 5 || all == whole)));
    comm.reduce_scatterv(whole, mine, counts, std::plus{}, how);
    for (int& sum : mine) sum -= 5 * (sum / 6);
    CHECK((was_steered(comm) && mine == block));

    all = comm.rank() == 4 ? whole : std::vector<int>(whole.size());
    const bool is_member = comm.rank() != 0 && comm.rank() != 2;
    comm.multicast(all, 4, std::vector{1, 3, 5}, how);
    CHECK((!is_member || was_steered(comm)));
    CHECK((all == whole) == is_member);

    std::vector<int> lengthy(400'000);
    const stream_options chunks{.chunk_size = 300'000, .depth = 2};
    if (comm.rank() == 1) {
      std::iota(lengthy.begin(), lengthy.end(), 0);
      broadcast_writer stream(comm, chunks);
      stream.write(lengthy);
      CHECK(was_steered(comm));
      stream.close();
    } else {
      broadcast_reader stream(comm, 1, chunks);
      CHECK(stream.read(lengthy) == 1'600'000);
      CHECK(stream.read(all) == 0);
      CHECK(std::accumulate(lengthy.begin(), lengthy.end(), 0L) == 399'999L * 200'000);
    }
  }));
}

TEST_CASE("a sum of floats has the same bits by any routes, and whatever has been learnt") {
  std::set<std::vector<float>> lengthy;
  std::set<std::vector<float>> brief;
  for_each_seed(3, [&](dice& roll) {
    simulated_job job(network(without_rates(sites_with({{0, 9, 9}, {9, 0, 9}, {9, 9, 0}}, 2ms, 2))),
                      roll);
    REQUIRE(job.run([&](communicator& comm) {
      dice values(comm.rank());
      std::vector<float> in(100'000);
      for (float& x : in) x = static_cast<float>(values.between(-99'999, 99'999)) / 7;
      for (int turn = 0; turn < 3; ++turn) {
        std::vector<float> out(in.size());
        comm.allreduce(in, out, std::plus{},
                       turn == 1 ? options{.steering = wandering{roll}} : options{});
        CHECK(was_steered(comm));
        lengthy.insert(out);
        out.resize(20'000);
        comm.allreduce(std::span(in).first(out.size()), out, std::plus{});
        brief.insert(out);
      }
      CHECK(backend_of(comm).job_network().bandwidth(0, 1) != detail::assumed_rate);
    }));
  });
  CHECK(lengthy.size() == 1);
  CHECK(brief.size() == 1);
}

TEST_CASE("all ranks plan for what was learnt from the same call on, whatever forms they use") {
  for_each_seed(10, [](dice& roll) {
    simulated_job job(network(without_rates(sites_with({{0, 9, 9}, {9, 0, 9}, {9, 9, 0}}, 2ms))),
                      roll);
    std::vector<std::set<rate>> believed(6);
    REQUIRE(job.run([&](communicator& comm) {
      std::vector<int> data(100'000);
      for (int turn = 0; turn < 6; ++turn) {
        if (turn < 4 && roll.one_in(3)) {
          const request pending = comm.ibroadcast(data, turn % 3);
          comm.barrier();
        } else {
          comm.broadcast(data, turn % 3);
          comm.barrier();
        }
        believed[turn].insert(backend_of(comm).job_network().bandwidth(0, 1));
      }
    }));
    for (const std::set<rate>& among_ranks : believed) CHECK(among_ranks.size() == 1);
    CHECK(*believed.front().begin() == detail::assumed_rate);
    CHECK(*believed.back().begin() != detail::assumed_rate);
  });
}

TEST_CASE(
    "brief calls follow their plan once the file is borne out, and are steered if it is not") {
  // The pipes have no rate, so any file that holds calls back understates them.
  for (const int megabits : {1, 1000}) {
    dice roll(1);
    simulated_job job(network(sites_with({{0, megabits}, {megabits, 0}}, 10us)), roll);
    job.longest_delay = 0ms;
    REQUIRE(job.run([&](communicator& comm) {
      std::vector<char> data(megabits == 1 ? 1'000'000 : 300'000);
      int steered = 0;
      for (int turn = 0; turn < 18; ++turn) {
        comm.broadcast(data, 0);
        steered += was_steered(comm) ? 1 : 0;
      }
      CHECK(steered == (megabits == 1 ? 18 : 3));
    }));
  }
}

TEST_CASE("ranks that only poll now and then still move many chunks each time") {
  dice roll(1);
  simulated_job job(network(without_rates(sites_with({{0, 9, 9}, {9, 0, 9}, {9, 9, 0}}, 2ms))),
                    roll);
  job.longest_delay = 0ms;
  REQUIRE(job.run([&](communicator& comm) {
    std::vector<int> data(1U << 20U, 1);
    request pending = comm.iallreduce(data, std::plus{});
    int polls = 0;
    for (; !pending.test(); ++polls) job.compute(50ms);
    CHECK(polls < 60);
    CHECK(data.back() == 3);
  }));
}

TEST_CASE("with steering off, or a planner named, a call follows its plan") {
  dice roll(1);
  simulated_job job(network(without_rates(sites_with({{0, 9}, {9, 0}}, 2ms))), roll);
  REQUIRE(job.run([](communicator& comm) {
    std::vector<int> data(100'000);
    comm.broadcast(data, 0, {automatic{}});
    CHECK(!was_steered(comm));
    comm.broadcast(data, 0);
    CHECK(was_steered(comm));
    backend_of(comm).steer(false);
    communicator part = comm.group(std::vector{1, 0});
    for (communicator* each : {&comm, &part}) {
      each->broadcast(data, 0);
      CHECK(!was_steered(*each));
    }
  }));
}

TEST_CASE("a policy that throws, or ranks that differ, end a steered call everywhere") {
  for (const bool throws : {true, false}) {
    dice roll(1);
    checked_job job(even_sites(3, 2), roll);
    for (int rank = 0; rank < 6; ++rank) {
      scripted_job::act next =
          job.collective_at(rank, {collective::allreduce, 5000, sizeof(affine)});
      if (throws || rank != 1) next.how.steering = steering::cheapest<>{};
      if (throws)
        next.how.steering = [](const auto&, auto) -> steering::route {
          throw error(errc::unsupported, "no");
        };
      job.add(rank, next);
    }
    REQUIRE(job.run());
    for (int rank = 0; rank < 6; ++rank)
      job.cause_at(rank, throws ? errc::peer_failed : errc::mismatch);
    CHECK(job.completed == 0);
  }
}

}  // namespace steered_calls_test
