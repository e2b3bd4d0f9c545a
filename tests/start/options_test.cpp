// connect(options), with threads for ranks.
#include "meetings.hpp"

#include <coppice/connect.hpp>
#include <coppice/detail/bootstrap/processors.hpp>
#include <coppice/detail/shm/transport.hpp>
#include <coppice/survey.hpp>

#include <doctest/doctest.h>

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <barrier>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>
#include <sstream>
#include <thread>
#include <vector>

namespace start_test {
namespace {

using coppice::connect_options;
using coppice::errc;
using namespace std::chrono_literals;
using strings = std::vector<std::string>;

struct folder {
  folder() { REQUIRE(::mkdtemp(path.data()) != nullptr); }
  folder(const folder&) = delete;
  folder& operator=(const folder&) = delete;
  ~folder() { std::filesystem::remove_all(path); }

  std::string path = std::filesystem::temp_directory_path() / "coppice-XXXXXX";
};

std::string failure(errc code) { return "error " + std::to_string(static_cast<int>(code)); }

/// "rank 1 of 3: 0 2 3", with everyone's rank at launch; or the error.
std::string take_part(const connect_options& how) try {
  coppice::communicator comm = coppice::connect(how);
  std::vector<int> launched(comm.size());
  comm.allgather(how.rank.value_or(-1), launched);
  std::string text = "rank " + std::to_string(comm.rank()) + " of " + std::to_string(comm.size());
  text += ':';
  for (const int rank : launched) text += " " + std::to_string(rank);
  return text;
} catch (const coppice::error& why) {
  return failure(static_cast<errc>(why.code().value())) + ": " + why.what();
}

template <class Part = decltype(&take_part)>
strings run(const std::vector<connect_options>& ranks, Part part = take_part) {
  strings results(ranks.size());
  std::vector<std::thread> threads;
  threads.reserve(ranks.size());
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    threads.emplace_back([&, i] { results[i] = part(ranks[i]); });
  }
  for (std::thread& thread : threads) thread.join();
  return results;
}

strings run_three(const connect_options& how) {
  return run({as(0, 3, how), as(1, 3, how), as(2, 3, how)});
}

strings all_three() { return {"rank 0 of 3: 0 1 2", "rank 1 of 3: 0 1 2", "rank 2 of 3: 0 1 2"}; }

void check_all_fail(const strings& results, errc code, const std::string& words) {
  for (const std::string& result : results) {
    CAPTURE(result);
    CHECK(result.starts_with(failure(code) + ":"));
    CHECK(result.find(words) != std::string::npos);
  }
}

TEST_CASE("one job after another meets in a store") {
  map_store table;
  for (int job = 0; job < 3; ++job) CHECK(run_three({.store = &table}) == all_three());
}

TEST_CASE("two jobs meet in one store at once, by name") {
  map_store table;
  const connect_options a{.store = &table, .job_name = "a"};
  const connect_options b{.store = &table, .job_name = "b \n\xff"};
  CHECK(run({as(0, 2, a), as(0, 2, b), as(1, 2, b), as(1, 2, a)}) ==
        strings{"rank 0 of 2: 0 1", "rank 0 of 2: 0 1", "rank 1 of 2: 0 1", "rank 1 of 2: 0 1"});
}

TEST_CASE("a meeting file is used again, even after a crash, and is removed") {
  const folder shared;
  const connect_options how{.meeting_file = shared.path + "/meeting"};
  map_store table;
  run_three({.store = &table});
  const std::string stale = table.values.begin()->second;
  for (const std::string& left : {std::string(), stale, stale.substr(0, 20)}) {
    std::ofstream(how.meeting_file) << left;
    CHECK(run_three(how) == all_three());
    CHECK(std::filesystem::is_empty(shared.path));
  }
}

TEST_CASE("a meeting file that is something else is left alone") {
  const folder shared;
  const std::string path = shared.path + "/thesis";
  std::ofstream(path) << "Chapter";
  check_all_fail(run_three({.meeting_file = path}), errc::invalid_environment, path);
  CHECK(std::filesystem::file_size(path) == 7);
  check_all_fail(run_three({.meeting_file = shared.path}), errc::invalid_environment, "regular");
  check_all_fail(run({as(0, 2, {.meeting_file = shared.path + "/no/such"})}), errc::system,
                 "No such file");
}

TEST_CASE("a job meets through the user's allgather") {
  std::barrier together(3);
  std::vector<std::span<const std::byte>> parts(3);
  std::vector<connect_options> ranks;
  for (int rank = 0; rank < 3; ++rank) {
    const auto allgather = [&, rank](std::span<const std::byte> mine, std::span<std::byte> all) {
      parts[rank] = mine;
      together.arrive_and_wait();
      auto at = all.begin();
      for (const auto part : parts) at = std::copy(part.begin(), part.end(), at);
      together.arrive_and_wait();
    };
    ranks.push_back(as(rank, 3, {.allgather = allgather}));
  }
  CHECK(run(ranks) == all_three());
}

TEST_CASE("a meeting in a store names what is wrong to every rank") {
  map_store table;
  connect_options how{.store = &table};
  SUBCASE("a missing rank") {
    how.timeout = 1s;
    check_all_fail(run({as(0, 4, how), as(2, 4, how)}), errc::timed_out, "rank 1, rank 3 did not");
  }
  SUBCASE("no rank 0") {
    how.timeout = 50ms;
    check_all_fail(run({as(1, 2, how)}), errc::timed_out, "rank 0 (through the store)");
  }
  SUBCASE("a rank twice") {
    check_all_fail(run({as(0, 3, how), as(1, 3, how), as(1, 3, how)}), errc::invalid_environment,
                   "arrived twice");
  }
  SUBCASE("another size") {
    check_all_fail(run({as(0, 2, how), as(2, 3, how)}), errc::invalid_environment, "WORLD_SIZE 3");
  }
  SUBCASE("a mistake in the network") {
    how.network = coppice::network_description{.places = {{.name = "a", .ranks = {0, 1}}}};
    check_all_fail(run_three(how), errc::invalid_network, "no place lists rank 2");
  }
  SUBCASE("another version") {
    run_three(how);
    table.values.begin()->second = "coppice-meeting,7,anything";
    check_all_fail(run({as(1, 2, how)}), errc::protocol, "version 7");
  }
}

TEST_CASE("a job starts with those who came, even without rank 0, and tells a latecomer") {
  map_store table;
  const connect_options how{
      .store = &table,
      .network = {{.places = {{.name = "a", .ranks = {0, 1}}, {.name = "b", .ranks = {2, 3, 4}}}}},
      .start_after = 1s};
  const auto report = [](const connect_options& mine) {
    coppice::communicator comm = coppice::connect(mine);
    CHECK(comm.job_rank(comm.rank()) == *mine.rank);
    CHECK(comm.job_size() == 5);
    return std::to_string(comm.rank()) + " of " + std::to_string(comm.size()) + " in " +
           coppice::network_of(comm).place_of(comm.rank());
  };
  CHECK(run({as(1, 5, how), as(2, 5, how), as(4, 5, how)}, report) ==
        strings{"0 of 3 in a", "1 of 3 in b", "2 of 3 in b"});
  check_all_fail(run({as(0, 5, how), as(3, 5, how)}), errc::timed_out, "has started without rank");
}

TEST_CASE("a communicator and its groups tell the timeout") {
  coppice::communicator comm = coppice::connect(as(0, 1, {.timeout = 77s}));
  CHECK(comm.timeout() == 77s);
  CHECK(comm.group({0}).timeout() == 77s);
}

TEST_CASE("a store neither shows the key nor lets in a rank without it") {
  map_store table;
  const connect_options how{.store = &table, .key = "open sesame"};
  strings job;
  std::thread first([&] { job = run({as(0, 2, how)}); });
  for (const char* guess : {"open barley", "none"}) {
    check_all_fail(run({as(1, 2, {.store = &table, .timeout = 1s, .key = guess})}), errc::timed_out,
                   "COPPICE_KEY");
  }
  CHECK(take_part(as(1, 2, how)) == "rank 1 of 2: 0 1");
  first.join();
  CHECK(job == strings{"rank 0 of 2: 0 1"});
  REQUIRE(table.values.size() == 1);
  CHECK(table.values.begin()->second.find("sesame") == std::string::npos);
}

TEST_CASE("an address that leads to a host without the key starts no job") {
  map_store table;
  const strings results = run({as(0, 2, {.store = &table, .timeout = 1s, .key = "none"}),
                               as(1, 2, {.store = &table, .timeout = 1s, .key = "open sesame"})});
  check_all_fail(results, errc::timed_out, "within 1");
  CHECK(results[1].find("COPPICE_KEY") != std::string::npos);
}

TEST_CASE("rank 0's word on checking and tracing counts for all") {
  const folder here;
  map_store table;
  const connect_options how{.store = &table, .checked = true, .trace_file = here.path + "/trace"};
  const connect_options plain{.store = &table};
  CHECK(run({as(0, 3, how), as(1, 3, plain), as(2, 3, plain)}) == all_three());
  std::ostringstream trace;
  trace << std::ifstream(how.trace_file).rdbuf();
  CHECK(trace.str().find("rank 2") != std::string::npos);
}

TEST_CASE("a progress thread finishes a call that nobody waits for") {
  map_store table;
  const connect_options how{.store = &table, .progress_thread = true};
  const auto report = [](const connect_options& mine) {
    int sum = 1;
    std::promise<void> done;
    coppice::communicator comm = coppice::connect(mine);
    comm.iallreduce(sum, std::plus{}).then([&](std::error_code) { done.set_value(); });
    const bool finished = done.get_future().wait_for(60s) == std::future_status::ready;
    return finished ? std::to_string(sum) : "stuck";
  };
  CHECK(run({as(0, 2, how), as(1, 2, how)}, report) == strings{"2", "2"});
}

TEST_CASE("what is assumed about a file goes to the log") {
  const folder here;
  std::ofstream(here.path + "/pairs.csv") << "from,to,bandwidth\na,b,100\n";
  strings lines;
  coppice::connect(as(0, 1,
                      {.network_file = here.path + "/pairs.csv",
                       .place = "a",
                       .log = [&](coppice::log_level level, std::string_view line) {
                         if (level == coppice::log_level::warning) lines.emplace_back(line);
                       }}));
  REQUIRE(!lines.empty());
  CHECK(lines.front().starts_with(here.path + "/pairs.csv: "));
}

TEST_CASE("a user's transport carries the pipes inside sites") {
  map_store table;
  std::vector<connect_options> ranks;
  for (const char* place : {"a", "a", "b"}) {
    const auto make = [] { return std::make_unique<coppice::detail::shm::shm_transport>(); };
    ranks.push_back(as(static_cast<int>(ranks.size()), 3,
                       {.store = &table, .place = place, .make_transport = make}));
  }
  const auto report = [](const connect_options& mine) {
    coppice::communicator comm = coppice::connect(mine);
    int sum = comm.rank();
    comm.allreduce(sum, std::plus{});
    return std::to_string(sum) + " " + comm.transport_to((comm.rank() + 1) % 3).name;
  };
  CHECK(run(ranks, report) == strings{"3 user", "3 tcp", "3 tcp"});
}

TEST_CASE("a launcher's variables do not disturb a program that knows its rank") {
  const std::map<const char*, const char*> noise{
      {"RANK", "x"},      {"COPPICE_WORLD_SIZE", "9"},   {"MASTER_PORT", "x"},    {"PMI_RANK", "x"},
      {"PMIX_RANK", "x"}, {"COPPICE_MEETING_FILE", "/"}, {"COPPICE_TIMEOUT", "x"}};
  for (const auto& [name, value] : noise) ::setenv(name, value, 1);
  map_store table;
  CHECK(run_three({.store = &table}) == all_three());
  for (const auto& [name, value] : noise) ::unsetenv(name);
}

TEST_CASE("a job meets at an address") {
  // Bound but not listening, it keeps the port for rank 0.
  const coppice::detail::owned_descriptor holder(::socket(AF_INET, SOCK_STREAM, 0));
  if (!holder) throw std::runtime_error("no socket");
  const int yes = 1;
  ::setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  sockaddr_in where{};
  where.sin_family = AF_INET;
  where.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t length = sizeof where;
  REQUIRE(::bind(holder.get(), reinterpret_cast<sockaddr*>(&where), length) == 0);
  ::getsockname(holder.get(), reinterpret_cast<sockaddr*>(&where), &length);
  CHECK(run_three({.address = "localhost:" + std::to_string(ntohs(where.sin_port))}) ==
        all_three());
}

TEST_CASE("a process joins one job after another in one place, and stays in both") {
  const folder shared;
  const auto twice = [](connect_options mine) {
    const coppice::communicator first = coppice::connect(mine);
    mine.rank = 1 - first.rank();
    return take_part(mine);
  };
  const connect_options how{.meeting_file = shared.path + "/meeting"};
  CHECK(run({as(0, 2, how), as(1, 2, how)}, twice) ==
        strings{"rank 1 of 2: 0 1", "rank 0 of 2: 0 1"});
}

TEST_CASE("a rank spins only if it has a processor to itself") {
  using coppice::detail::bootstrap::processor_share;
  const auto first_spins = [](const std::vector<processor_share>& all) {
    return can_spin(processor_share::from(all.front().encoded()), all);
  };
  CHECK(first_spins({{0b0011}, {0b1100}, {0b110000}}));
  CHECK(first_spins({{0b01}, {0b10}, {0b10}}));
  CHECK(first_spins({{0b11}, {0b11}}));
  CHECK(!first_spins({{0b11}, {0b11}, {0b11}}));
  CHECK(!first_spins({{0b01}, {0b01}, {0xff}}));
  CHECK(!first_spins({{0b01}, {0b11}, {0b11}}));
  CHECK(!first_spins({{0xff, 7, 1}, {0xff, 7, 1}}));
  CHECK(first_spins({{0xff, 7, 1}, {0xff, 8, 1}}));
}

TEST_CASE("the tightest quota above a process counts, in either version of cgroups") {
  const folder root;
  std::filesystem::create_directories(root.path + "/cpu/pod/task");
  std::ofstream(root.path + "/cpu/cpu.max") << "800000 100000\n";
  std::ofstream(root.path + "/cpu/pod/cpu.max") << "250000 100000\n";
  std::ofstream(root.path + "/cpu/pod/task/cpu.max") << "max 100000\n";
  std::ofstream(root.path + "/cpu/pod/cpu.cfs_quota_us") << "300000\n";
  std::ofstream(root.path + "/cpu/pod/cpu.cfs_period_us") << "100000\n";
  const auto quota = [&](const char* membership) {
    std::ofstream(root.path + "/self") << membership;
    coppice::detail::bootstrap::processor_share share;
    share.read_quota(root.path + "/self", root.path);
    return share.cgroup == 0 ? -1 : static_cast<int>(share.quota);
  };
  CHECK(quota("0::/cpu/pod/task\n") == 2);
  CHECK(quota("4:cpuset:/\n3:cpu,cpuacct:/pod/task\n") == 3);
  CHECK(quota("0::/\n") == -1);
}

TEST_CASE("a user's transport that does not open is named to every rank") {
  map_store table;
  const auto make = []() -> std::unique_ptr<coppice::transport> {
    throw std::runtime_error("no pigeons");
  };
  check_all_fail(run_three({.store = &table, .make_transport = make}), errc::unsupported,
                 "no pigeons");
}

TEST_CASE("wrong options are named") {
  const auto check = [](const connect_options& how, const char* words) {
    check_all_fail({take_part(how)}, errc::invalid_argument, words);
  };
  check({.rank = 0}, "rank and size");
  check({.rank = 2, .size = 2}, "rank 2 is not among 2");
  check({.rank = 0, .size = 0}, "size 0");
  check(as(0, 2, {}), "where to meet");
  check(as(0, 2, {.address = "localhost:1", .meeting_file = "x"}), "exclude each other");
  for (const char* address : {"localhost", "localhost:", ":80", "::1:80", "localhost:65536"}) {
    check(as(0, 2, {.address = address}), address);
  }
  for (const char* ports : {"0", "9-8", "1-65536", "1-", "1,2", "-5"}) {
    check(as(0, 1, {.ports = ports}), "option ports");
  }
  check(as(0, 1, {.timeout = 0s}), "timeout");
  check(as(0, 1, {.transport = "pigeon"}), "pigeon");
}

}  // namespace
}  // namespace start_test
