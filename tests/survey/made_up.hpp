// Instruments that read a described network, so that a survey can be checked against the truth.
#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/model/assumed.hpp>
#include <coppice/detail/model/restate.hpp>
#include <coppice/detail/survey/instruments.hpp>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

namespace made_up {

using coppice::duration;
using coppice::network;
using coppice::detail::flow;
using coppice::detail::numbers;

constexpr coppice::rate mbit(std::uint64_t count) { return {count * 1'000'000}; }

inline coppice::place place_of(std::string name, int first, int count) {
  coppice::place made{.name = std::move(name), .latency = std::chrono::microseconds(50)};
  for (int rank = first; rank < first + count; ++rank) made.ranks.push_back(rank);
  return made;
}

/// Sites s0, s1, ... with a link for each pair.
inline coppice::network_description mesh(int sites, int hosts_each, coppice::rate speed) {
  coppice::network_description made;
  for (int a = 0; a < sites; ++a) {
    made.places.push_back(place_of("s" + std::to_string(a), a * hosts_each, hosts_each));
    for (int b = 0; b < a; ++b) {
      made.links.push_back(
          {made.places[b].name, made.places[a].name, std::chrono::milliseconds(5 + a), speed});
    }
  }
  return made;
}

class instruments final : public coppice::detail::instruments {
 public:
  explicit instruments(const coppice::network_description& description) : truth(description) {}

  /// What a job knows at the start: its hosts.
  network unplaced() const {
    std::vector<coppice::location> job = coppice::detail::locations_in(topology_of(truth));
    for (coppice::location& where : job) where.place.clear();
    return coppice::detail::assumed_network(job);
  }

  numbers ping(std::span<const flow> pairs, int samples) override {
    ++turns;
    numbers readings;
    for (const flow& pair : pairs) {
      std::vector<std::int64_t> delays(samples);
      for (std::int64_t& delay : delays) {
        seed_ = coppice::detail::mix(seed_, 1);
        delay = static_cast<std::int64_t>((seed_ >> 8U) % (jitter.count() + 1));
      }
      std::sort(delays.begin(), delays.end());
      readings.push_back(2 * truth.latency(pair.from, pair.to).count() + delays[0]);
      readings.push_back(delays[3] - delays[0]);
      ++pings;
    }
    return readings;
  }

  /// In each step, the flows that have bytes left share each resource by those bytes.
  numbers load(std::span<const flow> flows, int meters) override {
    const coppice::detail::topology& net = topology_of(truth);
    numbers readings(static_cast<std::size_t>(meters) * bins);
    numbers left;
    duration step = coppice::forever;
    for (const flow& part : flows) {
      loaded += left.emplace_back(part.bytes);
      step = std::min(step, part.interval / 8);
    }
    for (duration now{0}; *std::max_element(left.begin(), left.end()) > 0; now += step) {
      numbers waiting(net.resources().size());
      for (std::size_t i = 0; i < flows.size(); ++i) {
        net.route_between(flows[i].from, flows[i].to).for_each_resource([&](int id) {
          waiting[id] += left[i];
        });
      }
      for (std::size_t i = 0; i < flows.size(); ++i) {
        if (left[i] == 0) continue;
        std::uint64_t moved = left[i];
        net.route_between(flows[i].from, flows[i].to).for_each_resource([&](int id) {
          const std::uint64_t room = coppice::detail::bytes_in(step, net.resources()[id].capacity);
          moved = std::min(moved, 1 + coppice::detail::mul_div(room / 2, 2 * left[i], waiting[id]));
        });
        left[i] -= static_cast<std::int64_t>(moved);
        const std::int64_t bin = now / flows[i].interval;
        if (bin < bins) readings[flows[i].meter * bins + bin] += static_cast<std::int64_t>(moved);
      }
      clock_ += step;
    }
    return readings;
  }

  numbers overheads(std::span<const flow> rings) override {
    numbers readings;
    for (const flow& part : rings) {
      for (int i = 1; i < overhead_readings; ++i) readings.push_back(i % 2 == 1 ? 3000 : 2000);
      readings.push_back(part.from == slow_starter ? 900'000 : 5000);
    }
    return readings;
  }

  void assume(const network& /*net*/) override {}
  duration elapsed() const override { return clock_; }
  void report(std::string_view /*line*/) override { ++reports; }

  network truth;
  duration jitter{0};
  int slow_starter = -1;
  int pings = 0;
  int turns = 0;
  int reports = 0;
  std::int64_t loaded = 0;

 private:
  std::uint64_t seed_ = 1;
  duration clock_{0};
};

}  // namespace made_up
