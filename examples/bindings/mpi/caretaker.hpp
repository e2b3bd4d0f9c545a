// MPI and coppice each move only while they are called, and a peer may be waiting in either. So a
// thread calls the one that the program is not in.
//
// coppice's progress thread would not do: it never calls MPI, and it would run the program's
// operators and be woken by every message.
#pragma once

#include <coppice/communicator.hpp>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace coppice_mpi {

class caretaker {
 public:
  /// The program is in coppice for as long as one of these lasts.
  class visit {
   public:
    explicit visit(caretaker& owner);
    visit(const visit&) = delete;
    visit& operator=(const visit&) = delete;
    ~visit();

   private:
    caretaker& owner_;
  };

  caretaker();
  ~caretaker();

  /// From now on it answers the job's peers while the program is elsewhere.
  void answer_for(coppice::communicator* job);

  /// Whoever calls MPI during a visit holds this, so MPI_THREAD_SERIALIZED is enough.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> keep_out() {
    return std::unique_lock(mutex_);
  }

 private:
  void dismiss();
  void serve();
  void move_mpi() const;

  std::recursive_mutex mutex_;  // an operator may call exit(), whose handler takes it too
  std::condition_variable_any dismissal_;
  std::atomic<int> visitors_ = 0;
  bool was_visited_ = false;
  bool is_dismissed_ = false;
  coppice::communicator* job_ = nullptr;
  std::thread thread_;
};

}  // namespace coppice_mpi
