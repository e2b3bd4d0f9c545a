#pragma once

#include <coppice/detail/gateway/message.hpp>
#include <coppice/detail/io/dialler.hpp>

#include <functional>
#include <list>
#include <utility>

namespace coppice::detail::gateways {

using call_handler = std::function<void(connection_ptr chain, message& call)>;

/// Connections that are dialled because a gateway rang, until the call has come on them.
class callbacks {
 public:
  explicit callbacks(const io::context& with) : context_(with) {}

  /// The caller tries again only once the gateway has given up, so until then a cut is no end.
  void dial(const io::endpoint& where, std::uint64_t ticket, call_handler on_call) {
    const auto back = waiting_.emplace(waiting_.end(), *context_.loop);
    back->connect = [this, where] { return std::make_unique<io::connection>(context_, where); };
    back->on_open = [ticket](io::connection& fresh) {
      say(fresh, {.what = verb::answer, .number = ticket});
    };
    back->on_failure = [this, back, until = clock::now() + patience](const error_code& why) {
      const bool of_a_cut =
          why == io::asio::error::timed_out || why == io::asio::error::connection_reset;
      if (!of_a_cut || clock::now() > until) waiting_.erase(back);
    };
    back->on_answer = [this, back, then = std::move(on_call)](connection_ptr chain, auto& outer) {
      waiting_.erase(back);
      probe_often(*chain);
      if (message heard = unwrap(outer); heard.what == verb::call) then(std::move(chain), heard);
    };
    back->start();
  }

  void clear() { waiting_.clear(); }

 private:
  const io::context& context_;
  std::list<io::dialler> waiting_;
};

}  // namespace coppice::detail::gateways
