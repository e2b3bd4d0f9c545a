#pragma once

#include <coppice/detail/gateway/splice.hpp>
#include <coppice/detail/link/detour_search.hpp>

#include <algorithm>
#include <array>
#include <list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace coppice::detail::tcp {

/// A rank's part in the detours of others: it dials onward, and splices the two connections.
class relay {
 public:
  /// What this rank knows of its own way to a target.
  enum class outlook : std::uint8_t { fair, dark, forbidden };

  relay(io::event_loop& loop, switchboard& ranks)
      : loop_(loop), ranks_(ranks), sweeper_(loop, [this] { sweep(); }) {}

  bool is_in_use() const { return !splices_.empty(); }
  std::uint64_t bytes_forwarded() const { return *forwarded_; }

  /// This rank is the last of the request's path. To refuse, it hangs up.
  void take(std::unique_ptr<io::connection> caller, const detour_request& request, outlook way) {
    if (calls_.size() + splices_.size() >= most_) return;
    const auto at = calls_.emplace(calls_.end(), loop_, std::move(caller), request);
    at->caller->on_end = [this, at](const io::error_code& /*why*/) { calls_.erase(at); };
    sweeper_.set_in(io::seconds(1));
    if (way != outlook::forbidden) dial_target(at);
    if (request.path.size() > detour_request::most_relays) return;
    detour_search& further =
        at->search.emplace(loop_, ranks_, request,
                           way == outlook::fair ? detour_search::benefit_of_doubt : duration{0});
    further.is_needed = [this, at] { return !gets_through(*at) && has_precedence(*at); };
    further.on_found = [this, at](auto onward, int /*relay*/, io::message& answer) {
      put_through(at, std::move(onward), answer);
    };
  }

  /// Of the calls that have not been put through.
  void hang_up() { calls_.clear(); }

  void clear() {
    hang_up();
    splices_.clear();
  }

 private:
  static constexpr io::seconds patience{10};

  struct call {
    call(io::event_loop& loop, std::unique_ptr<io::connection> from, detour_request wish)
        : caller(std::move(from)), request(std::move(wish)), direct(loop) {}

    std::unique_ptr<io::connection> caller;
    detour_request request;
    io::dialler direct;
    std::optional<detour_search> search;
    instant since = clock::now();
  };

  using place = std::list<call>::iterator;

  bool gets_through(const call& one) { return ranks_.gets_through(one.request.target, one.direct); }

  /// Only two calls for a target search further, or else searches would multiply at each hop.
  bool has_precedence(const call& one) const {
    const auto order = [](const call& any) {
      return std::pair(any.request.path.size(), any.since);
    };
    return std::count_if(calls_.begin(), calls_.end(), [&](const call& other) {
             return other.request.target == one.request.target && order(other) < order(one);
           }) < 2;
  }

  void dial_target(place at) {
    ranks_.aim(at->direct, at->request.target, at->request);
    at->direct.on_failure = [this, at](const io::error_code& why) {
      if (why == io::asio::error::connection_refused || io::is_refusal(why)) calls_.erase(at);
    };
    at->direct.on_answer = [this, at](auto onward, io::message& answer) {
      const switchboard::reply said = ranks_.take_reply(at->request.target, *onward, answer);
      if (said == switchboard::reply::accepted) return put_through(at, std::move(onward), answer);
      said == switchboard::reply::try_again ? at->direct.retry(io::seconds(1))
                                            : void(calls_.erase(at));
    };
    at->direct.start();
  }

  void put_through(place at, std::unique_ptr<io::connection> onward, io::message answer) {
    answer.rank = at->request.path.back();
    at->caller->send(answer);
    at->caller->on_end = nullptr;
    std::array sides{side_for(std::move(at->caller)), side_for(std::move(onward))};
    calls_.erase(at);
    const auto made = splices_.emplace(splices_.end());
    made->emplace(std::move(sides), nullptr, workers_, [this, made] { splices_.erase(made); });
  }

  gateways::splice::side side_for(std::unique_ptr<io::connection> socket) const {
    gateways::probe_often(*socket);
    if (socket->state().least_round_trip >= io::milliseconds(1)) socket->tune_for_wide_area();
    return {std::move(socket), 0, std::make_shared<gateways::throttle::meter>(), {forwarded_}};
  }

  void sweep() {
    const instant now = clock::now();
    for (call& one : calls_) {
      if (ranks_.has_stalled(one.direct)) one.direct.retry();
    }
    calls_.remove_if(
        [&](const call& one) { return now - one.since > patience && !gets_through(one); });
    splices_.remove_if([](const auto& one) { return one->is_cut_off(); });
    if (!calls_.empty() || !splices_.empty()) sweeper_.set_in(io::seconds(1));
  }

  io::event_loop& loop_;
  switchboard& ranks_;
  std::size_t most_ = std::min<std::uint64_t>(256, descriptor_limit() / 8);
  io::worker_pool workers_{loop_, 1};
  gateways::byte_count forwarded_ = std::make_shared<std::uint64_t>();
  std::list<call> calls_;
  std::list<std::optional<gateways::splice>> splices_;
  io::timer sweeper_;
};

}  // namespace coppice::detail::tcp
