#include "stopwatch.hpp"

#include <coppice/network/network.hpp>

#include <algorithm>
#include <array>
#include <map>
#include <thread>

namespace coppice::command {
namespace {

using namespace std::chrono_literals;

duration local_now() { return std::chrono::steady_clock::now().time_since_epoch(); }

struct clock_reading {
  duration local;
  duration offset;
  duration error;
};

}  // namespace

/// Clocks are set along a tree that enters each place once, so neighbours agree closely.
stopwatch::stopwatch(communicator& comm)
    : comm_(comm), crowded_(comm.size() > static_cast<int>(std::thread::hardware_concurrency())) {
  const network whole = backend_of(comm).job_network();
  const detail::topology& net = topology_of(whole);
  std::map<int, std::vector<int>> places;
  std::vector<int> leaders;
  for (int rank = 0; rank < comm.size(); ++rank) {
    std::vector<int>& members = places[net.place_of(rank)];
    if (members.empty()) leaders.push_back(rank);
    members.push_back(rank);
  }
  pair_up(leaders);
  pair_up(places[net.place_of(comm.rank())]);
  set_clocks();
  // The first exchange plans and connects, which says nothing about later ones.
  for (int round = 0; round < 3; ++round) {
    margin_ = 0ns;
    exchange(now());
  }
}

/// In each round, every rank that has the time gives it to one more that it can talk to.
void stopwatch::pair_up(const std::vector<int>& group) {
  const network& net = backend_of(comm_).job_network();
  std::vector<int> set{group.front()};
  std::vector<int> unset(group.rbegin(), group.rend() - 1);
  while (!unset.empty()) {
    const std::size_t givers = set.size();
    for (std::size_t i = 0; i < givers; ++i) {
      const int giver = set[i];
      const auto taker = std::find_if(unset.rbegin(), unset.rend(), [&](int rank) {
        return net.reaches(giver, rank) && net.reaches(rank, giver);
      });
      if (taker == unset.rend()) continue;
      if (giver == comm_.rank()) children_.push_back(*taker);
      if (*taker == comm_.rank()) parent_ = giver;
      set.push_back(*taker);
      unset.erase(std::next(taker).base());
    }
    if (set.size() == givers) {
      detail::fail(errc::invalid_network,
                   {"cannot compare clocks: no two-way links lead from rank ", group.front(),
                    " to rank ", unset.back()});
    }
  }
}

void stopwatch::set_clocks() {
  const duration begin = local_now();
  const duration error = parent_ < 0 ? 0ns : ping_parent();
  for (const int child : children_) answer_pings(child, error);
  std::array worst{error.count(), now().count(), (local_now() - begin).count()};
  comm_.allreduce(worst, maximum{});
  clock_error_ = duration{worst[0]};
  // Separate clocks drift, so a tenth of the time goes to setting them again.
  clocks_expire_ = worst[0] == 0 ? duration::max() : duration{worst[1] + 10 * worst[2]};
}

void stopwatch::answer_pings(int child, duration own_error) {
  for (bool more = true; more;) {
    comm_.receive(more, child);
    comm_.send(clock_reading{local_now(), offset_, own_error}, child);
  }
}

/// Cristian's method: the parent read its clock between each ping and its answer, which confines
/// the difference of the clocks. Returns the error that is left.
duration stopwatch::ping_parent() {
  constexpr int fewest_pings = 3;
  constexpr int most_pings = 30;
  duration least = -forever;
  duration most = forever;
  duration spent{0};
  clock_reading theirs{};
  bool more = true;
  for (int pings = 1; more; ++pings) {
    more = pings < fewest_pings || (pings < most_pings && spent < 20ms);
    const duration sent = local_now();
    comm_.send(more, parent_);
    comm_.receive(theirs, parent_);
    const duration answered = local_now();
    least = std::max(least, theirs.local - answered);
    most = std::min(most, theirs.local - sent);
    if (pings > 1) spent += answered - sent;  // the first waits for the parent's turn
  }
  // Clocks that count from their machines' boots come this close only if they are the same one.
  const bool same = least <= 0ns && most >= 0ns;
  offset_ = theirs.offset + (same ? 0ns : (least + most) / 2);
  return theirs.error + (same ? 0ns : std::chrono::abs(most - least) / 2 + 1ns);
}

duration stopwatch::line_up() {
  exchange(now());
  return agreed_now_;
}

duration stopwatch::time(const std::function<void()>& call) {
  if (agreed_now_ > clocks_expire_) {
    set_clocks();
    line_up();
  }
  wait_until(agreed_now_ + margin_);
  const duration start = now();
  call();
  return exchange(start);
}

/// Returns the time from the earliest `start` until the last rank came here.
duration stopwatch::exchange(duration start) {
  std::array latest{now().count(), -start.count(), lag_.count()};
  comm_.allreduce(latest, maximum{});
  agreed_now_ = duration{latest[0]};
  lag_ = now() - agreed_now_;
  margin_ = std::max<duration>(duration{latest[2]} * 3 / 2 + 20us, margin_ * 3 / 4);
  return duration{latest[0] + latest[1]};
}

duration stopwatch::now() const { return local_now() + offset_; }

void stopwatch::wait_until(duration instant) const {
  constexpr duration oversleeping = 200us;
  std::this_thread::sleep_for(instant - now() - oversleeping);
  while (now() < instant) {
    if (crowded_) std::this_thread::yield();
  }
}

}  // namespace coppice::command
