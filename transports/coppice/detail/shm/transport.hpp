// Pipes between the ranks of one host, through shared memory.
#pragma once

#include <coppice/detail/shm/connector.hpp>
#include <coppice/detail/shm/pipe.hpp>
#include <coppice/runtime/transport.hpp>

#include <chrono>
#include <span>
#include <string>

namespace coppice::detail::shm {

class shm_transport final : public coppice::transport {
 public:
  static bool can_reach(std::string_view address) { return connector::can_reach(address); }

  std::string address() override { return connector_.address(); }

  void start(int rank, std::span<const std::string> addresses,
             coppice::transport_events& events) override {
    events_ = &events;
    connector_.start(rank, addresses);
  }

  void open(int peer) override {
    connector_.open(peer);
    expect_news();
  }

  [[gnu::flatten]] bool write(int peer,
                              std::span<const std::span<const std::byte>> pieces) override {
    return connector_.pipe_to(peer).write(pieces, *events_);
  }

  mapped_pipe* mapping_of(int peer) override { return &connector_.pipe_to(peer); }
  std::size_t longest_piece() override { return connector_.shares_processors() ? longest_turn : 0; }

  [[gnu::flatten]] bool poll() override {
    connector_.seccomp().expire();
    bool happened = --polls_until_sockets_ == 0 && poll_sockets();
    for (pipe* open : connector_.open_pipes()) {
      if (!open->has_work()) continue;
      if (armed_) stay_awake();
      happened |= open->work(*events_);
    }
    return happened;
  }

  int descriptor() override { return connector_.descriptor(); }

  bool arm() override {
    armed_ = true;
    expect_news();
    last_look_ = clock::now();
    bool has_asked = false;
    for (pipe* open : connector_.open_pipes()) {
      open->prepare_to_sleep();
      has_asked |= open->ask_to_be_woken();
    }
    if (has_asked) second_look_ = last_look_ + pause;
    for (pipe* open : connector_.open_pipes()) {
      if (!open->has_work()) continue;
      if (!open->may_rest(*events_)) return false;
      second_look_ = last_look_ + pause;
    }
    return true;
  }

  /// Writers use no fence, which would wait for the cell's line each time. So one may miss a
  /// request to be woken while its own store is still on its way, and the sleeper looks once more
  /// for that.
  duration longest_sleep() override {
    if (connector_.dialling()) return pause;
    const duration left = second_look_ - last_look_;
    return left > duration{0} ? left : forever;
  }

  bool let_go(int peer) override {
    connector_.let_go(peer);
    return true;
  }

  void close() override { connector_.close(); }
  std::string describe() override { return "shm"; }

  /// Says, before `start`, that the host has more ranks than processors for them.
  void share_processors() { connector_.share_processors(); }

  /// Makes the next poll look at the sockets, which takes a system call and so is otherwise rare.
  void expect_news() { polls_until_sockets_ = 1; }

 private:
  using clock = std::chrono::steady_clock;

  static constexpr duration pause = std::chrono::milliseconds(1);

  [[gnu::cold, gnu::noinline]] void stay_awake() {
    for (pipe* open : connector_.open_pipes()) open->stay_awake();
    armed_ = false;
  }

  [[gnu::cold, gnu::noinline]] bool poll_sockets() {
    const bool happened = connector_.poll_sockets(*events_);
    polls_until_sockets_ = happened ? 1 : 8192;
    return happened;
  }

  connector connector_;
  coppice::transport_events* events_ = nullptr;
  int polls_until_sockets_ = 1;
  bool armed_ = false;  // since it last had work
  clock::time_point last_look_;
  clock::time_point second_look_;
};

}  // namespace coppice::detail::shm
