// What one Asio execution context knows of coppice: a watcher for each job, and the awaited calls.
#pragma once

#include <coppice/detail/asio/watcher.hpp>

#include <boost/asio/execution/context.hpp>
#include <boost/asio/execution_context.hpp>
#include <boost/asio/query.hpp>

#include <map>
#include <memory>
#include <mutex>
#include <utility>

namespace coppice::detail {

class awaited_call {
 public:
  virtual ~awaited_call() = default;

  /// Cancels the call, and destroys its handler without running it.
  virtual void abandon() = 0;
};

class asio_service final : public boost::asio::execution_context::service {
 public:
  static inline boost::asio::execution_context::id id;

  explicit asio_service(boost::asio::execution_context& owner) : service(owner) {}

  static asio_service& of(const boost::asio::any_io_executor& executor) {
    return boost::asio::use_service<asio_service>(
        boost::asio::query(executor, boost::asio::execution::context));
  }

  /// The job's watcher, which stops when the last of these pointers is gone.
  std::shared_ptr<asio_watcher> watch(const boost::asio::any_io_executor& executor,
                                      const std::shared_ptr<event_source>& job) {
    const std::scoped_lock held(mutex_);
    std::erase_if(watchers_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<asio_watcher>& known = watchers_[job.get()];
    std::shared_ptr<asio_watcher> lease = known.lock();
    if (lease) return lease;
    auto watcher = std::make_shared<asio_watcher>(executor, job);
    lease.reset(watcher.get(),
                [watcher](asio_watcher*) mutable { std::exchange(watcher, {})->stop(); });
    known = lease;
    return lease;
  }

  void remember(const std::shared_ptr<awaited_call>& call) {
    const std::scoped_lock held(mutex_);
    calls_.emplace(call.get(), call);
  }

  void forget(const awaited_call& call) {
    const std::scoped_lock held(mutex_);
    calls_.erase(&call);
  }

 private:
  /// Handlers own buffers, so their calls must end before the context destroys them.
  void shutdown() override {
    std::unique_lock held(mutex_);
    const auto left = std::exchange(calls_, {});
    held.unlock();
    for (const auto& entry : left) entry.second->abandon();
  }

  std::mutex mutex_;
  std::map<const event_source*, std::weak_ptr<asio_watcher>> watchers_;
  std::map<const awaited_call*, std::shared_ptr<awaited_call>> calls_;
};

}  // namespace coppice::detail
