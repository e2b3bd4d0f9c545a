// A fabric does not say when a peer dies, but a socket does. So each of its pipes has a TCP pipe
// beside it, which carries one byte, when its rank closes in good order.
#pragma once

#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/mux/routes.hpp>

#include <algorithm>
#include <chrono>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail {

/// Stands between the engine and both TCP and the fabric.
class lifelines {
 public:
  lifelines(transport_set& tcp, engine_events& engine, const std::vector<route_choice>& routes)
      : tcp_(tcp), engine_(engine), lines_(routes.size()) {
    for (std::size_t peer = 0; peer < routes.size(); ++peer) {
      lines_[peer].needed = is_fabric(routes[peer].kind);
    }
  }

  engine_events& for_tcp() { return from_tcp_; }
  engine_events& for_fabric() { return from_fabric_; }

  instant next_report() const {
    instant next = instant::max();
    for (const int peer : ending_) next = std::min(next, lines_[peer].due);
    return next;
  }

  /// A peer's last bytes may still be in the fabric, unless that has just been found `quiet`.
  bool report_losses(instant now, bool quiet) {
    const std::size_t before = ending_.size();
    std::erase_if(ending_, [&](int peer) {
      const line& ended = lines_[peer];
      if (now < ended.due + (quiet ? duration{0} : overtaking)) return false;
      if (ended.in_order) engine_.parted(peer);
      engine_.lost(peer, ended.how);
      return true;
    });
    return ending_.size() < before;
  }

  void part_in_order() {
    for (int peer = 0; peer < std::ssize(lines_); ++peer) {
      if (lines_[peer].tcp_open) tcp_.write(peer, {&last_word_, 1});
    }
  }

 private:
  /// How far news by one path may be ahead of news by the other.
  static constexpr duration overtaking = std::chrono::milliseconds(50);

  struct line {
    bool needed = false;
    bool tcp_open = false;
    bool fabric_open = false;
    bool in_order = false;
    instant due = instant::max();  // for reporting its end
    std::string how{};
  };

  class filter final : public engine_events {
   public:
    filter(lifelines& owner, bool of_fabric) : owner_(owner), of_fabric_(of_fabric) {}

    /// A pipe is open once both its parts are.
    void writable(int peer) override {
      line& state = owner_.lines_[peer];
      if (of_fabric_ && !state.fabric_open) owner_.tcp_.open(peer);
      if (state.needed) (of_fabric_ ? state.fabric_open : state.tcp_open) = true;
      if (state.tcp_open == state.fabric_open) owner_.engine_.writable(peer);
    }

    std::span<std::byte> room(int peer) override {
      if (is_lifeline(peer)) return {};
      return owner_.engine_.room(peer);
    }

    void filled(int peer, std::size_t bytes) override { owner_.engine_.filled(peer, bytes); }

    void received(int peer, const_bytes bytes) override {
      if (!is_lifeline(peer)) return owner_.engine_.received(peer, bytes);
      owner_.lines_[peer].in_order = true;
    }

    void lost(int peer, std::string_view how) override {
      line& state = owner_.lines_[peer];
      if (!state.needed) return owner_.engine_.lost(peer, how);
      if (state.how.empty()) {
        state.how = how;
        owner_.ending_.push_back(peer);
      }
      state.due = std::min(state.due, clock::now() + (of_fabric_ ? overtaking : duration{0}));
    }

    void broken(std::string_view cause) override { owner_.engine_.broken(cause); }
    void notified(std::string_view message) override { owner_.engine_.notified(message); }
    void parted(int /*peer*/) override {}

   private:
    bool is_lifeline(int peer) const { return !of_fabric_ && owner_.lines_[peer].needed; }

    lifelines& owner_;
    bool of_fabric_;
  };

  transport_set& tcp_;
  engine_events& engine_;
  std::vector<line> lines_;
  std::vector<int> ending_;
  filter from_tcp_{*this, false};
  filter from_fabric_{*this, true};
  std::byte byte_{};
  const_bytes last_word_{&byte_, 1};
};

}  // namespace coppice::detail
