// In simulated time, where nothing but the program makes a rank late.
#include <doctest/doctest.h>
#include <nlohmann/json.hpp>

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "checked_job.hpp"

TEST_CASE("a trace shows the slow rank") {
  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("coppice-trace-" + std::to_string(::getpid()));
  coppice::detail::job_settings settings;
  settings.trace_file = path;
  support::dice roll(1);
  support::simulated_job job(support::flat_network(3), roll, settings);
  REQUIRE(job.run([&](coppice::communicator& comm) {
    std::vector<float> data(40'000);
    if (comm.rank() == 1) job.compute(std::chrono::seconds(10));
    comm.allreduce(data, std::plus{});
    comm.close();
  }));
  const auto trace = nlohmann::json::parse(std::ifstream(path));
  std::filesystem::remove(path);
  std::map<int, double> began;
  std::map<int, double> waited;
  for (const nlohmann::json& event : trace.at("traceEvents")) {
    if (event.at("name") != "allreduce") continue;
    const int rank = event.at("pid");
    const nlohmann::json& spent = event.at("args");
    began[rank] = event.at("ts").get<double>() / 1e6;
    waited[rank] = (spent.at("waiting for data (us)").get<double>() +
                    spent.at("waiting for credit (us)").get<double>()) /
                   1e6;
  }
  CHECK(waited.at(1) < 0.1);
  for (const int rank : {0, 2}) {
    CHECK(began.at(1) - began.at(rank) == doctest::Approx(10).epsilon(0.01));
    CHECK(waited.at(rank) == doctest::Approx(10).epsilon(0.01));
  }
}
