// What is behind a request.
#pragma once

#include <coppice/detail/job/driver.hpp>
#include <coppice/request.hpp>

#include <memory>
#include <thread>
#include <utility>

namespace coppice::detail {

class started_call final : public running_call,
                           public ticket,
                           public std::enable_shared_from_this<started_call> {
 public:
  started_call(std::shared_ptr<driver> job, std::shared_ptr<void> kept)
      : job_(std::move(job)), kept_(std::move(kept)) {}

  /// For one who has the lock.
  request begin(std::string_view called, std::span<const ready_call> parts, group& among,
                instant deadline) {
    static_cast<ticket&>(*this) = {called};
    among_ = &among;
    job_->start(*this, parts, among, deadline);
    itself = shared_from_this();
    job_->nudge();
    return request(shared_from_this());
  }

  bool test() override {
    const driver::glance held(job_->lock());
    if (!is_over()) job_->poll_in_turn();
    return is_over();
  }

  void wait() override {
    if (const driver::glance held(job_->lock()); is_over()) return;
    const driver::turn held(*job_);
    job_->wait([&] { return is_over(); });
  }

  void cancel() override {
    const driver::turn held(*job_);
    if (unfinished == 0) return;
    engine_state& state = job_->core().state();
    state.raise(*among_, state.blame(errc::cancelled, state.rank, {"cancelled its ", name}));
    job_->wait([&] { return unfinished == 0; });
  }

  void then(std::unique_ptr<callback> function) override {
    const driver::glance held(job_->lock());
    next = std::move(function);
    if (unfinished == 0) job_->queue_callback(shared_from_this());
  }

  std::exception_ptr failure() const override { return thrown; }

 private:
  bool is_over() const {
    return unfinished == 0 && !next &&
           (calling == std::thread::id{} || calling == std::this_thread::get_id());
  }

  std::shared_ptr<driver> job_;
  std::shared_ptr<void> kept_;
  group* among_ = nullptr;  // while it runs
};

}  // namespace coppice::detail
