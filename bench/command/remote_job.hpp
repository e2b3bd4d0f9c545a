// The ranks of `coppice run` on other hosts: reaching them all, and then keeping in touch.
#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "process.hpp"
#include "remote_shell.hpp"

namespace coppice::command {

class remote_job {
 public:
  /// Runs each rank's remote shell as a child, and passes its output on.
  class owner {
   public:
    /// Returns the pipe to the child's input.
    virtual detail::owned_descriptor start(int rank, const child_wishes& wishes) = 0;
    virtual void kill_child(int rank) = 0;
    virtual void note_failure(int code, const std::string& message) = 0;
    virtual void report_once(const std::string& message) = 0;

   protected:
    ~owner() = default;
  };

  /// `hosts` has each rank's.
  remote_job(const run_options& options, std::vector<run_host> hosts, variables job, owner& parent);

  /// Does what is due, and returns when to call it again. While `held_up`, output is not being
  /// read.
  run_clock::time_point tend(bool held_up);
  void hear(int rank, std::string_view message);
  /// The rank's child has ended, with this status of `waitpid`.
  void note_end(int rank, int status);
  /// Returns false if that ends the job before its ranks have started.
  bool signal(int number);
  /// Has every host kill what is left there.
  void hang_up();

  bool wants_input() const { return forwards_input_ && ranks_.front().shell.is_hungry(); }
  /// Moves a piece of this process's standard input to rank 0.
  void forward_input();

  const remote_shell& shell(int rank) const { return ranks_[rank].shell; }
  std::string mark(int rank) const { return mark_of(tag_of(rank)); }

 private:
  struct remote_rank {
    remote_shell shell;
    run_clock::time_point deadline = no_deadline;  // to be ready, or to close after the rank's end
  };

  int size() const { return static_cast<int>(ranks_.size()); }
  std::string tag_of(int rank) const;
  void reach_hosts();
  void start_ranks();
  void check_host(int rank);
  void time_out(int rank);
  void give_up(int rank, const std::string& cause);
  void dismiss(int rank);

  const run_options& options_;
  owner& owner_;
  std::vector<run_host> hosts_;
  std::vector<remote_rank> ranks_;
  std::string id_;
  remote_program program_;
  run_clock::time_point next_beat_ = run_clock::now();
  bool forwards_input_;
  bool reaching_ = true;
  bool lacks_ranks_ = false;
};

}  // namespace coppice::command
