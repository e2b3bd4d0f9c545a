// Each rank holds any part of an object and ends with all of it, at its own pace, from whoever has
// it. Ranks pull chunks from each other, as in BitTorrent, but a site fetches each only once.
#pragma once

#include <coppice/communicator.hpp>
#include <coppice/detail/swarm/chunk_store.hpp>
#include <coppice/detail/swarm/keeper.hpp>
#include <coppice/detail/swarm/object.hpp>
#include <coppice/detail/swarm/session.hpp>
#include <coppice/detail/swarm/terms.hpp>

#include <chrono>
#include <concepts>
#include <exception>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace coppice {

/// Whether the network has routes both ways between two of the communicator's ranks.
inline bool are_linked(const communicator& comm, int one, int other) {
  if (std::min(one, other) < 0 || std::max(one, other) >= comm.size()) {
    detail::fail(errc::invalid_argument,
                 {"are_linked: ranks ", one, " and ", other, " are not both among ", comm.size()});
  }
  return detail::swarm::are_linked(backend_of(comm).job_network(), one, other);
}

/// This rank's part in a replication. One thread at a time may use it, and the replica's functions
/// run on that thread, inside `poll` and the waits.
///
/// It makes no collective call, and outlasts any failure of the communicator. If it is destroyed
/// before it has ended, the other ranks go on without this one.
class replication {
 public:
  /// All ranks make one, with the same manifest. It waits for none of them.
  replication(communicator& comm, chunk_manifest object, replica mine,
              const replication_options& how = {})
      : replication(comm, how, [&] {
          return std::make_shared<detail::swarm::chunk_store>(std::move(object), std::move(mine),
                                                              how.digest);
        }) {}

  /// The keeper checks chunks itself, so the options' digest is not used.
  replication(communicator& comm, std::shared_ptr<chunk_keeper> mine,
              const replication_options& how = {})
      : replication(comm, how, [&] {
          if (!mine) detail::fail(errc::invalid_argument, {"replication: the keeper is null"});
          return std::move(mine);
        }) {}

  replication(const replication&) = delete;
  replication& operator=(const replication&) = delete;

  /// Does a few milliseconds of work, and never waits for a peer. Returns whether it has ended:
  /// every rank is complete, has failed or is lost. If this one has failed, it then throws.
  bool poll() {
    session_.poll();
    if (!session_.is_over()) return false;
    if (const std::exception_ptr why = session_.failure()) std::rethrow_exception(why);
    return true;
  }

  /// For an event loop: `poll` again by then, or when the communicator's descriptor is readable.
  std::chrono::steady_clock::time_point next_deadline() const { return session_.next_deadline(); }

  /// Polls until it has ended, and returns true, or until `enough()`, which is asked after each
  /// poll. The progress thread runs meanwhile.
  template <std::predicate Enough>
  bool wait_until(Enough enough) {
    progress_thread running(backend_of(alone_));
    bool has_ended = poll();
    for (; !has_ended && !enough(); has_ended = poll()) {
      running.keep_on();
      session_.sleep();
    }
    session_.stop_sleeping();
    return has_ended;
  }

  void wait() {
    wait_until([] { return false; });
  }

  /// Has a wait poll at once. Any thread may call it, as when a keeper has news.
  void wake() const { session_.wake(); }

  /// Whether this rank has all of the object. Others may still need it.
  bool complete() const { return progress(rank_).state == replica_state::complete; }

  replica_progress progress(int rank) const { return session_.progress(rank); }

  /// What is here and checked, which a later replication can begin with.
  std::vector<object_range> held() const { return session_.ranges(true); }
  std::vector<object_range> missing() const { return session_.ranges(false); }

 private:
  replication(communicator& comm, const replication_options& how,
              const std::function<std::shared_ptr<chunk_keeper>()>& make_keeper)
      : alone_(comm.group({comm.rank()}, detail::swarm::group_key(how.key))),
        rank_(comm.rank()),
        session_(comm, make_keeper, how) {}

  /// Only with a thread on the pipes can another sleep for many requests and a timer at once.
  class progress_thread {
   public:
    explicit progress_thread(detail::backend& job)
        : job_(job), was_on_(job.use_progress_thread(true)) {}
    progress_thread(const progress_thread&) = delete;
    progress_thread& operator=(const progress_thread&) = delete;

    /// The wait of another replication, on another thread, turns it off when it ends.
    void keep_on() { was_on_ &= job_.use_progress_thread(true); }

    ~progress_thread() {
      try {
        if (!was_on_) job_.use_progress_thread(false);
      } catch (...) {  // NOLINT(bugprone-empty-catch): the job's end stops it too
      }
    }

   private:
    detail::backend& job_;
    bool was_on_;
  };

  communicator alone_;  // reaches the job, whatever becomes of the user's communicator
  int rank_;
  detail::swarm::session session_;
};

}  // namespace coppice
