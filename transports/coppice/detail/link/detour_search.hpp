// Finds a third rank that will splice a connection onward to one that cannot be reached.
#pragma once

#include <coppice/detail/io/dialler.hpp>

#include <algorithm>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::tcp {

/// The body of a message whose purpose is `detour`.
struct detour_request {
  static constexpr std::size_t most_relays = 4;

  int target = 0;
  std::vector<int> path{};  // the rank whose link it is, and the relays so far
  std::string greeting{};   // the body of that rank's `link` message

  bool has_passed(int rank) const { return std::count(path.begin(), path.end(), rank) > 0; }

  std::string encoded() const {
    io::encoder out;
    out.number(target, 4).number(path.size(), 1);
    for (const int rank : path) out.number(rank, 4);
    return out.text(greeting).bytes;
  }

  /// The path is empty unless it makes sense in a job of that size.
  static detour_request from(std::string_view bytes, std::size_t ranks) {
    io::decoder in(bytes);
    const auto rank = [&] {
      const std::uint64_t number = in.number(4);
      in.require(number < ranks);
      return static_cast<int>(number);
    };
    detour_request read{rank()};
    for (std::uint64_t left = in.number(1); left > 0; --left) read.path.push_back(rank());
    read.greeting = in.text(64);
    in.require(read.path.size() <= 1 + most_relays && !read.has_passed(read.target));
    return in.good() ? read : detour_request{};
  }
};

/// What detours need to know of the other ranks.
class switchboard {
 public:
  /// What a rank's answer to a request amounts to.
  enum class reply : std::uint8_t { accepted, try_again, refused };

  /// Has the dialler call that rank, directly or through gateways, and make the request.
  virtual void aim(io::dialler& dialler, int rank, const detour_request& request) = 0;

  /// If it is accepted, the connection is ready for a link's bytes.
  virtual reply take_reply(int rank, io::connection& fresh, const io::message& answer) = 0;

  /// Whether the dialler has got as far as that rank's host, for all that is known.
  virtual bool gets_through(int rank, const io::dialler& dialler) = 0;

  /// Whether its request is held up beyond a gateway, so that only another would get through.
  virtual bool has_stalled(const io::dialler& dialler) = 0;

  /// The best first.
  virtual std::vector<int> relays_to(int target) = 0;

  int attempts = 0;  // under way, of all searches

 protected:
  ~switchboard() = default;
};

/// A relay may be computing, dead or cut off too, so a few are asked at once and the oldest gives
/// way to the next. The target may be beyond all reach, so the pace falls as the search goes on.
class detour_search {
 public:
  /// Time for a second SYN, since a lost one is no sign of a dark link.
  static constexpr io::milliseconds benefit_of_doubt{700};

  /// Asked before each attempt.
  std::function<bool()> is_needed;
  /// With the target's answer. It must destroy the search.
  std::function<void(std::unique_ptr<io::connection>, int relay, io::message&)> on_found;

  detour_search(io::event_loop& loop, switchboard& ranks, detour_request request, duration delay)
      : loop_(loop), ranks_(ranks), request_(std::move(request)), timer_(loop, [this] { step(); }) {
    timer_.set_in(delay);
  }

  detour_search(const detour_search&) = delete;
  detour_search& operator=(const detour_search&) = delete;
  ~detour_search() { ranks_.attempts -= static_cast<int>(attempts_.size()); }

  bool is_winding_down() const { return winding_down_; }

  /// The target has found a detour itself. If both ends hung up now, each might end the other's.
  void wind_down() {
    if (std::exchange(winding_down_, true)) return;
    timer_.cancel();
    timer_.set_in(io::seconds(3));
  }

 private:
  static constexpr std::size_t most_at_once = 3;
  static constexpr int most_of_rank = 32;  // of which searches for others may take half
  static constexpr io::milliseconds shortest_pause{300};

  struct attempt {
    attempt(io::event_loop& loop, int rank) : relay(rank), dialler(loop) {}

    int relay;
    io::dialler dialler;
  };

  void step() {
    while (winding_down_ && !attempts_.empty()) end(attempts_.begin());
    if (winding_down_) return;
    for (attempt& one : attempts_) {
      if (ranks_.has_stalled(one.dialler)) one.dialler.retry();
    }
    const int allowed = request_.path.size() > 1 ? most_of_rank / 2 : most_of_rank;
    if (!is_needed() || (attempts_.size() < most_at_once && ranks_.attempts >= allowed))
      return timer_.set_in(shortest_pause);
    if (untried_.empty()) list_relays();
    if (untried_.size() <= 1) least_pause_ = io::seconds(1);  // all have then been asked
    const duration pause = std::clamp<duration>(spent_ / 4, least_pause_, io::seconds(30));
    timer_.set_in(pause);
    spent_ += pause;
    if (untried_.empty()) return;
    if (attempts_.size() == most_at_once) end(attempts_.begin());
    ask(untried_.back());
    untried_.pop_back();
  }

  void list_relays() {
    untried_ = ranks_.relays_to(request_.target);
    std::erase_if(untried_, [&](int rank) {
      const auto is_asked = [&](const attempt& one) { return one.relay == rank; };
      return request_.has_passed(rank) || std::any_of(attempts_.begin(), attempts_.end(), is_asked);
    });
    std::reverse(untried_.begin(), untried_.end());
  }

  void ask(int relay) {
    const auto at = attempts_.emplace(attempts_.end(), loop_, relay);
    ++ranks_.attempts;
    ranks_.aim(at->dialler, relay, request_);
    at->dialler.on_failure = [this, at](const io::error_code& /*why*/) { end(at); };
    at->dialler.on_answer = [this, at, relay](auto fresh, io::message& answer) {
      end(at);
      if (ranks_.take_reply(relay, *fresh, answer) == switchboard::reply::accepted)
        io::call_if_set(on_found, std::move(fresh), relay, answer);
    };
    at->dialler.start();
  }

  void end(std::list<attempt>::iterator at) {
    attempts_.erase(at);
    --ranks_.attempts;
  }

  io::event_loop& loop_;
  switchboard& ranks_;
  detour_request request_;
  std::vector<int> untried_;     // the best last
  std::list<attempt> attempts_;  // the oldest first
  duration least_pause_ = shortest_pause;
  duration spent_{0};
  bool winding_down_ = false;
  io::timer timer_;
};

}  // namespace coppice::detail::tcp
