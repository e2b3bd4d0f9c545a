// Who is in the job. When its leader finds a process waiting, the ranks that keep up call grow(),
// and go on in the new job. One that was frozen is left out, so that it blocks nobody, and joins
// again.
#pragma once

#include <coppice/communicator.hpp>

#include <functional>
#include <future>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "exchange.hpp"
#include "post.hpp"
#include "scout.hpp"

namespace cp {

/// One thread at a time uses it, and it never waits. Ranks go by their job ranks.
class membership {
 public:
  /// `join` is called on another thread.
  membership(coppice::communicator comm, bool stands, std::shared_ptr<doorbell> bell, joiner join);

  /// Returns the letters that have come. A loss names a job rank.
  std::vector<letter> work();

  /// Whether this is another job than the last time. Letters may then have gone astray.
  bool has_moved() { return std::exchange(has_moved_, false); }

  int me() const { return now_->comm.job_rank(now_->comm.rank()); }
  int job_size() const { return now_->comm.job_size(); }
  coppice::duration timeout() const { return now_->comm.timeout(); }

  /// The first that is not lost, which lets others in. Unless the job stands, that is always rank
  /// 0.
  int leader() const;
  std::vector<int> ranks() const;
  bool is_here(int rank) const;
  bool is_guest(int rank) const { return guests_.contains(rank); }
  std::vector<int> left_out() const;
  bool is_fully_linked() const { return now_->mail.is_fully_linked(); }
  coppice::duration longest_round_trip() const;

  /// The ranks for which this one is the next on the only way to rank 0, and that for this one.
  std::vector<int> dependents() const;
  int upstream() const;

  void send(int rank, letter message);
  void send_to_others(const letter& message);

  /// Instead of the last one.
  void replicate(std::shared_ptr<cargo> load);
  const exchange* running() const { return now_->running.get(); }
  bool is_fetching(int rank) const;

  /// Lets nobody more in. Returns whether that is settled.
  bool close_door();

  /// Nothing can interrupt that, so the process has to end without unwinding.
  bool is_joining() const { return joining_.valid(); }

  /// It was frozen a moment ago, or knows that the others have gone on without it.
  bool may_be_left_behind() const { return is_joining() || is_stranded() || now() < dazed_until_; }

  /// See scout.
  bool is_stranded() const { return scout_.is_stranded(); }

 private:
  struct era {
    era(coppice::communicator job, bool stands, const std::shared_ptr<doorbell>& bell);

    coppice::communicator comm;
    post mail;
    std::map<int, int> places;  // in the communicator
    std::map<int, instant> heard{};
    std::unique_ptr<exchange> running{};
    instant began = now();
    instant ended{};
  };

  /// Grows once, on a thread of its own.
  class circle {
   public:
    circle(coppice::communicator group, std::vector<int> members, std::shared_ptr<doorbell> bell);
    circle(const circle&) = delete;
    circle& operator=(const circle&) = delete;
    // NOLINTNEXTLINE(bugprone-exception-escape): only if the group had been closed
    ~circle() { break_up(); }

    const std::vector<int>& members() const { return members_; }
    void break_up();
    bool is_over() const;
    std::optional<coppice::communicator> take() { return grown_.get(); }

   private:
    coppice::communicator group_;
    std::vector<int> members_;
    bool broken_ = false;
    std::future<std::optional<coppice::communicator>> grown_;
  };

  void read(era& from, std::vector<letter>& letters);
  void note_loss(int rank, bool by_silence);
  std::size_t receivers() const;
  void tend_circles();
  void lead();
  bool has_joiners();
  bool was_left_behind() const;
  void join_again();
  void tend_joining(std::vector<letter>& letters);
  void move_to(coppice::communicator comm);
  std::vector<int> left_out_of(const era& former) const;

  template <class Thing>
  void discard(std::unique_ptr<Thing> thing);

  bool stands_;
  std::shared_ptr<doorbell> bell_;
  joiner join_;
  std::list<std::future<void>> chores_;  // closing may wait for a frozen rank
  std::unique_ptr<era> now_;
  std::list<std::unique_ptr<era>> former_;
  std::list<circle> circles_;
  std::future<coppice::communicator> joining_;
  std::future<bool> looking_;  // for joiners, one of which may stall
  scout scout_;
  std::uint32_t circles_made_ = 0;
  instant next_circle_;
  instant last_work_ = now();
  instant woke_{};
  instant dazed_until_{};        // till then, a lost rank may be one that has given this one up
  std::vector<instant> doubts_;  // the losses of receivers that may still be there
  std::set<int> guests_;
  std::set<int> strangers_;  // this rank has let them in, and they may yet be publishers or scouts
  bool has_moved_ = true;
  bool awaits_welcome_ = false;  // since it has joined again
  bool is_closed_ = false;
};

}  // namespace cp
