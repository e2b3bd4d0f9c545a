// Pipes between the ranks of one host, through shared memory.
#pragma once

#include <coppice/detail/shm/connector.hpp>
#include <coppice/detail/shm/pipe.hpp>
#include <coppice/runtime/transport.hpp>

#include <chrono>
#include <span>
#include <string>

namespace coppice::detail::shm {

/// Both sides copy, so no rank ever touches another's buffers.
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

  bool write(int peer, std::span<const std::span<const std::byte>> pieces) override {
    return connector_.pipe_to(peer).write(pieces);
  }

  bool poll() override {
    bool happened = --polls_until_sockets_ == 0 && poll_sockets();
    for (pipe* open : connector_.open_pipes()) {
      if (!open->has_work()) continue;
      open->work(*events_);
      happened = true;
    }
    return happened;
  }

  int descriptor() override { return connector_.descriptor(); }

  bool arm() override {
    armed_ = true;
    expect_news();
    for (pipe* open : connector_.open_pipes()) {
      open->ask_to_be_woken();
      if (open->has_work()) return false;
    }
    return true;
  }

  duration longest_sleep() override {
    return connector_.dialling() ? std::chrono::milliseconds(1) : forever;
  }

  bool let_go(int /*peer*/) override { return true; }
  void close() override { connector_.close(); }
  std::string describe() override { return "shm"; }

  /// Makes the next poll look at the sockets, which takes a system call and so is otherwise rare.
  void expect_news() { polls_until_sockets_ = 1; }

 private:
  [[gnu::cold, gnu::noinline]] bool poll_sockets() {
    if (armed_) {
      for (pipe* open : connector_.open_pipes()) open->stay_awake();
    }
    armed_ = false;
    const bool happened = connector_.poll_sockets(*events_);
    polls_until_sockets_ = happened ? 1 : 8192;
    return happened;
  }

  connector connector_;
  coppice::transport_events* events_ = nullptr;
  int polls_until_sockets_ = 1;
  bool armed_ = false;
};

}  // namespace coppice::detail::shm
