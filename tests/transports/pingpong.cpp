// Times a ping-pong of two processes on a bare transport, to set beside fi_pingpong and
// ucx_perftest. Like them, it spins, and prints the mean time one way.
//
// Usage: pingpong ofi|ucx PROVIDER SIZE...
#include <coppice/detail/fabric/ofi.hpp>
#include <coppice/detail/fabric/ucx.hpp>

#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

class player final : public coppice::transport_events {
 public:
  player(coppice::transport& pipes, int rank, int partner) : pipes_(pipes), other_(1 - rank) {
    std::array<std::string, 2> addresses;
    addresses[rank] = pipes.address();
    addresses[other_].resize(4096);
    ::send(partner, addresses[rank].data(), addresses[rank].size(), 0);
    const ssize_t length = ::recv(partner, addresses[other_].data(), 4096, 0);
    if (length <= 0) throw std::runtime_error("the other process has gone");
    addresses[other_].resize(length);
    pipes.start(rank, addresses, *this);
    pipes.open(other_);
    while (!writable_) pipes.poll();
  }

  double seconds_one_way(std::size_t size, std::size_t rounds) {
    out_.resize(size);
    in_.resize(size);
    const auto began = std::chrono::steady_clock::now();
    for (std::size_t round = 0; round < rounds; ++round) {
      if (other_ == 1) serve();
      while (arrived_ < size) pipes_.poll();
      arrived_ -= size;
      if (other_ == 0) serve();
    }
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - began;
    return spent.count() / static_cast<double>(2 * rounds);
  }

  void writable(int /*peer*/) override { writable_ = true; }
  void filled(int /*peer*/, std::size_t bytes) override { arrived_ += bytes; }
  void lost(int /*peer*/, std::string_view how) override { broken(how); }
  void broken(std::string_view cause) override { throw std::runtime_error(std::string(cause)); }

  std::span<std::byte> room(int /*peer*/) override {
    return std::span(in_).subspan(std::min(arrived_, in_.size()));
  }

  void received(int peer, std::span<const std::byte> bytes) override {
    const std::span<std::byte> to = room(peer);
    std::memcpy(to.data(), bytes.data(), std::min(to.size(), bytes.size()));
    arrived_ += bytes.size();
  }

 private:
  void serve() {
    const std::array<std::span<const std::byte>, 1> pieces{out_};
    writable_ = pipes_.write(other_, pieces);
    while (!writable_) pipes_.poll();
  }

  coppice::transport& pipes_;
  int other_;
  std::vector<std::byte> out_;
  std::vector<std::byte> in_;
  std::size_t arrived_ = 0;
  bool writable_ = false;
};

void play(const std::vector<std::string>& words, int rank, int partner) {
  cpu_set_t core{};
  CPU_SET(rank, &core);
  ::sched_setaffinity(0, sizeof core, &core);
  const auto open = words[0] == "ofi" ? coppice::detail::ofi::open_transport
                                      : coppice::detail::ucx::open_transport;
  const auto pipes = open({.size = 2, .provider = words[1], .loopback = true});
  player me(*pipes, rank, partner);
  if (rank == 0) std::printf("%s\n", pipes->describe().c_str());
  for (std::size_t i = 2; i < words.size(); ++i) {
    const std::size_t size = std::max(std::stoul(words[i]), 1UL);
    const std::size_t rounds = std::clamp<std::size_t>((100U << 20U) / size, 10, 3000);
    me.seconds_one_way(size, rounds / 10 + 1);
    const double seconds = me.seconds_one_way(size, rounds);
    if (rank == 0) std::printf("%zu B %.2f us\n", size, seconds * 1e6);
  }
  char done = 0;
  ::send(partner, &done, 1, MSG_NOSIGNAL);
  ::recv(partner, &done, 1, 0);
}

}  // namespace

int main(int count, char** words) {
  std::array<int, 2> ends{};
  try {
    if (count < 4) throw std::runtime_error("usage: pingpong ofi|ucx PROVIDER SIZE...");
    if (::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0) return 1;
    const int rank = ::fork() == 0 ? 1 : 0;
    ::close(ends[1 - rank]);
    ::alarm(120);
    play({words + 1, words + count}, rank, ends[rank]);
    ::wait(nullptr);
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
  }
}
