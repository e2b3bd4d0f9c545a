#pragma once

#include <coppice/detail/gateway/line.hpp>

#include <functional>
#include <map>
#include <utility>

namespace coppice::detail::gateways {

/// Connections that were dialled because a gateway rang, until the call has come on them.
class callbacks {
 public:
  explicit callbacks(tcp::reactor& loop) : loop_(loop) {}

  /// If it fails, the gateway gives up in time, and the caller tries again.
  void dial(const tcp::endpoint& where, std::uint64_t ticket,
            std::function<void(owned<line>, message&)> on_call) {
    const owned<line>& back = waiting_[ticket] = line::dial(loop_, where);
    back->send({.what = verb::answer, .number = ticket});
    back->on_end = [this, ticket](const error_code& /*why*/) { waiting_.erase(ticket); };
    back->on_message = [this, ticket, then = std::move(on_call)](message& heard) {
      owned<line> called = std::move(waiting_.extract(ticket).mapped());
      called->on_message = nullptr;
      if (heard.what == verb::call) then(std::move(called), heard);
    };
  }

  void check() {
    std::erase_if(waiting_, [](const auto& entry) { return entry.second->is_stuck(); });
  }

  void clear() { waiting_.clear(); }

 private:
  tcp::reactor& loop_;
  std::map<std::uint64_t, owned<line>> waiting_;
};

}  // namespace coppice::detail::gateways
