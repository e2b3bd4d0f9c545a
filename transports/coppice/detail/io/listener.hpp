#pragma once

#include <coppice/detail/io/acceptor.hpp>
#include <coppice/detail/io/connection.hpp>

#include <algorithm>
#include <functional>
#include <memory>
#include <utility>

namespace coppice::detail::io {

/// Accepts connections and hears their first message. One who is sent away before that dials again.
class listener : public acceptor<connection> {
 public:
  using greeter = std::function<void(std::unique_ptr<connection>, message&)>;

  std::size_t longest_greeting = 16384;

  listener(context with, owned_descriptor socket, std::size_t most_waiting)
      : acceptor(*with.loop, std::move(socket), most_waiting), context_(std::move(with)) {}

  /// How many may wait at the port of a rank that expects so many callers.
  static std::size_t room_for(std::size_t expected) {
    return std::min<std::uint64_t>(expected + 64, descriptor_limit() / 4 + 1);
  }

  /// Until then, callers wait in the kernel's queue.
  void start(greeter on_greeting) {
    on_greeting_ = std::move(on_greeting);
    start_accepting([this](owned_descriptor socket) { return await_greeting(std::move(socket)); });
  }

  /// For those who call from now on.
  void use_keys(std::shared_ptr<const keyring> keys) { context_.keys = std::move(keys); }

 private:
  std::unique_ptr<connection> await_greeting(owned_descriptor accepted) {
    auto fresh = std::make_unique<connection>(context_, std::move(accepted));
    fresh->longest_body = longest_greeting;
    fresh->on_message = [this, waiting = fresh.get()](message& heard) {
      waiting->on_message = nullptr;
      call_if_set(on_greeting_, release(waiting), heard);
    };
    return fresh;
  }

  context context_;
  greeter on_greeting_;
};

}  // namespace coppice::detail::io
