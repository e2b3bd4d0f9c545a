// A simulated job whose ranks follow scripts.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "simulated_job.hpp"

namespace support {

class scripted_job : public simulated_job {
 public:
  /// Something that a rank does next: stay outside the library for a while, then make a call.
  struct act {
    duration pause{0};
    std::optional<coppice::detail::invocation> call{};
    coppice::options how{};
    bool overlaps_next = false;         // the next act begins without waiting for this one
    bool cancels = false;               // it is cancelled as soon as it has started
    std::function<void()> then{};       // once it has ended well
    std::function<void()> otherwise{};  // once it has failed
    std::vector<int> among{};           // a group; or the whole job
    std::optional<duration> limit{};    // to its deadline
    bool drops_group = false;           // instead of making a call
  };

  scripted_job(const coppice::network& net, dice& roll,
               const coppice::detail::job_settings& settings = {})
      : simulated_job(net, roll, settings), scripts_(net.size()), failures_(net.size()) {}

  void add(int rank, act next) { scripts_[rank].push_back(std::move(next)); }

  /// Runs every script, and then closes.
  bool run() {
    return simulated_job::run([&](coppice::communicator& world) {
      std::map<std::vector<int>, coppice::communicator> groups;
      std::vector<coppice::request> pending;
      for (act& next : scripts_[world.rank()]) {
        if (!next.among.empty() && !groups.contains(next.among))
          groups.emplace(next.among, world.group(next.among));
        perform(next, next.among.empty() ? world : groups.at(next.among), pending);
      }
      wait_for(pending);
      std::error_code code;
      for (auto& [among, each] : groups) each.close(code);
      world.close(code);
      failures_[world.rank()] = world.failure();
    });
  }

  /// Of the whole job's communicator.
  const std::optional<coppice::error>& failure(int rank) const { return failures_[rank]; }

 private:
  static void wait_for(std::vector<coppice::request>& pending) {
    std::error_code code;
    for (coppice::request& each : pending) each.wait(code);
    pending.clear();
  }

  void perform(act& next, coppice::communicator& comm, std::vector<coppice::request>& pending) {
    if (!comm.failure() && next.pause > duration{0}) compute(next.pause);
    if (next.limit) next.how.deadline = now() + *next.limit;
    const auto sequel = [&next](std::error_code code) {
      if (const auto& function = code ? next.otherwise : next.then) function();
    };
    std::error_code code;
    if (next.drops_group) {
      backend_of(comm).release();
    } else if (next.call && !next.overlaps_next && !next.cancels && pending.empty()) {
      coppice::detail::without_throwing(code,
                                        [&] { backend_of(comm).run({&*next.call, 1}, next.how); });
      sequel(code);
    } else if (next.call) {
      coppice::detail::without_throwing(code, [&] {
        pending.push_back(backend_of(comm).start(*next.call, next.how));
        pending.back().then(sequel);
        if (next.cancels) pending.back().cancel();
      });
      if (code) sequel(code);
    }
    if (!next.overlaps_next) wait_for(pending);
  }

  std::vector<std::vector<act>> scripts_;
  std::vector<std::optional<coppice::error>> failures_;
};

}  // namespace support
