#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "membership.hpp"
#include "questions.hpp"

namespace cp {

/// Speaks for this rank on a thread of its own, whatever the main one waits for.
class agent {
 public:
  agent(const agent&) = delete;
  agent& operator=(const agent&) = delete;
  virtual ~agent() = default;

  meter progress;

  /// See membership::is_joining.
  bool is_joining() const {
    const lock held(mutex_);
    return members_.is_joining();
  }

 protected:
  using lock = std::unique_lock<std::mutex>;

  agent(coppice::communicator comm, bool stands, joiner join);

  /// The last step of a constructor, and the first of its destructor.
  void start();
  void stop();

  // These run on the agent's thread, with the lock.
  virtual void settle_in() = 0;  // the first job, or a new one
  virtual void hear(const letter& came) = 0;
  virtual void work() = 0;
  virtual void give_up(const std::string& cause) = 0;

  /// Throws what has stopped the agent's thread.
  void await(lock& held, const std::function<bool()>& ready);

  /// To that rank and the one upstream, if it is time or if `at_once`.
  void send_status(int chair, std::uint64_t edition, bool at_once = false);

  /// A job that stands and one that does not must not mix.
  void check_welcome(const letter& came) const;

  bool stands_;
  std::shared_ptr<doorbell> bell_ = std::make_shared<doorbell>();
  mutable std::mutex mutex_;
  membership members_;
  status own_;

 private:
  void run(const std::stop_token& stopping);

  std::condition_variable changed_;
  std::exception_ptr failure_;
  instant next_status_{};
  std::jthread thread_;
};

}  // namespace cp
