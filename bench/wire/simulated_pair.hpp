// Two real communicators, with the real pipes of a fabric, over simulated NICs. Both run in the
// caller's thread: while one waits, the other is polled.
#pragma once

#include <coppice/communicator.hpp>
#include <coppice/detail/fabric/transport.hpp>
#include <coppice/detail/job/job_group.hpp>
#include <coppice/detail/model/assumed.hpp>

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "simulated_nic.hpp"

namespace wire {

class simulated_pair {
 public:
  explicit simulated_pair(const settings& given) {
    for (rank& each : ranks_) {
      for (int rail = 0; rail < given.nics; ++rail) {
        auto nic = std::make_unique<simulated_nic>(time_, given, each.host);
        each.nics.push_back(nic.get());
        if (each.carrier) {
          each.carrier->add_rail(std::move(nic));
        } else {
          each.carrier = std::make_unique<coppice::detail::fabric_transport>(std::move(nic));
        }
      }
      addresses_.push_back(each.carrier->address());
    }
    // As in a job with no network file, the ranks are told nothing of the wire.
    const coppice::network net = coppice::detail::assumed_network({{"a", "a"}, {"b", "b"}});
    for (const int number : {0, 1}) {
      for (int rail = 0; rail < given.nics; ++rail)
        ranks_[number].nics[rail]->other_end = ranks_[1 - number].nics[rail];
      ranks_[number].comm =
          std::make_unique<coppice::communicator>(coppice::detail::job_group::of_job(
              number, net, {.planning = {.window_budget = fabric::long_piece}},
              std::make_unique<pipes>(*this, number)));
    }
  }

  simulated_pair(const simulated_pair&) = delete;
  simulated_pair& operator=(const simulated_pair&) = delete;

  ~simulated_pair() {
    for (rank& each : ranks_) each.comm.reset();
  }

  /// How long it takes until the request that `start` makes at each rank has ended.
  template <class Start>
  duration time(Start start) {
    const instant began = time_.now();
    std::array<coppice::request, 2> calls{start(*ranks_[0].comm), start(*ranks_[1].comm)};
    for (coppice::request& call : calls) call.wait();
    return time_.now() - began;
  }

  /// At the rank and NIC that has made most.
  int registrations() const {
    return std::max(ranks_[0].nics[0]->registrations, ranks_[1].nics[0]->registrations);
  }

 private:
  struct rank {
    processor host;
    std::vector<simulated_nic*> nics;
    std::unique_ptr<coppice::detail::fabric_transport> carrier;
    std::unique_ptr<coppice::communicator> comm;
    bool has_closed = false;
  };

  class pipes final : public coppice::detail::transport_set {
   public:
    pipes(simulated_pair& both, int number)
        : both_(both), number_(number), carrier_(*both.ranks_[number].carrier) {}

    void attach(coppice::detail::engine_events& events) override {
      carrier_.start(number_, both_.addresses_, events);
    }

    bool write(int peer, std::span<const coppice::detail::const_bytes> pieces) override {
      return carrier_.write(peer, pieces);
    }

    /// Time stands still for as long as the other rank has work.
    void wait(instant until) override {
      if (poll()) return;
      if (rank& other = both_.ranks_[1 - number_]; !other.has_closed) {
        const auto events = backend_of(*other.comm).events();
        for (int turn = 0; turn < 16; ++turn) events->poll();
        until = std::min(until, events->next_deadline());
      }
      both_.time_.step(std::max(until, now() + duration{1}));
      poll();
    }

    void shut_down(bool /*in_order*/) override {
      carrier_.close();
      both_.ranks_[number_].has_closed = true;
    }

    void open(int peer) override { carrier_.open(peer); }
    bool poll() override { return carrier_.poll(); }
    coppice::transport* carrier_of(int /*peer*/) override { return &carrier_; }
    instant now() override { return both_.time_.now(); }
    bool let_go(int peer) override { return carrier_.let_go(peer); }
    void notify(std::span<const int> /*peers*/, std::string_view /*message*/) override {}
    bool notifying() override { return false; }

   private:
    simulated_pair& both_;
    int number_;
    coppice::transport& carrier_;
  };

  timeline time_;
  std::vector<std::string> addresses_;
  std::array<rank, 2> ranks_;
};

}  // namespace wire
