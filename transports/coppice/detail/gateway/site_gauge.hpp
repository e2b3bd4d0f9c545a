#pragma once

#include <coppice/detail/io/recent_rate.hpp>
#include <coppice/detail/io/tcp_state.hpp>

#include <algorithm>
#include <cstdint>

namespace coppice::detail::gateways {

/// What a gateway's connections to one other site deliver, period by period.
class site_gauge {
 public:
  /// Once in a period for each connection. It brings `counted` up to date.
  void add(io::tcp_totals& counted, const io::tcp_state& now) {
    totals_.add(counted, now.totals);
    bytes_ += now.totals.acknowledged - counted.acknowledged;
    busy_ = std::max(busy_, now.totals.busy - counted.busy);
    counted = now.totals;
    if (round_trip == duration{0} || now.least_round_trip < round_trip)
      round_trip = now.least_round_trip;
  }

  /// Small calls say nothing about the rate.
  void end_period() {
    if (bytes_ >= 65536 && busy_ > duration{0}) rate_.add(bytes_, busy_);
    bytes_ = 0;
    busy_ = {};
  }

  std::uint64_t bits_per_second() const { return rate_.get().bits_per_second; }
  double loss() const { return totals_.loss(); }

  duration round_trip{0};
  int connections = 0;

 private:
  io::tcp_totals totals_;
  io::recent_rate rate_;
  std::uint64_t bytes_ = 0;
  duration busy_{0};  // of the busiest connection, since they work side by side
};

}  // namespace coppice::detail::gateways
