// asio.hpp among real ranks: coppice run -n 3 asio. Every rank runs every case, in the same order.
#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <coppice/asio.hpp>
#include <coppice/connect.hpp>

#include <doctest/doctest.h>
#include <boost/asio.hpp>

#include <algorithm>
#include <array>
#include <filesystem>
#include <future>
#include <memory>
#include <numeric>
#include <thread>
#include <vector>

namespace {

namespace asio = boost::asio;
using namespace coppice;
using namespace std::chrono_literals;
using asio::use_awaitable;
using ints = std::vector<int>;

/// A communicator of all three ranks that a case may ruin.
communicator fresh() {
  static communicator world = connect();
  REQUIRE(world.size() == 3);
  return world.split(0, 0);
}

std::ptrdiff_t count_of(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

void run(asio::awaitable<void> work) {
  asio::io_context loop;
  std::future<void> done = asio::co_spawn(loop, std::move(work), asio::use_future);
  loop.run();
  done.get();
}

template <class Work>
std::error_code failure_of(const Work& work) try {
  work();
  return {};
} catch (const error& failure) {
  return failure.code();
}

asio::awaitable<void> move_data(communicator& comm) {
  const int me = comm.rank();
  const ints tens{10, 20, 30};
  int one = me == 1 ? 7 : 0;
  ints three(3);
  boost::system::error_code code;
  co_await async_receive(comm, one, 3, asio::redirect_error(use_awaitable, code));
  CHECK((code == errc::invalid_argument));
  co_await async_barrier(comm, use_awaitable);
  co_await async_broadcast(comm, one, 1, use_awaitable);
  CHECK(one == 7);
  const ints members{2};
  one = me;
  co_await async_multicast(comm, one, 0, members, use_awaitable);
  CHECK(one == (me == 1 ? 1 : 0));
  co_await async_scatter(comm, tens, one, 2, use_awaitable);
  CHECK(one == tens[me]);
  co_await async_gather(comm, one, three, 1, use_awaitable);
  CHECK(three == (me == 1 ? tens : ints(3)));
  co_await async_allgather(comm, me, std::span(three), use_awaitable);
  CHECK(three == ints{0, 1, 2});
  co_await async_alltoall(comm, tens, three, use_awaitable);
  CHECK(three == ints(3, tens[me]));
  co_await async_send(comm, me, (me + 1) % 3, use_awaitable);
  co_await async_receive(comm, one, (me + 2) % 3, use_awaitable);
  CHECK(one == (me + 2) % 3);
  co_await async_send(comm, me, (me + 1) % 3, use_awaitable);
  const received next = co_await async_probe<int>(comm, any_rank, use_awaitable);
  const received taken = co_await async_receive_some(comm, three, any_rank, use_awaitable);
  CHECK((next == received{(me + 2) % 3, 1, 0} && taken == next && three[0] == next.rank));

  const std::vector<std::uint64_t> counts{0, 1, 2};
  const std::vector<std::uint64_t> from_each(3, me);
  ints mine(me);
  co_await async_scatterv(comm, tens, counts, mine, 0, use_awaitable);
  three.assign(3, 0);
  co_await async_gatherv(comm, mine, three, counts, 2, use_awaitable);
  CHECK(three == (me == 2 ? tens : ints(3)));
  co_await async_allgatherv(comm, mine, three, counts, use_awaitable);
  CHECK(three == tens);
  ints got(3 * mine.size());
  co_await async_alltoallv(comm, tens, counts, got, from_each, use_awaitable);
  CHECK(std::reduce(got.begin(), got.end()) == 3 * std::reduce(mine.begin(), mine.end()));

  const std::vector<std::uint64_t> starts{0, 2, 0};
  const root_layout at_root{counts, starts};
  co_await async_gatherv(comm, mine, three, me == 2 ? at_root : root_layout{}, 2, use_awaitable);
  CHECK(three == (me == 2 ? ints{20, 30, 10} : tens));
  three = tens;
  co_await async_alltoall(comm, three, three, use_awaitable);
  CHECK(three == ints(3, tens[me]));
}

asio::awaitable<void> reduce_data(communicator& comm) {
  const int me = comm.rank();
  const int number = me + 1;
  const ints tens{10, 20, 30};
  const options keyed{.key = 5};
  int one = 0;
  co_await async_reduce(comm, number, one, std::plus{}, 2, use_awaitable);
  CHECK(one == (me == 2 ? 6 : 0));
  co_await async_allreduce(comm, number, one, std::plus{}, use_awaitable);
  CHECK(one == 6);
  co_await async_allreduce(comm, one, std::plus{}, keyed, use_awaitable);
  CHECK(one == 18);
  co_await async_reduce_scatter(comm, tens, one, std::plus{}, use_awaitable);
  CHECK(one == 3 * tens[me]);
  const std::vector<std::uint64_t> counts{0, 1, 2};
  ints mine(me);
  co_await async_reduce_scatterv(comm, tens, mine, counts, std::plus{}, use_awaitable);
  CHECK(mine == std::array{ints{}, ints{30}, ints{60, 90}}[me]);
  co_await async_inclusive_scan(comm, number, one, std::plus{}, use_awaitable);
  CHECK(one == number * (number + 1) / 2);
  one = 0;
  co_await async_exclusive_scan(comm, number, one, std::plus{}, use_awaitable);
  CHECK(one == me * number / 2);

  one = 1;
  prepared_call triple = comm.prepare_allreduce(one, std::plus{});
  for (int turn = 0; turn < 4; ++turn) co_await async_run(comm, triple, use_awaitable);
  CHECK(one == 81);

  // It starts only when it is awaited, by when the view and the operator have gone.
  ints sums = tens;
  auto add = [zero = std::make_unique<int>()](int a, int b) { return a + b + *zero; };
  auto later = async_allreduce(comm, std::span(sums).last(2), std::move(add), use_awaitable);
  co_await std::move(later);
  CHECK(sums == ints{10, 60, 90});
}

TEST_CASE("every call can be awaited, with no thread but the caller's") {
  communicator comm = fresh();
  const std::ptrdiff_t threads = count_of("/proc/self/task");
  run(move_data(comm));
  run(reduce_data(comm));
  CHECK(count_of("/proc/self/task") == threads);
}

TEST_CASE("many calls share one watcher, and each handler runs once, from the loop") {
  communicator comm = fresh();
  asio::io_context loop;
  std::vector<ints> data(50, ints(20'000, 1));
  ints runs(data.size());
  const auto start = [&](std::uint32_t i) {
    auto count = [&, i, move_only = request()](std::error_code code) {
      CHECK(!code);
      ++runs[i];
    };
    async_allreduce(comm, data[i], std::plus{}, {.key = i},
                    asio::bind_executor(loop, std::move(count)));
  };
  const std::uint32_t first = 7 * comm.rank();
  start(first);
  const std::ptrdiff_t descriptors = count_of("/proc/self/fd");
  for (std::uint32_t i = 1; i < data.size(); ++i) start((first + i) % data.size());
  CHECK(count_of("/proc/self/fd") < descriptors + 10);  // pipes may still be opening
  CHECK(runs == ints(data.size(), 0));
  loop.run();
  CHECK(runs == ints(data.size(), 1));
  CHECK(std::ranges::count(data, ints(20'000, 3)) == std::ssize(data));
}

/// Starts each call from the handler of the one before.
template <class Strand>
struct chain {
  communicator* comm;
  Strand strand;
  std::uint32_t key;
  int left = 20;
  ints data{};

  void step() {
    data.assign(1 + 997 * key * left, left);
    const auto next = [this](const boost::system::error_code& code) {
      CHECK(!code);
      CHECK(strand.running_in_this_thread());
      CHECK(data == ints(data.size(), 3 * left));
      if (--left > 0) step();
    };
    async_allreduce(*comm, data, std::plus{}, {.key = key}, asio::bind_executor(strand, next));
  }
};

TEST_CASE("strands, threads, groups and two contexts, with and without the progress thread") {
  communicator comm = fresh();
  communicator reversed = comm.split(0, -comm.rank());
  for (const bool with_thread : {false, true}) {
    comm.use_progress_thread(with_thread);
    asio::thread_pool pool(3);
    asio::io_context loop;
    std::vector<chain<asio::strand<asio::thread_pool::executor_type>>> chains;
    chains.reserve(6);
    for (std::uint32_t key = 0; key < 6; ++key) {
      chains.push_back({key % 2 == 0 ? &comm : &reversed, asio::make_strand(pool), key / 2});
      chains.back().step();
    }
    chain<asio::io_context::strand> old_style{&comm, asio::io_context::strand(loop), 3};
    old_style.step();
    std::jthread helper([&] { loop.run(); });
    int blocking = 1;
    comm.allreduce(blocking, std::plus{}, {.key = 9});
    loop.run();
    pool.join();
    CHECK(blocking == 3);
    CHECK(old_style.left == 0);
    for (const auto& each : chains) CHECK(each.left == 0);
  }
  comm.use_progress_thread(false);
}

TEST_CASE("futures and bare callbacks need no loop") {
  communicator comm = fresh();
  ints data(100'000, 1);
  async_allreduce(comm, data, std::plus{}, asio::use_future).get();
  const auto done = std::make_shared<std::promise<bool>>();
  async_allreduce(comm, data, std::plus{}, [done](auto code) { done->set_value(!code); });
  CHECK(done->get_future().get());
  CHECK(data == ints(100'000, 9));
  CHECK(failure_of([&] { async_broadcast(comm, data, 3, asio::use_future).get(); }) ==
        errc::invalid_argument);
}

asio::awaitable<void> await_the_revoker(communicator& comm) {
  int never = 0;
  try {
    co_await async_receive(comm, never, 2, use_awaitable);
    FAIL("nothing was sent");
  } catch (const error& failure) {
    CHECK(failure.code() == errc::cancelled);
    CHECK(failure.rank() == 2);
  }
}

TEST_CASE("an awaited failure names its rank") {
  communicator comm = fresh();
  fresh().barrier();
  comm.rank() == 2 ? comm.revoke() : run(await_the_revoker(comm));
}

TEST_CASE("a deadline wakes the loop, and either kind of code knows its cause") {
  communicator all = fresh();
  communicator comm = all.group({all.rank(), (all.rank() + 1) % 3});
  communicator silent = all.group({(all.rank() + 2) % 3, all.rank()});
  asio::io_context loop;
  int never = 0;
  std::error_code standard;
  boost::system::error_code boosts;
  async_receive(comm, never, 1, {.deadline = std::chrono::steady_clock::now() + 20ms},
                asio::bind_executor(loop, [&](std::error_code code) { standard = code; }));
  async_receive_some(comm, never, 1, {.deadline = std::chrono::steady_clock::now() + 30ms},
                     asio::bind_executor(loop, [&](boost::system::error_code code,
                                                   received /*none*/) { boosts = code; }));
  loop.run();
  CHECK_FALSE(comm.failure());
  CHECK(standard == errc::timed_out);
  CHECK((boosts == errc::timed_out));
  CHECK(boosts.message() == standard.message());
  all.barrier();
}

/// Rank 0 gives up a broadcast that nobody serves, in the way that `give_up` says.
template <class GiveUp>
void check_giving_up(const GiveUp& give_up) {
  communicator comm = fresh();
  fresh().barrier();
  int never = 0;
  if (comm.rank() == 0) return give_up(comm);
  CHECK(failure_of([&] { comm.receive(never, 0); }) == errc::cancelled);
}

TEST_CASE("a context that is destroyed cancels its calls before it frees their buffers") {
  check_giving_up([](communicator& comm) {
    auto buffer = std::make_shared<ints>(1'000'000);
    const std::weak_ptr<ints> watched = buffer;
    {
      asio::io_context loop;
      ints& data = *buffer;
      auto owner = [kept = std::move(buffer)](std::error_code) { FAIL_CHECK("the handler ran"); };
      async_broadcast(comm, data, 1, asio::bind_executor(loop, std::move(owner)));
      loop.run_for(5ms);
    }
    CHECK(watched.expired());
    CHECK(comm.failure().has_value());
  });
}

TEST_CASE("a communicator that is destroyed completes its calls") {
  check_giving_up([](communicator& comm) {
    asio::io_context loop;
    int never = 0;
    std::error_code outcome;
    async_broadcast(comm, never, 1,
                    asio::bind_executor(loop, [&](std::error_code code) { outcome = code; }));
    asio::post(loop, [&] { const communicator doomed = std::move(comm); });
    loop.run();
    CHECK(outcome == errc::cancelled);
  });
}

#if BOOST_VERSION >= 107700
TEST_CASE("only terminal cancellation ends a call") {
  check_giving_up([](communicator& comm) {
    asio::io_context loop;
    asio::cancellation_signal signal;
    int never = 0;
    std::error_code outcome;
    const auto note = asio::bind_executor(loop, [&](std::error_code code) { outcome = code; });
    async_broadcast(comm, never, 1, asio::bind_cancellation_slot(signal.slot(), note));
    signal.emit(asio::cancellation_type::total);
    loop.run_for(5ms);
    CHECK(!outcome);
    signal.emit(asio::cancellation_type::terminal);
    loop.run();
    CHECK(outcome == errc::cancelled);
    CHECK(!signal.slot().has_handler());
  });
}
#endif

}  // namespace
