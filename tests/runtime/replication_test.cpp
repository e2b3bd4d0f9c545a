// Replications over the real communicator, among deaths, pauses and bad disks in simulated time.
#include <coppice/connect.hpp>
#include <coppice/runtime/replication.hpp>

#include <doctest/doctest.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "../steering/sites.hpp"
#include "checked_job.hpp"

namespace replication_test {

using namespace coppice;
using namespace std::chrono_literals;
using support::dice;
using support::for_each_seed;
using support::mentions;

constexpr std::uint64_t chunk = 1000;
constexpr std::uint64_t size = 60 * chunk + 17;
constexpr object_range whole{0, size};

/// Rank r is in site r % sites.
network sites_of(int sites, int ranks_each) {
  const std::vector<std::vector<int>> rates(sites, std::vector<int>(sites, 1000));
  return network(support::sites_with(rates, 3ms, ranks_each));
}

coppice::detail::job_settings with_timeout(duration timeout) {
  coppice::detail::job_settings settings;
  settings.engine.timeout = timeout;
  return settings;
}

class replicating_job : public support::simulated_job {
 public:
  struct member {
    std::vector<unsigned char> data = std::vector<unsigned char>(size);
    replica mine{};
    chunk_manifest manifest{};
    replication_options how{};
    std::function<bool(const replication&)> leaves = [](const replication& /*copy*/) {
      return false;
    };

    std::string failure{};
    duration completed = forever;
    duration gone = forever;
    std::vector<replica_progress> seen{};
    std::vector<bool> seen_lagging{};
    std::vector<object_range> missing{};
  };

  replicating_job(const network& net, dice& roll)
      : simulated_job(net, roll, with_timeout(4s)), net_(net), members_(net.size()) {
    for (unsigned char& each : object_) each = static_cast<unsigned char>(roll.between(1, 255));
    for (member& each : members_) {
      each.mine = replica_in(each.data);
      each.manifest = manifest_of(replica_in(object_), size, chunk);
      each.how.patience = 200ms;
      each.how.clock = [this] { return now(); };
      each.seen_lagging.resize(members_.size());
    }
  }

  member& operator[](int rank) { return members_[rank]; }

  void give(int rank, object_range part) {
    std::copy_n(&object_[part.offset], part.size, &members_[rank].data[part.offset]);
    members_[rank].mine.held.push_back(part);
  }

  void run() {
    REQUIRE(simulated_job::run([&](communicator& comm) {
      try {
        take_part(comm, members_[comm.rank()]);
        members_[comm.rank()].gone = elapsed();
      } catch (const std::exception& why) {
        members_[comm.rank()].failure = why.what();
      }
    }));
  }

  void check_complete(int rank) {
    INFO("rank ", rank);
    CHECK(members_[rank].failure == "");
    CHECK(members_[rank].completed < forever);
    CHECK((members_[rank].data == object_));
  }

  void check_complete_but(int odd = -1) {
    for (int rank = 0; rank < net_.size(); ++rank) {
      if (rank != odd) check_complete(rank);
    }
  }

  std::uint64_t entered(const std::string& site) const {
    std::uint64_t total = 0;
    for (int to = 0; to < net_.size(); ++to) {
      for (int from = 0; net_.place_of(to) == site && from < net_.size(); ++from)
        total += net_.place_of(from) == site ? 0 : members_[to].seen.at(from).received;
    }
    return total;
  }

 private:
  void take_part(communicator& comm, member& me) {
    replication copy(comm, me.manifest, me.mine, me.how);
    const auto look = [&] {
      me.seen.clear();
      for (int rank = 0; rank < comm.size(); ++rank) {
        me.seen.push_back(copy.progress(rank));
        if (me.seen.back().lagging) me.seen_lagging[rank] = true;
      }
      if (copy.complete()) me.completed = std::min(me.completed, elapsed());
    };
    try {
      while (!copy.poll() && !died(comm.rank()) && !me.leaves(copy)) {
        look();
        if (elapsed() > 60s) throw std::runtime_error("it never ends");
        serve(comm, std::clamp<duration>(copy.next_deadline() - now(), 100us, 5ms));
      }
    } catch (const error&) {
      me.missing = copy.missing();
      throw;
    }
    look();
  }

  network net_;
  std::vector<unsigned char> object_ = std::vector<unsigned char>(size);
  std::vector<member> members_;
};

TEST_CASE("replication: a site fetches each byte once, and none that one of its ranks has") {
  for_each_seed(4, [](dice& roll) {
    replicating_job job(sites_of(3, 3), roll);
    job.give(0, {0, 40 * chunk});
    job.give(4, {35 * chunk, size - 35 * chunk});
    job.give(7, {0, 1500});  // with the next, three whole chunks
    job.give(7, {1500, 2000});
    job.run();
    job.check_complete_but();
    CHECK(job.entered("s0") == size - 40 * chunk);
    CHECK(job.entered("s1") == 32 * chunk);
    CHECK(job.entered("s2") == size);
    for (const replica_progress& each : job[8].seen) {
      CHECK(each.state == replica_state::complete);
      CHECK(each.held == size);
    }
  });
}

TEST_CASE("replication: a frozen rank is named, delays only itself, and catches up nearby") {
  for_each_seed(2, [](dice& roll) {
    replicating_job job(sites_of(2, 3), roll);
    job.give(0, whole);
    job.suspend(3, 1ms * roll.between(0, 60), 2s);
    job.run();
    job.check_complete_but();
    for (const int rank : {1, 2, 4, 5}) CHECK(job[rank].completed < 1s);
    CHECK(job[0].seen_lagging[3]);
    CHECK(job.entered("s1") < size * 3 / 2);  // what was on its way to that rank comes twice
  });
}

TEST_CASE("replication: a rank with a slow disk is named, and delays only itself") {
  for_each_seed(2, [](dice& roll) {
    replicating_job job(sites_of(2, 3), roll);
    job.give(0, whole);
    job[3].mine.write = [&, write = job[3].mine.write](auto offset, auto from) {
      job.compute(40ms);
      write(offset, from);
    };
    job.run();
    job.check_complete_but();
    CHECK(job[3].completed > 2s);
    for (const int rank : {1, 2, 4, 5}) CHECK(job[rank].completed < 1s);
    CHECK(job[0].seen_lagging[3]);
  });
}

TEST_CASE("replication: the rest finish whichever ranks are lost, while their data exists") {
  for_each_seed(8, [](dice& roll) {
    replicating_job job(sites_of(2, 3), roll);
    const int keeper = roll.between(0, 5);
    job.give(keeper, whole);
    std::vector<int> survivors;
    for (int rank = 0; rank < 6; ++rank) {
      if (roll.one_in(2)) job.give(rank, {chunk * roll.between(0, 30), 30 * chunk});
      if (rank == keeper || roll.one_in(2)) {
        survivors.push_back(rank);
      } else {
        job.kill(rank, 1ms * roll.between(0, 150), roll.one_in(4));
      }
    }
    job.run();
    for (const int rank : survivors) job.check_complete(rank);
  });
}

TEST_CASE("replication: once the only source is lost, all that any rank has reaches all") {
  for_each_seed(8, [](dice& roll) {
    replicating_job job(sites_of(2, 2), roll);
    job.give(0, whole);
    job.kill(0, 1ms * roll.between(0, 100), false);
    job.run();
    for (const int rank : {1, 2, 3}) {
      CHECK((job[rank].data == job[1].data));
      CHECK((job[rank].missing == job[1].missing));
      if (job[rank].missing.empty()) {
        job.check_complete(rank);
      } else {
        CHECK(mentions(job[rank].failure, "no rank has bytes"));
        CHECK(mentions(job[rank].failure, "rank 0"));
      }
    }
  });
}

TEST_CASE("replication: the error names the bytes that nobody has") {
  dice roll(1);
  replicating_job job(sites_of(2, 2), roll);
  job.give(0, {0, 10 * chunk});
  job.give(3, {12 * chunk, 48 * chunk});
  job.run();
  for (const int rank : {0, 1, 2, 3})
    CHECK(job[rank].failure == "replication: no rank has bytes 10000 to 11999, 60000 to 60016");
}

TEST_CASE("replication: wrong chunks come from another holder, and are put right") {
  for_each_seed(4, [](dice& roll) {
    replicating_job job(sites_of(2, 2), roll);
    job.give(0, whole);
    job.give(1, whole);
    for (std::uint64_t at = 5; at < size; at += 2 * chunk) job[1].data[at] = 0;
    job[1].mine.read = [&, read = job[1].mine.read](auto offset, auto into) {
      job.compute(3ms);  // so that it serves some before it has checked them
      read(offset, into);
    };
    job.run();
    job.check_complete_but();
  });
}

TEST_CASE("replication: a chunk that was read wrongly once is asked for again") {
  dice roll(1);
  replicating_job job(sites_of(2, 1), roll);
  job.give(0, whole);
  job[0].mine.checked = true;
  job[0].mine.read = [read = job[0].mine.read, reads = 0](auto offset, auto into) mutable {
    read(offset, into);
    if (++reads == 61) into[0] = std::byte{0};
  };
  job.run();
  job.check_complete_but();
  CHECK(job[1].seen[0].received > size);
}

TEST_CASE("replication: a source whose data has changed says so, and nothing wrong is written") {
  dice roll(1);
  replicating_job job(sites_of(2, 1), roll);
  job.give(0, whole);
  job[0].mine.checked = true;
  job[0].data[2500] = 0;
  job.run();
  CHECK(job[0].failure == "replication: bytes 2000 to 2999 here do not match their digest");
  CHECK(job[1].failure == "replication: no rank has bytes 2000 to 2999");
  CHECK(job[1].data[2000] == 0);
}

TEST_CASE("replication: a function that throws harms only its rank") {
  dice roll(1);
  replicating_job job(sites_of(2, 2), roll);
  job.give(0, {0, 50 * chunk});
  job.give(1, {50 * chunk, size - 50 * chunk});
  const auto broken = [](auto /*offset*/, auto /*bytes*/) {
    throw std::runtime_error("the disk is gone");
  };
  SUBCASE("one that cannot write still serves what it alone has") { job[1].mine.write = broken; }
  SUBCASE("one that cannot read") {
    job.give(2, whole);
    job[1].mine.read = broken;
  }
  job.run();
  job.check_complete_but(1);
  CHECK(job[1].failure == "the disk is gone");
  CHECK(job[3].seen[1].state == replica_state::failed);
}

TEST_CASE("replication: the others go on without a rank that leaves, differs or is refused") {
  dice roll(1);
  replicating_job job(sites_of(2, 2), roll);
  job.give(0, whole);
  std::string cause;
  SUBCASE("it leaves") {
    job[1].leaves = [](const replication& copy) { return !copy.held().empty(); };
  }
  SUBCASE("another manifest") {
    job[1].manifest.digests[7][0] ^= 1U;
    cause = "rank 0 has another manifest or digest function";
  }
  SUBCASE("another digest function") {
    job[1].how.digest = [](auto /*bytes*/) { return chunk_digest{}; };
    cause = "rank 0 has another manifest or digest function";
  }
  SUBCASE("too few digests") {
    job[1].manifest.digests.pop_back();
    cause = "the manifest has 60 digests for 61 chunks";
  }
  SUBCASE("no chunk size") {
    job[1].manifest.chunk_size = 0;
    cause = "in chunks of 0";
  }
  SUBCASE("a range past the end") {
    job[1].mine.held = {{1, ~std::uint64_t{0}}};
    cause = "are not within an object of 60017";
  }
  SUBCASE("no way to write") {
    job[1].mine.write = nullptr;
    cause = "cannot write";
  }
  job.run();
  job.check_complete_but(1);
  INFO(job[1].failure);
  CHECK(mentions(job[1].failure, cause));
  CHECK(job[2].seen[1].state == replica_state::lost);
  CHECK(job[2].seen[1].loss.has_value());
}

TEST_CASE("replication: leaving does not wait for a frozen rank") {
  for_each_seed(2, [](dice& roll) {
    replicating_job job(sites_of(2, 2), roll);
    job.give(0, whole);
    job.give(1, whole);
    job.suspend(3, 1ms * roll.between(0, 60), 3s);
    job[1].leaves = [&](const replication& /*copy*/) { return job.elapsed() > 100ms; };
    job.run();
    CHECK(job[1].gone < 1s);
    job.check_complete(3);
  });
}

TEST_CASE("replication: all pairs of ranks together keep to a limit") {
  dice roll(1);
  constexpr rate limit{1'000'000};
  network_description sites = support::sites_with({{0, 1000}, {1000, 0}}, 3ms, 3);
  SUBCASE("of a link") { sites.links[0].limit = limit; }
  SUBCASE("of an uplink") { sites.places[0].uplink_limit = limit; }
  replicating_job job(network(sites), roll);
  for (const int rank : {0, 2, 4}) job.give(rank, whole);
  for (int rank = 0; rank < 6; ++rank) job[rank].how.patience = 1s;
  job.run();
  job.check_complete_but();
  for (const int rank : {1, 3, 5}) CHECK(job[rank].completed > transfer_time(size, limit));
}

TEST_CASE("replication: a wait keeps the progress thread on, though another wait ends") {
  communicator comm = connect({.rank = 0, .size = 1, .interface = "lo"});
  const std::vector<unsigned char> data(size);
  const replica mine = replica_in(data, {whole});
  replication copy(comm, manifest_of(mine, size, chunk), mine);
  int pauses = 0;
  CHECK(copy.wait_until([&] {
    ++pauses;
    CHECK(backend_of(comm).use_progress_thread(false));
    return false;
  }));
  CHECK(pauses > 1);  // a poll checks only a few chunks
  CHECK(!backend_of(comm).use_progress_thread(false));
}

TEST_CASE("replication: one who stands in for the progress thread does its work, for a spell") {
  communicator comm = connect({.rank = 0, .size = 1, .interface = "lo"});
  comm.use_progress_thread();
  const std::shared_ptr<detail::event_source> job = backend_of(comm).events();
  std::atomic<bool> done = false;
  std::promise<void> called;
  job->stand_in(done, 0s, 1h);
  comm.ibarrier().then([&](std::error_code /*code*/) { done = true; });
  job->stand_in(done, 30s, 1h);
  CHECK(done);
  job->stand_in(done, 0s, 0s);
  job->stand_in(done, 0s, 20ms);
  comm.ibarrier().then([&](std::error_code /*code*/) { called.set_value(); });
  CHECK(called.get_future().wait_for(30s) == std::future_status::ready);
  comm.close();
}

TEST_CASE("replication: in a large site, outer ranks and the hub say more seldom that they live") {
  const detail::swarm::mesh small(support::flat_network(16), 0);
  CHECK(small.reticence(0, 15) == 1);
  const detail::swarm::mesh large(support::flat_network(160), 0);
  CHECK(large.reticence(0, 7) == 1);
  CHECK(large.reticence(3, 7) == 1);
  CHECK(large.reticence(4, 8) == 4);
  CHECK(large.reticence(8, 4) == 4);
  CHECK(large.reticence(0, 8) == 10);
  CHECK(large.reticence(8, 0) == 10);
}

TEST_CASE("replication: an empty object, or a single rank, ends at once") {
  dice roll(1);
  replicating_job alone(support::flat_network(1), roll);
  alone.give(0, whole);
  alone.run();
  alone.check_complete(0);
  replicating_job empty(support::flat_network(2), roll);
  for (const int rank : {0, 1}) empty[rank].manifest = manifest_of(empty[rank].mine, 0);
  empty.run();
  CHECK(empty[1].completed < 1s);
}

TEST_CASE("replication: the default digest sees every byte, and the length") {
  std::vector<std::byte> data(100);
  const chunk_digest zeros = quick_digest(data);
  CHECK(quick_digest(std::span(data).first(99)) != zeros);
  for (std::byte& each : data) {
    each = std::byte{1};
    CHECK(quick_digest(data) != zeros);
    each = std::byte{0};
  }
}

TEST_CASE("replication: the default digest sees words that have changed places") {
  std::vector<std::uint64_t> words{0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  const chunk_digest in_order = quick_digest(std::as_bytes(std::span(words)));
  for (std::size_t a = 0; a < words.size(); ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      std::swap(words[a], words[b]);
      CHECK(quick_digest(std::as_bytes(std::span(words))) != in_order);
      std::swap(words[a], words[b]);
    }
  }
}

}  // namespace replication_test
