// The job that runs beside MPI from MPI_Init to MPI_Finalize, and its group for each communicator.
#pragma once

#include "caretaker.hpp"
#include "host.hpp"

#include <coppice/communicator.hpp>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

namespace coppice_mpi {

class layer {
 public:
  /// Starts MPI and then the job. It has the arguments of MPI_Init_thread.
  static int start(int* argc, char*** argv, int required, int* provided);

  /// The layer's need for a higher thread level is hidden, as programs compare it with their own.
  static int as_told(int thread_level) { return std::min(thread_level, required_level); }

  /// Null before MPI_Init, after MPI_Finalize, in a job of one rank, and if the job did not start.
  static layer* running() { return current; }

  /// Null if the communicator is left to MPI, which all of its ranks then find. The first time, it
  /// is a collective call.
  coppice::communicator* group_for(MPI_Comm comm);

  caretaker& helper() { return helper_; }

 private:
  struct attachment {
    std::optional<coppice::communicator> group{};
    std::atomic<bool> is_freed = false;
  };

  layer();
  attachment& attach(MPI_Comm comm);
  std::optional<coppice::communicator> make_group(MPI_Comm comm);
  void close();

  static int on_free(MPI_Comm comm, int keyval, void* value, void* unused);
  static int on_finalize(MPI_Comm self, int keyval, void* value, void* unused);

  /// No static object owns it: a rank that exits without MPI_Finalize must not wait for its peers.
  static inline layer* current = nullptr;
  static inline int required_level = MPI_THREAD_MULTIPLE;

  caretaker helper_;
  coppice::communicator world_;
  int keyval_ = MPI_KEYVAL_INVALID;
  std::atomic<std::uint32_t> groups_made_ = 0;
  std::mutex mutex_;  // of the list
  std::list<attachment> attachments_;
};

}  // namespace coppice_mpi
