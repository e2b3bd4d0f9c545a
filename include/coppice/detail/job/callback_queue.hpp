// The requests that have ended and whose callbacks are due, in that order. It allocates nothing.
#pragma once

#include <coppice/detail/job/ticket.hpp>

#include <cstddef>
#include <memory>
#include <thread>
#include <utility>

namespace coppice::detail {

/// It is under the job's lock.
class callback_queue {
 public:
  static bool is_in_callback() { return depth() > 0; }

  bool empty() const { return size_ == 0; }
  std::size_t size() const { return size_; }

  void push(std::shared_ptr<ticket> call) {
    ++call->among->callbacks;
    std::shared_ptr<ticket>& end = first_ ? last_->behind : first_;
    end = std::move(call);
    last_ = end.get();
    ++size_;
  }

  /// `run` must follow.
  std::shared_ptr<ticket> pop() {
    --size_;
    return std::exchange(first_, std::move(first_->behind));
  }

  /// An `Unlocked` lets go of the job's lock meanwhile.
  template <class Unlocked, class Job>
  static void run(ticket& call, Job& job) {
    std::unique_ptr<callback> next = std::move(call.next);
    call.calling = std::this_thread::get_id();
    {
      const Unlocked for_now(job);
      ++depth();
      next->call(call.code, call.thrown);
      next.reset();
      --depth();
    }
    call.calling = {};
    --call.among->callbacks;
  }

 private:
  static int& depth() {
    thread_local int callbacks = 0;
    return callbacks;
  }

  std::shared_ptr<ticket> first_;
  ticket* last_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace coppice::detail
