#include <coppice/network/plogp_model.hpp>
#include <coppice/segmenters/check.hpp>
#include <coppice/segmenters/exhaustive.hpp>
#include <coppice/segmenters/fixed.hpp>
#include <coppice/segmenters/plogp.hpp>
#include <coppice/segmenters/whole.hpp>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "support.hpp"

using namespace coppice;
using namespace algorithm_tests;
using std::uint64_t;

namespace {

// The model has no unit of its own. Reading the vectors' microseconds as milliseconds keeps their
// fractions of a nanosecond.
duration scaled(const nlohmann::json& time) {
  return duration{std::llround(time.get<double>() * 1e6)};
}

doctest::Approx near(const nlohmann::json& time) {
  return doctest::Approx(static_cast<double>(scaled(time).count())).epsilon(1e-5);
}

plogp_costs layer_of(const nlohmann::json& layer) {
  const auto table = [&](const char* name) {
    cost_table result;
    for (const auto& point : layer[name]) result.points.push_back({point[0], scaled(point[1])});
    return result;
  };
  return {scaled(layer["latency"]), table("send"), table("recv"), table("gap")};
}

plogp_costs linear(int latency, int overhead, int per_byte) {
  const cost_table fixed{{{0, duration{overhead}}}};
  return {duration{latency}, fixed, fixed,
          cost_table{{{0, duration{overhead}}, {1, duration{overhead + per_byte}}}}};
}

duration costless(uint64_t /*segment*/) { return duration{0}; }

}  // namespace

TEST_CASE("every segmenter keeps the laws") {
  CHECK_NOTHROW(check_segmenter(segmenters::whole{}));
  CHECK_NOTHROW(check_segmenter(segmenters::fixed{}));
  CHECK_NOTHROW(check_segmenter(segmenters::fixed{0}));
  CHECK_NOTHROW(check_segmenter(segmenters::plogp{}));
  CHECK_NOTHROW(check_segmenter(segmenters::exhaustive{}));
}

TEST_CASE("the checker names the law that a segmenter breaks") {
  const auto rejects = [](const std::string& words, const auto& choose) {
    check_fails(errc::invalid_argument, words, [&] { check_segmenter(choose); });
  };
  rejects("'whole elements' on a message of 0 bytes",
          [](uint64_t bytes, uint64_t, segment_cost) { return bytes; });
  rejects("in elements of 8: it chose 1",
          [](uint64_t, uint64_t, segment_cost) { return uint64_t{1}; });
  rejects("'within the message'", [](uint64_t, uint64_t size, segment_cost) { return 4 * size; });
  rejects("'legal questions'", [](uint64_t, uint64_t size, segment_cost cost) {
    cost(0);
    return size;
  });
  int calls = 0;
  rejects("'deterministic'", [&](uint64_t bytes, uint64_t size, segment_cost) {
    return ++calls % 2 == 0 ? size : std::max(bytes, size);
  });
}

TEST_CASE("segments hold whole elements") {
  CHECK(segmenters::whole{}(1'200, 12, costless) == 1'200);
  CHECK(segmenters::whole{}(0, 12, costless) == 12);
  CHECK(segmenters::fixed{100}(1'200, 12, costless) == 96);
  CHECK(segmenters::fixed{100}(24, 12, costless) == 24);
  CHECK(segmenters::plogp{}(1'200, 12, costless) == 1'200);
  CHECK(segmenters::exhaustive{}(1'200, 12, costless) == 1'200);
  check_fails(errc::invalid_argument, "0 bytes", [] { segmenters::fixed{}(8, 0, costless); });
}

TEST_CASE("the exhaustive search tries each even split once") {
  std::vector<uint64_t> tried;
  const uint64_t best = segmenters::exhaustive{}(40, 4, [&](uint64_t segment) {
    tried.push_back(segment);
    return duration{segment == 12 ? 1 : 2};
  });
  CHECK(best == 12);
  CHECK(tried == std::vector<uint64_t>{40, 20, 16, 12, 8, 4});
}

TEST_CASE("the P-LogP search is short and accurate on a terabyte") {
  constexpr uint64_t bytes = 1'000'000'000'000;
  int evaluations = 0;
  const auto cost = [&](uint64_t segment) {
    ++evaluations;
    return duration{detail::ceil_div(bytes, segment) * 900 + 100 * segment};
  };
  const duration found = cost(segmenters::plogp{}(bytes, 8, cost));
  CHECK(evaluations < 250);
  CHECK(found.count() == doctest::Approx(cost(3'000'000).count()).epsilon(1e-4));

  evaluations = 0;  // whatever is tried next seems better
  segmenters::plogp{}(std::numeric_limits<uint64_t>::max(), 1,
                      [&](uint64_t) { return duration{1'000'000 - ++evaluations}; });
  CHECK(evaluations < 400);
}

TEST_CASE("vectors: the P-LogP model and its search") {
  for (const auto& entry : vectors("plogp")) {
    INFO(entry.dump());
    const plogp_model model(layer_of(entry["wan"]), layer_of(entry["lan"]), entry["pw"],
                            entry["pl"]);
    const plogp_model coordinators(layer_of(entry["wan"]), layer_of(entry["lan"]), entry["pw"], 1);
    const uint64_t size = entry["size"];
    const uint64_t m = entry["at"]["m"];
    const int dw = entry["at"]["dw"];
    const auto& time = entry["time"];
    CHECK(model.broadcast(size, m, dw, entry["at"]["dl"]).count() == near(time["broadcast"]));
    CHECK(coordinators.broadcast(size, m, dw, 0).count() == near(time["broadcast_wan_only"]));
    CHECK(model.scatter(size, m).count() == near(time["scatter"]));
    CHECK(model.gather(size, m).count() == near(time["gather"]));
    CHECK(model.exchange(size, m).count() == near(time["allgather"]));
    CHECK(coordinators.whole_broadcast(size).count() == near(entry["whole_flat"]));

    const auto check_best = [&](const char* name, segment_cost cost) {
      const auto& best = entry["best"][name];
      CHECK(cost(segmenters::exhaustive{}(size, 1, cost)).count() == near(best));
      CHECK(cost(segmenters::plogp{}(size, 1, cost)).count() == near(best).epsilon(0.01));
    };
    check_best("broadcast", [&](uint64_t s) { return model.best_broadcast(size, s).time; });
    check_best("scatter", [&](uint64_t s) { return model.scatter(size, s); });
    check_best("gather", [&](uint64_t s) { return model.gather(size, s); });
    check_best("allgather", [&](uint64_t s) { return model.exchange(size, s); });
  }
}

TEST_CASE("only degrees that lower the tree are tried") {
  CHECK(plogp_model::degrees_to_try(1) == std::vector{0});
  CHECK(plogp_model::degrees_to_try(2) == std::vector{1});
  CHECK(plogp_model::degrees_to_try(16) == std::vector{1, 2, 3, 4, 15});
  CHECK(plogp_model::degrees_to_try(100'000).size() < 20);
}

TEST_CASE("one cluster has only local costs, and one rank has none") {
  const plogp_model local(linear(9'999, 99, 9), linear(20, 5, 1), 1, 7);  // g(10) = 15
  CHECK(local.broadcast(30, 10, 0, 2).count() == 2 * (5 + 2 * 15) + 2 * (15 + 35));
  CHECK(local.whole_broadcast(10).count() == 3 * 35);
  CHECK(local.scatter(10, 10).count() == 6 * 15 + 35);
  CHECK(local.gather(10, 10).count() == 20 + 7 * 5);
  CHECK(local.exchange(10, 10).count() == 0);
  const plogp_model::broadcast_shape best = local.best_broadcast(100'000, 10);
  CHECK(best.wide_degree == 0);
  CHECK(best.local_degree == 1);

  const plogp_model alone(linear(9'999, 99, 9), linear(20, 5, 1), 1, 1);
  CHECK(alone.best_broadcast(30, 10).time.count() == 0);
  CHECK(alone.scatter(30, 10).count() == 0);
  CHECK(alone.gather(30, 10).count() == 0);
}

TEST_CASE("the P-LogP model saturates, and rejects nonsense") {
  const plogp_model model(linear(1, 1'000'000, 1'000), linear(1, 1, 1), 50, 2'000);
  CHECK(model.scatter(uint64_t{1} << 62, 1).count() == forever.count());
  CHECK(model.best_broadcast(uint64_t{1} << 62, 1).wide_degree == 1);
  check_fails(errc::invalid_argument, "0 bytes", [&] { model.gather(8, 0); });
  check_fails(errc::invalid_argument, "degree 0", [&] { model.broadcast(8, 8, 0, 1); });
  check_fails(errc::invalid_argument, "0 clusters", [] { return plogp_model({}, {}, 0, 1); });
}
