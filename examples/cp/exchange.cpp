#include "exchange.hpp"

#include <chrono>
#include <utility>

#include "post.hpp"
#include "text.hpp"

namespace cp {

exchange::exchange(coppice::communicator& comm, std::shared_ptr<cargo> load, std::optional<int> hub)
    : load_(std::move(load)),
      running_(std::make_unique<coppice::replication>(
          comm, load_->keeper(),
          coppice::replication_options{.key = static_cast<std::uint32_t>(load_->head().id),
                                       .hub = hub})),
      ended_(comm.size()),
      thread_([this, me = comm.rank(), size = comm.size()] { run(me, size); }) {}

void exchange::stop() {
  const std::scoped_lock lock(mutex_);
  stopped_ = true;
  if (running_) running_->wake();
}

std::string exchange::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

bool exchange::is_fetching(int rank) const {
  const std::scoped_lock lock(mutex_);
  return !is_over_ && !ended_[rank];
}

void exchange::run(int me, int size) {
  const auto take_stock = [&] {
    const std::scoped_lock lock(mutex_);
    for (int rank = 0; rank < size; ++rank) {
      if (ended_[rank] && rank != me) continue;
      const coppice::replica_state state = running_->progress(rank).state;
      ended_[rank] = state != coppice::replica_state::fetching;
      if (rank == me && state == coppice::replica_state::failed) failure_ = "no rank has the rest";
    }
  };
  load_->add_listener(*running_);
  try {
    instant next{};
    running_->wait_until([&] {
      if (now() >= next) {
        take_stock();
        next = now() + std::chrono::milliseconds(200);
      }
      return stopped_.load();
    });
  } catch (const std::exception& why) {
    take_stock();
    const std::scoped_lock lock(mutex_);
    if (failure_.empty()) failure_ = printable(why.what());
  }
  load_->remove_listener(*running_);
  std::unique_lock lock(mutex_);
  const std::unique_ptr<coppice::replication> leaving = std::move(running_);
  lock.unlock();
  is_over_ = true;
}

}  // namespace cp
