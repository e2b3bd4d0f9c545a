#pragma once

#include <coppice/runtime/replication.hpp>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "cargo.hpp"

namespace cp {

/// Replicates a cargo on a thread of its own, so a disk that hangs holds up nothing else here.
class exchange {
 public:
  /// All ranks talk to the `hub`, and not all to each other.
  exchange(coppice::communicator& comm, std::shared_ptr<cargo> load, std::optional<int> hub);
  exchange(const exchange&) = delete;
  exchange& operator=(const exchange&) = delete;

  /// It waits for a read that is under way.
  ~exchange() { stop(); }

  void stop();

  /// No rank needs this one any more.
  bool is_over() const { return is_over_; }

  /// Why this rank will get no more, or nothing.
  std::string failure() const;

  /// By its rank in the communicator.
  bool is_fetching(int rank) const;

 private:
  void run(int me, int size);

  std::shared_ptr<cargo> load_;
  mutable std::mutex mutex_;
  std::unique_ptr<coppice::replication> running_;
  std::string failure_;
  std::vector<bool> ended_;
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> is_over_ = false;
  std::jthread thread_;
};

}  // namespace cp
