#include "caretaker.hpp"

#include "host.hpp"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <ctime>
#include <system_error>
#include <utility>

namespace coppice_mpi {
namespace {

using namespace std::chrono_literals;

// Waking the thread for each call would cost more than a short call does, so it looks by itself.
constexpr std::chrono::milliseconds shortest_pause = 1ms;
constexpr std::chrono::milliseconds longest_pause = 16ms;

std::chrono::nanoseconds processor_time() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

/// A thread that starts meanwhile keeps them blocked.
class blocked_signals {
 public:
  blocked_signals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  blocked_signals(const blocked_signals&) = delete;
  blocked_signals& operator=(const blocked_signals&) = delete;
  ~blocked_signals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

caretaker::visit::visit(caretaker& owner) : owner_(owner) {
  const auto held = owner.keep_out();
  ++owner.visitors_;
  owner.was_visited_ = true;
}

caretaker::visit::~visit() {
  --owner_.visitors_;
  const auto once_it_has_left_mpi = owner_.keep_out();
}

caretaker::caretaker() {
  const blocked_signals for_the_program;
  thread_ = std::thread([this] { serve(); });
}

caretaker::~caretaker() {
  dismiss();
  thread_.join();
}

void caretaker::answer_for(coppice::communicator* job) {
  const auto held = keep_out();
  job_ = job;
}

void caretaker::dismiss() {
  const auto held = keep_out();
  is_dismissed_ = true;
  dismissal_.notify_all();
}

void caretaker::serve() {
  auto held = keep_out();
  auto pause = shortest_pause;
  while (!dismissal_.wait_for(held, pause, [&] { return is_dismissed_; })) {
    const bool is_busy = std::exchange(was_visited_, false) || visitors_ > 0;
    pause = is_busy ? shortest_pause : std::min(2 * pause, longest_pause);
    if (visitors_ > 0) {
      move_mpi();
    } else if (!is_busy && job_) {
      std::error_code kept_for_the_next_call;
      job_->poll(kept_for_the_next_call);
    }
  }
}

/// A probe moves all of MPI's traffic one step. It does not say whether there was any, but one that
/// found none is quick.
void caretaker::move_mpi() const {
  constexpr auto quick = 5us;
  const auto until = std::chrono::steady_clock::now() + shortest_pause;
  for (bool found_work = true;
       found_work && visitors_ > 0 && std::chrono::steady_clock::now() < until;) {
    const auto before = processor_time();
    int unused = 0;
    PMPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, private_comm, &unused, MPI_STATUS_IGNORE);
    found_work = processor_time() - before > quick;
  }
}

}  // namespace coppice_mpi
