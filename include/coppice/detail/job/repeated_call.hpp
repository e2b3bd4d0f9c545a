// What is behind a prepared call. It keeps its plan until the network changes.
#pragma once

#include <coppice/detail/call/arguments.hpp>
#include <coppice/detail/job/started_call.hpp>

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

template <class Session>
class repeated_call final : public routine {
 public:
  repeated_call(std::shared_ptr<Session*> owner, const invocation& made, options how,
                std::shared_ptr<void> kept)
      : owner_(std::move(owner)),
        made_(made),
        how_(std::move(how)),
        kept_(std::move(kept)),
        members_(made.members.begin(), made.members.end()),
        counts_(made.counts.begin(), made.counts.end()),
        receive_counts_(made.receive_counts.begin(), made.receive_counts.end()) {
    made_.members = members_;
    made_.counts = counts_;
    made_.receive_counts = receive_counts_;
  }

  void run(optional_deadline deadline) override {
    how_.deadline = deadline;
    idle_owner().run({&made_, 1}, how_, this);
  }

  request start(optional_deadline deadline) override {
    Session& owner = idle_owner();
    const driver::turn held(*owner.driver_);
    if (last_.use_count() != 1) last_ = std::make_shared<started_call>(owner.job_->runner, kept_);
    const std::span<const ready_call> parts = parts_for(owner);
    return last_->begin(name_of(made_), parts, *owner.group_, deadline.value_or(instant::max()));
  }

  std::span<const ready_call> parts_for(Session& owner) {
    owner.check_open(name_of(made_));
    if (planned_for_ != owner.networks_) {
      const std::span<const ready_call> parts = owner.plan({&made_, 1}, how_);
      parts_.clear();
      parts_.insert(parts_.end(), parts.begin(), parts.end());
      planned_for_ = owner.networks_;
    }
    return {parts_.data(), parts_.size()};
  }

 private:
  Session& idle_owner() const {
    if (!*owner_) fail(errc::closed, {name_of(made_), ": the communicator is closed"});
    if (last_.use_count() > 1) {
      const driver::glance held((*owner_)->driver_->lock());
      if (last_->unfinished > 0)
        fail(errc::invalid_argument, {name_of(made_), ": the prepared call is still running"});
    }
    return **owner_;
  }

  std::shared_ptr<Session*> owner_;
  invocation made_;
  options how_;
  std::shared_ptr<void> kept_;
  std::vector<int> members_;
  std::vector<std::uint64_t> counts_;
  std::vector<std::uint64_t> receive_counts_;
  std::vector<ready_call> parts_;
  std::uint64_t planned_for_ = 0;
  std::shared_ptr<started_call> last_;
};

}  // namespace coppice::detail
