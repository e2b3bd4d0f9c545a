// One request as an asynchronous operation of Asio's.
#pragma once

#include <coppice/communicator.hpp>
#include <coppice/detail/asio/outcome.hpp>
#include <coppice/detail/asio/service.hpp>

#include <boost/asio/associated_executor.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#if BOOST_VERSION >= 107700
#include <boost/asio/associated_cancellation_slot.hpp>
#endif

#include <memory>
#include <mutex>
#include <type_traits>
#include <utility>

namespace coppice::detail {

/// Keeps a handler's executor alive. One that has none gets Asio's pool, in every version of Boost.
template <class Handler>
auto work_for(const Handler& handler) {
  return boost::asio::make_work_guard(
      boost::asio::get_associated_executor(handler, boost::asio::system_executor()));
}

template <class Executor>
boost::asio::any_io_executor executor_to_watch_on(const Executor& executor) {
  if constexpr (std::is_convertible_v<Executor, boost::asio::any_io_executor>) {
    return executor;
  } else if constexpr (requires { executor.context().get_executor(); }) {
    return executor.context().get_executor();  // an io_context::strand
  } else {
    return boost::asio::system_executor();
  }
}

/// `Message` is `received` for a call whose handler is given that too.
template <class Handler, class Outcome, class... Message>
class asio_operation final : public awaited_call {
 public:
  asio_operation(Handler handler, asio_service& service)
      : service_(service), waiting_(std::make_unique<waiting>(std::move(handler))) {}

  /// `start` gives the request.
  template <class Start>
  static void launch(Handler handler, communicator& comm, Start& start) {
    // The handler may finish on another thread, and with it the context, before this returns.
    const auto work = work_for(handler);
    const boost::asio::any_io_executor executor = executor_to_watch_on(work.get_executor());
    asio_service& service = asio_service::of(executor);
    const auto self = std::make_shared<asio_operation>(std::move(handler), service);
    std::shared_ptr<asio_watcher> watcher;
    try {
      watcher = service.watch(executor, backend_of(comm).events());
      self->running_ = start();
    } catch (const error& refusal) {
      if (!watcher) comm.revoke();  // or else its next call would meet the others' earlier one
      return self->complete(Outcome::of(refusal), Message{}...);
    }
    self->waiting_->watcher = watcher;
    listen_for_cancellation(self);
    service.remember(self);
    self->running_.then([self](typename Outcome::reported outcome) {
      self->complete(outcome, (outcome ? Message{} : self->running_.status())...);
    });
    watcher->wake();
  }

  void abandon() override {
    std::unique_lock held(mutex_);
    const std::unique_ptr<waiting> doomed = std::move(waiting_);
    held.unlock();
    running_.cancel();
  }

 private:
  struct waiting {
    explicit waiting(Handler&& next) : work(work_for(next)), handler(std::move(next)) {}

    decltype(work_for(std::declval<Handler>())) work;
    std::shared_ptr<asio_watcher> watcher;
    Handler handler;
  };

  /// Cancelling ends the communicator, which only the terminal kind allows.
  static void listen_for_cancellation(
      [[maybe_unused]] const std::shared_ptr<asio_operation>& self) {
#if BOOST_VERSION >= 107700
    auto slot = boost::asio::get_associated_cancellation_slot(self->waiting_->handler);
    if (!slot.is_connected()) return;
    slot.assign([weak = std::weak_ptr(self)](boost::asio::cancellation_type kind) {
      const std::shared_ptr<asio_operation> call = weak.lock();
      if (call && !!(kind & boost::asio::cancellation_type::terminal)) call->running_.cancel();
    });
#endif
  }

  void complete(typename Outcome::reported outcome, Message... found) {
    const std::scoped_lock held(mutex_);  // keeps the context from shutting down meanwhile
    std::unique_ptr<waiting> ready = std::move(waiting_);
    if (!ready) return;
    // The watcher lasts through the handler, so that it also serves the call which that starts.
    boost::asio::post(ready->work.get_executor(),
                      [watcher = std::move(ready->watcher), handler = std::move(ready->handler),
                       outcome = std::move(outcome), found...]() mutable {
#if BOOST_VERSION >= 107700
                        boost::asio::get_associated_cancellation_slot(handler).clear();
#endif
                        std::move(handler)(Outcome::given(std::move(outcome)), found...);
                      });
    ready.reset();
    service_.forget(*this);
  }

  asio_service& service_;
  request running_;
  std::mutex mutex_;
  std::unique_ptr<waiting> waiting_;  // until the handler is posted or abandoned
};

template <class... Message, class Token, class Start>
auto start_asynchronously(communicator& comm, Token&& token, Start start) {
  using outcome = outcome_for<std::decay_t<Token>>;
  const auto initiate = [&comm]<class Handler>(Handler&& handler, Start begin) {
    asio_operation<std::decay_t<Handler>, outcome, Message...>::launch(
        std::forward<Handler>(handler), comm, begin);
  };
  return boost::asio::async_initiate<Token, void(typename outcome::declared, Message...)>(
      initiate, token, std::move(start));
}

}  // namespace coppice::detail
