// What is behind a request.
#pragma once

#include <coppice/detail/job/driver.hpp>
#include <coppice/detail/job/job.hpp>
#include <coppice/request.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <thread>
#include <utility>
#include <vector>

namespace coppice::detail {

class started_call final : public running_call, public ticket {
 public:
  /// `kept` owns the operator, if there is one.
  started_call(job& whole, std::shared_ptr<void> kept)
      : job_(whole.runner), parking_(whole.parked), kept_(std::move(kept)) {}

  std::shared_ptr<void> memory;  // of a call that the library runs beside this one

  std::atomic<bool> withdrawn = false;  // perhaps by another thread than the one that waits

  bool test() override {
    const driver::inspection held(job_->mutex());
    if (!is_over(std::this_thread::get_id())) job_->poll_in_turn();
    return is_over(std::this_thread::get_id());
  }

  bool wait_until(instant limit) override {
    const auto is_done = [this, me = std::this_thread::get_id()] { return is_over(me); };
    if (limit != instant::max()) return await(is_done, limit);
    return parking_.resume(*this, is_done) || wait_for(is_done, limit);
  }

  /// A thread can sleep for one job only, so requests of several take turns.
  std::optional<std::size_t> wait_among(std::span<const request> all, std::size_t first,
                                        instant limit) override {
    std::vector<started_call*> jobs{this};  // a call of each
    for (std::size_t turn = 0;; ++turn) {
      started_call& call = *jobs[turn % jobs.size()];
      std::optional<std::size_t> ended;
      std::optional<std::uint64_t> seen;
      const auto found = [&, me = std::this_thread::get_id()] {
        if (!ended && std::exchange(seen, call.job_->endings()) != call.job_->endings())
          ended = call.first_over(all, first, me, jobs);
        return ended.has_value();
      };
      if (const driver::inspection held(call.job_->mutex()); found()) return ended;
      const instant now = call.job_->now();
      const instant pause = jobs.size() > 1 ? now + std::chrono::milliseconds(1) : limit;
      if (call.await(found, std::min(limit, pause))) return ended;
      if (jobs.size() == 1 || (now >= limit && turn + 1 >= jobs.size())) return std::nullopt;
    }
  }

  bool withdraw() override {
    const driver::access held(*job_);
    if (!dismissed && !(last_part && job_->core().withdraw(*last_part))) return false;
    withdrawn = true;
    if (unfinished > 0) job_->wait([&] { return unfinished == 0; });
    return true;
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
    wait_until(instant::max());
  }

  void then(std::unique_ptr<callback> function,
            const std::shared_ptr<running_call>& self) override {
    const driver::inspection held(job_->mutex());
    next = std::move(function);
    if (unfinished == 0) job_->queue_callback({self, this});
  }

  std::exception_ptr failure() const override { return withdrawn ? nullptr : thrown; }

  received status() const override {
    const driver::inspection held(job_->mutex());
    if (unfinished > 0) fail(errc::invalid_argument, {"status: the ", name, " is still running"});
    return message;
  }

 private:
  template <class Done>
  bool await(Done done, instant limit) {
    if (const driver::inspection held(job_->mutex()); done()) return true;
    return wait_for(done, limit);
  }

  template <class Done>
  bool wait_for(Done done, instant limit) {
    const driver::access held(*job_);
    if (limit != instant::max() && limit <= job_->now()) {
      job_->poll_in_turn();
    } else {
      job_->wait(done, limit);
    }
    return done();
  }

  /// Of those that belong to this call's job. It notes the other `jobs` that it meets.
  std::optional<std::size_t> first_over(std::span<const request> all, std::size_t first,
                                        std::thread::id asker,
                                        std::vector<started_call*>& jobs) const {
    for (std::size_t step = 0; step < all.size(); ++step) {
      const std::size_t at = (first + step) % all.size();
      auto* const call = static_cast<started_call*>(unreported_call(all[at]));
      if (!call) continue;
      if (call->job_ == job_) {
        if (call->is_over(asker)) return at;
      } else if (std::ranges::find(jobs, call->job_, &started_call::job_) == jobs.end()) {
        jobs.push_back(call);
      }
    }
    return std::nullopt;
  }

  bool is_over(std::thread::id asker) const {
    return unfinished == 0 && !next && (calling == std::thread::id{} || calling == asker);
  }

  std::shared_ptr<driver> job_;
  parking& parking_;  // which `among` keeps alive
  std::shared_ptr<void> kept_;
};

}  // namespace coppice::detail
