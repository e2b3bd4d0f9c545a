#pragma once

#include <coppice/detail/model/topology.hpp>
#include <coppice/error.hpp>
#include <coppice/network/description.hpp>
#include <coppice/units.hpp>

#include <memory>
#include <span>
#include <string>

namespace coppice {

/// A job's ranks, placed on a described network. It never changes, is cheap to copy, and may be
/// shared between threads.
class network {
 public:
  /// For planning offline: a job that fills the description.
  explicit network(const network_description& description, int ranks_per_host = 1) {
    if (ranks_per_host < 1) {
      detail::fail(errc::invalid_argument, {"a host cannot have ", ranks_per_host, " ranks"});
    }
    model_ = std::make_shared<detail::topology>(description, std::span<const location>{},
                                                ranks_per_host);
  }

  /// A job whose rank r runs at `job[r]`.
  network(const network_description& description, std::span<const location> job) {
    if (job.empty()) detail::fail(errc::invalid_argument, {"a job needs at least one rank"});
    model_ = std::make_shared<detail::topology>(description, job, 1);
  }

  /// The job of some of these ranks, as a multicast plans it: its rank i is `ranks[i]`.
  network among(std::span<const int> ranks) const {
    if (ranks.empty()) detail::fail(errc::invalid_argument, {"a job needs at least one rank"});
    for (const int rank : ranks) checked(rank);
    network part = *this;
    part.model_ = std::make_shared<detail::topology>(*model_, ranks);
    return part;
  }

  int size() const { return model_->size(); }

  const std::string& place_of(int rank) const {
    return model_->places()[model_->place_of(checked(rank))].name;
  }

  const std::string& host_of(int rank) const {
    return model_->hosts()[model_->host_of(checked(rank))].name;
  }

  /// Whether `from` can send to `to` with no rank relaying.
  bool reaches(int from, int to) const { return route(from, to).exists(); }

  duration latency(int from, int to) const {
    return reaches(from, to) ? route(from, to).latency() : forever;
  }

  /// The rate of the slowest resource on the route.
  rate bandwidth(int from, int to) const {
    return reaches(from, to) ? model_->bottleneck(route(from, to)) : rate{0};
  }

 private:
  friend const detail::topology& topology_of(const network& net) { return *net.model_; }

  int checked(int rank) const {
    if (rank < 0 || rank >= size()) {
      detail::fail(errc::invalid_argument, {"rank ", rank, " is not among ", size(), " ranks"});
    }
    return rank;
  }

  detail::route route(int from, int to) const {
    return model_->route_between(checked(from), checked(to));
  }

  std::shared_ptr<const detail::topology> model_;
};

}  // namespace coppice
