// A transport of one's own, for the ranks of one host: a Unix socket for each direction of a pipe,
// so that it does not matter who opens first. coppice/runtime/transport.hpp has the laws.
#pragma once

#include <coppice/runtime/transport.hpp>

#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

class unix_transport final : public coppice::transport {
 public:
  unix_transport() {
    name own;  // given an empty name, Linux picks a free one
    checked(::bind(listener_, own.get(), sizeof(sa_family_t)), "bind");
    checked(::listen(listener_, SOMAXCONN), "listen");
    checked(::getsockname(listener_, own.get(), &own.size), "getsockname");
    address_ = own.text();
  }
  unix_transport(const unix_transport&) = delete;
  unix_transport& operator=(const unix_transport&) = delete;
  ~unix_transport() override { close(); }

  std::string address() override { return address_; }
  std::string describe() override { return "unix sockets"; }
  int descriptor() override { return epoll_; }
  bool arm() override { return true; }  // epoll forgets no event
  coppice::duration longest_sleep() override { return coppice::forever; }

  void start(int /*rank*/, std::span<const std::string> addresses,
             coppice::transport_events& events) override {
    for (const std::string& each : addresses) pipes_.push_back({.address = each});
    events_ = &events;
    watch(listener_, EPOLLIN, -1);
  }

  void open(int peer) override {
    pipe& line = pipes_[peer];
    if (line.out >= 0) return;
    line.out = new_socket();
    name from(address_ + line.address);  // which tells the peer who is calling
    name to(line.address);
    checked(::bind(line.out, from.get(), from.size), "bind");
    const int dialled = ::connect(line.out, to.get(), to.size);
    if (errno != ECONNREFUSED) checked(dialled, "connect");  // a dead peer shows as a hang-up
    watch(line.out, EPOLLOUT | EPOLLET, peer);
  }

  bool write(int peer, std::span<const std::span<const std::byte>> pieces) override {
    pipes_[peer].unsent = pieces;
    return flush(pipes_[peer]);
  }

  bool poll() override {
    std::array<epoll_event, 32> ready;
    const int count = epoll_ < 0 ? 0 : ::epoll_wait(epoll_, ready.data(), ready.size(), 0);
    for (const epoll_event& event : std::span(ready).first(std::max(count, 0))) {
      const int peer = static_cast<int>(event.data.u32);
      // A peer that has hung up may have called and written first.
      if (peer < 0 || (event.events & EPOLLHUP) != 0) accept_callers();
      if (peer >= 0 && !pipes_[peer].lost) serve(peer, event.events);
    }
    return count > 0;
  }

  /// No piece or room is remembered, only a position in the list.
  bool let_go(int /*peer*/) override { return true; }

  void close() override {
    for (pipe& line : pipes_) shut(line);
    for (int* own : {&listener_, &epoll_}) shut(*own);
  }

 private:
  struct pipe {
    std::string address;
    int in = -1, out = -1;
    bool open = false, lost = false;
    std::span<const std::span<const std::byte>> unsent{};
    std::size_t offset = 0;  // into the first of them
  };

  /// A name in Linux's abstract namespace, which leaves no file behind.
  struct name {
    name() = default;
    explicit name(const std::string& text)
        : size(header + text.copy(raw.sun_path + 1, sizeof raw.sun_path - 1)) {}
    sockaddr* get() { return reinterpret_cast<sockaddr*>(&raw); }
    std::string text() const { return {raw.sun_path + 1, std::max(size, header) - header}; }

    static constexpr socklen_t header = sizeof(sa_family_t) + 1;
    sockaddr_un raw{AF_UNIX, {}};
    socklen_t size = sizeof raw;
  };

  static int checked(int result, const char* call) {
    if (result < 0) throw std::system_error(errno, std::generic_category(), call);
    return result;
  }
  static int new_socket() { return checked(::socket(AF_UNIX, SOCK_STREAM | flags, 0), "socket"); }
  static void shut(int& socket) {
    if (socket >= 0) ::close(std::exchange(socket, -1));
  }
  static void shut(pipe& line) {
    for (int* socket : {&line.in, &line.out}) shut(*socket);
  }

  void watch(int socket, std::uint32_t events, int peer) const {
    epoll_event wish{events, {.u32 = static_cast<std::uint32_t>(peer)}};
    checked(::epoll_ctl(epoll_, EPOLL_CTL_ADD, socket, &wish), "epoll_ctl");
  }

  void accept_callers() {
    name caller;
    for (int in = 0; (in = ::accept4(listener_, caller.get(), &caller.size, flags)) >= 0;) {
      ucred user{};
      socklen_t size = sizeof user;
      const auto line = std::ranges::find_if(pipes_, [&](const pipe& each) {
        return caller.text() == each.address + address_ && each.in < 0 && !each.lost;
      });
      caller = {};
      if (line == pipes_.end() || ::getsockopt(in, SOL_SOCKET, SO_PEERCRED, &user, &size) < 0 ||
          user.uid != ::geteuid()) {
        shut(in);
        continue;
      }
      const int peer = static_cast<int>(line - pipes_.begin());
      watch(line->in = in, EPOLLIN, peer);
      open(peer);
    }
    if (errno != EAGAIN) events_->broken("accept: " + std::generic_category().message(errno));
  }

  void serve(int peer, std::uint32_t happened) {
    pipe& line = pipes_[peer];
    if (!std::exchange(line.open, true) || (!line.unsent.empty() && flush(line))) {
      events_->writable(peer);
    }
    if (line.in < 0 ? (happened & EPOLLHUP) == 0 : receive(peer)) return;
    line.lost = true;
    shut(line);
    events_->lost(peer, "was lost: its socket is closed");
  }

  /// Reads straight into the user's buffer where it can. False at the end of the stream.
  bool receive(int peer) {
    const std::span<std::byte> room = events_->room(peer);
    const std::span<std::byte> into = room.empty() ? spare_ : room;
    const ssize_t got = ::recv(pipes_[peer].in, into.data(), into.size(), 0);
    if (got <= 0) return got < 0 && errno == EAGAIN;
    room.empty() ? events_->received(peer, into.first(got)) : events_->filled(peer, got);
    return true;
  }

  /// A write to a dead peer never finishes, and the reading side reports the loss.
  static bool flush(pipe& line) {
    for (; !line.unsent.empty(); line.unsent = line.unsent.subspan(1), line.offset = 0) {
      const std::span<const std::byte> rest = line.unsent.front().subspan(line.offset);
      const ssize_t sent = ::send(line.out, rest.data(), rest.size(), MSG_NOSIGNAL);
      line.offset += std::max<ssize_t>(sent, 0);
      if (sent < std::ssize(rest)) return false;
    }
    return true;
  }

  static constexpr int flags = SOCK_NONBLOCK | SOCK_CLOEXEC;
  int listener_ = new_socket();
  int epoll_ = checked(::epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
  std::string address_;
  std::vector<pipe> pipes_;
  std::array<std::byte, 65536> spare_;
  coppice::transport_events* events_ = nullptr;
};
