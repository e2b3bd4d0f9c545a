// What is behind a request.
#pragma once

#include <coppice/detail/job/driver.hpp>
#include <coppice/request.hpp>

#include <memory>
#include <thread>
#include <utility>

namespace coppice::detail {

class started_call final : public running_call, public ticket {
 public:
  /// `kept` owns the operator, if there is one.
  started_call(std::shared_ptr<driver> job, std::shared_ptr<void> kept)
      : job_(std::move(job)), kept_(std::move(kept)) {}

  std::shared_ptr<void> memory;  // of a call that the library runs beside this one

  bool test() override {
    const driver::inspection held(job_->mutex());
    if (!is_over(std::this_thread::get_id())) job_->poll_in_turn();
    return is_over(std::this_thread::get_id());
  }

  void wait() override {
    const auto over = [this, me = std::this_thread::get_id()] { return is_over(me); };
    if (const driver::inspection held(job_->mutex()); over()) return;
    const driver::access held(*job_);
    job_->wait(over);
  }

  void cancel() override {
    if (job_->is_inherited()) return;
    const driver::access held(*job_);
    if (unfinished == 0) return;
    const engine_context& context = job_->core().context();
    job_->core().groups().raise(
        *among, context.blame(errc::cancelled, context.rank, {"cancelled its ", name}));
    job_->wait([&] { return unfinished == 0; });
  }

  void release(bool cancelling) override {
    if (job_->is_inherited()) return;
    if (cancelling) cancel();
    wait();
  }

  void then(std::unique_ptr<callback> function,
            const std::shared_ptr<running_call>& self) override {
    const driver::inspection held(job_->mutex());
    next = std::move(function);
    if (unfinished == 0) job_->queue_callback({self, this});
  }

  std::exception_ptr failure() const override { return thrown; }

 private:
  bool is_over(std::thread::id asker) const {
    return unfinished == 0 && !next && (calling == std::thread::id{} || calling == asker);
  }

  std::shared_ptr<driver> job_;
  std::shared_ptr<void> kept_;
};

}  // namespace coppice::detail
