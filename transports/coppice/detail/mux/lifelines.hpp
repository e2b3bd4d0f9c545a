#pragma once

#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/mux/routes.hpp>
#include <coppice/detail/mux/vouching.hpp>

#include <algorithm>
#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

/// A fabric does not say when a peer dies, but a socket does. So this gives each of a fabric's
/// pipes an idle TCP link beside it, and reports the loss of either.
class with_lifelines final : public coppice::transport {
 public:
  with_lifelines(std::unique_ptr<coppice::transport> fabric, coppice::transport& tcp,
                 engine_events& engine, std::span<const route_choice> routes, io::event_loop& loop,
                 duration timeout)
      : fabric_(std::move(fabric)),
        tcp_(tcp),
        engine_(engine),
        vouching_(loop, tcp, routes.size(), timeout) {
    vouching_.on_vouched = [this](int peer) { engine_.vouched_for(peer); };
    for (const route_choice& route : routes) lines_.push_back({.needed = is_fabric(route.kind)});
  }

  /// What TCP is to report to. It passes on all that is not about a lifeline.
  transport_events& tcp_events() { return from_tcp_; }

  /// Returns whether that peer is one of the fabric's.
  bool note_parting(int peer) { return lines_[peer].parted = lines_[peer].needed; }

  /// It reports to the engine.
  void start(int rank, std::span<const std::string> addresses,
             transport_events& /*events*/) override {
    fabric_->start(rank, addresses, from_fabric_);
  }

  void open(int peer) override {
    fabric_->open(peer);
    tcp_.open(peer);
  }

  /// A peer's last bytes may still be in the fabric, unless that has just been found quiet.
  bool poll() override {
    const bool busy = fabric_->poll();
    const auto report = [&](int peer) {
      const line& ended = lines_[peer];
      if (clock::now() < ended.due + (busy ? overtaking : duration{0})) return false;
      if (ended.parted) engine_.parted(peer);
      engine_.lost(peer, ended.how);
      return true;
    };
    return (!ending_.empty() && std::erase_if(ending_, report) > 0) || busy;
  }

  duration longest_sleep() override {
    duration longest = fabric_->longest_sleep();
    for (const int peer : ending_) longest = std::min(longest, lines_[peer].due - clock::now());
    return longest;
  }

  bool write(int peer, std::span<const const_bytes> pieces) override {
    vouching_.note_write(peer);
    return fabric_->write(peer, pieces);
  }

  void forsake(int peer, bool dead) override {
    fabric_->forsake(peer, dead);
    tcp_.forsake(peer, dead);
  }

  std::string address() override { return fabric_->address(); }
  int descriptor() override { return fabric_->descriptor(); }
  std::size_t longest_piece() override { return fabric_->longest_piece(); }
  bool arm() override { return fabric_->arm(); }
  void close() override { fabric_->close(); }
  bool let_go(int peer) override { return fabric_->let_go(peer); }
  std::string describe() override { return fabric_->describe(); }

 private:
  /// How far news by one path may be ahead of news by the other.
  static constexpr duration overtaking = std::chrono::milliseconds(50);

  struct line {
    bool needed = false;
    bool tcp_open = false;
    bool fabric_open = false;
    bool parted = false;
    instant due = instant::max();  // for reporting its end
    std::string how{};
  };

  /// A lifeline carries none of the engine's bytes.
  class filter final : public transport_events {
   public:
    filter(with_lifelines& owner, bool of_fabric) : owner_(owner), of_fabric_(of_fabric) {}

    /// A pipe is open once both its parts are.
    void writable(int peer) override {
      line& state = owner_.lines_[peer];
      if (is_lifeline(peer) && state.tcp_open) return owner_.vouching_.note_writable(peer);
      if (of_fabric_ && !state.fabric_open) owner_.tcp_.open(peer);
      if (state.needed) (of_fabric_ ? state.fabric_open : state.tcp_open) = true;
      if (state.tcp_open == state.fabric_open) owner_.engine_.writable(peer);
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

    std::span<std::byte> room(int peer) override {
      return is_lifeline(peer) ? std::span<std::byte>() : owner_.engine_.room(peer);
    }

    void filled(int peer, std::size_t bytes) override {
      owner_.vouching_.note_heard(peer);
      owner_.engine_.filled(peer, bytes);
    }

    bool filling(int peer, std::size_t bytes) override {
      owner_.vouching_.note_heard(peer);
      return owner_.engine_.filling(peer, bytes);
    }

    const_bytes buffer_around(int peer, const_bytes part) override {
      return owner_.engine_.buffer_around(peer, part);
    }

    void received(int peer, const_bytes bytes) override {
      if (is_lifeline(peer)) return owner_.vouching_.take(peer, bytes);
      owner_.vouching_.note_heard(peer);
      owner_.engine_.received(peer, bytes);
    }

    void holding(int peer, std::size_t bytes) override {
      if (!is_lifeline(peer)) owner_.engine_.holding(peer, bytes);
    }

    void previewed(int peer, const_bytes bytes) override {
      if (!is_lifeline(peer)) owner_.engine_.previewed(peer, bytes);
    }

    void broken(std::string_view cause) override { owner_.engine_.broken(cause); }

   private:
    bool is_lifeline(int peer) const { return !of_fabric_ && owner_.lines_[peer].needed; }

    with_lifelines& owner_;
    bool of_fabric_;
  };

  std::vector<line> lines_;
  std::vector<int> ending_;
  filter from_tcp_{*this, false};
  filter from_fabric_{*this, true};
  std::unique_ptr<coppice::transport> fabric_;
  coppice::transport& tcp_;
  engine_events& engine_;
  vouching vouching_;
};

}  // namespace coppice::detail
