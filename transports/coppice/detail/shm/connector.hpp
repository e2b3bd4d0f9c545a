// Sets pipes up, and hears when they end.
//
// Each rank listens on an abstract Unix socket. To open a pipe, each side dials the other and hands
// over the ring that it will write. The sockets stay, to wake a sleeper and to tell of a death.
#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/io/owned_descriptor.hpp>
#include <coppice/detail/io/system_cause.hpp>
#include <coppice/detail/shm/pipe.hpp>
#include <coppice/detail/shm/segment.hpp>
#include <coppice/error.hpp>
#include <coppice/runtime/transport.hpp>

#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <fstream>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace coppice::detail::shm {

/// A rank's address, which travels as its bytes. The kernel's own names have six.
struct socket_address {
  std::uint64_t token = 0;
  std::array<char, 8> name{};
  std::uint64_t sandbox = 0;  // alike for processes that the kernel treats alike

  static constexpr socklen_t socket_length = sizeof(sa_family_t) + 6;

  static socket_address from(std::string_view address) {
    socket_address found;
    if (address.size() == sizeof found) std::memcpy(&found, address.data(), sizeof found);
    return found;
  }
};

class connector {
 public:
  connector() : listener_(new_socket()), watcher_(::epoll_create1(EPOLL_CLOEXEC)) {
    sockaddr_un where{AF_UNIX, {}};
    auto* const plain = reinterpret_cast<sockaddr*>(&where);
    socklen_t length = sizeof where;
    if (!listener_ || !watcher_ || ::bind(listener_.get(), plain, sizeof(sa_family_t)) != 0 ||
        ::getsockname(listener_.get(), plain, &length) != 0 ||
        ::listen(listener_.get(), SOMAXCONN) != 0 || !watch(listener_, nobody)) {
      fail(errc::system, {"cannot listen on a Unix socket: ", last_error()});
    }
    if (segment trial; !trial.map(segment::create(segment::least_bulk)))
      fail(errc::system, {"cannot make shared memory: ", last_error()});
    own_.token = mix(std::chrono::steady_clock::now().time_since_epoch().count(), ::getpid());
    own_.sandbox = own_sandbox();
    std::memcpy(own_.name.data(), where.sun_path, own_.name.size());
  }

  std::string address() const { return {reinterpret_cast<const char*>(&own_), sizeof own_}; }

  /// Whether this process can dial that address, and the same user listens there.
  static bool can_reach(std::string_view address) {
    const owned_descriptor socket = new_socket();
    if (!socket) fail(errc::system, {"cannot make a Unix socket: ", last_error()});
    return connect(socket, socket_address::from(address)) ? is_same_user(socket) : errno == EAGAIN;
  }

  int descriptor() const { return watcher_.get(); }

  void start(int rank, std::span<const std::string> addresses) {
    constexpr std::size_t bulk_for_all = 8U << 20U;
    rank_ = rank;
    peers_.resize(addresses.size());
    std::size_t neighbours = 0;
    for (std::size_t peer = 0; peer < addresses.size(); ++peer) {
      if (addresses[peer].empty() || static_cast<int>(peer) == rank) continue;
      peers_[peer] = std::make_unique<peer_state>();
      peers_[peer]->remote = socket_address::from(addresses[peer]);
      bulk_ = std::bit_floor(bulk_for_all / ++neighbours);
    }
    bulk_ = std::clamp(bulk_, segment::least_bulk, segment::most_bulk);
  }

  void open(int peer) {
    if (std::exchange(peers_[peer]->asked, true)) return;
    to_dial_.push_back(peer);
  }

  /// It comes before any pipe opens.
  void share_processors() { shares_processors_ = true; }
  bool shares_processors() const { return shares_processors_; }
  seccomp_check& seccomp() { return seccomp_; }

  void let_go(int peer) {
    if (peer < std::ssize(peers_) && peers_[peer]) peers_[peer]->rings.let_go();
  }

  pipe& pipe_to(int peer) { return peers_[peer]->rings; }
  const std::vector<pipe*>& open_pipes() const { return open_; }

  /// Whether a call has still to be made, for which no descriptor will become readable.
  bool dialling() const { return !to_dial_.empty(); }

  /// Deals with the sockets, and says whether anything was reported.
  bool poll_sockets(coppice::transport_events& events) {
    if (!watcher_) return false;
    events_ = &events;
    reported_ = false;
    std::array<epoll_event, 64> ready;
    const int count = ::epoll_wait(watcher_.get(), ready.data(), ready.size(), 0);
    for (int i = 0; i < count; ++i) {
      const std::uint64_t tag = ready[i].data.u64;
      const auto socket = static_cast<int>(tag & 0xffff'ffffU);
      const auto peer = static_cast<int>(tag >> 32U);
      if (socket == listener_.get()) {
        accept_all();
      } else if (peer == nobody) {
        identify(socket);
      } else {
        read_doorbell(peer, socket);
      }
    }
    std::erase_if(to_dial_, [&](int peer) { return dial(peer); });
    return reported_;
  }

  void close() {
    open_.clear();
    to_dial_.clear();
    unidentified_.clear();
    peers_.clear();
    listener_ = owned_descriptor();
    watcher_ = owned_descriptor();
  }

 private:
  static constexpr int nobody = -1;

  struct peer_state {
    ~peer_state() { rings.let_go(); }

    socket_address remote{};
    owned_descriptor dialled;
    owned_descriptor accepted;
    owned_descriptor unsent;  // our ring, until it is handed over
    segment ours;
    segment theirs;
    pipe rings;
    bool asked = false;
    bool handed_over = false;
    bool ended = false;
  };

  /// A hash of the user namespace, and of the label that a security module has given.
  static std::uint64_t own_sandbox() {
    struct stat space{};
    ::stat("/proc/self/ns/user", &space);
    std::string label;
    std::getline(std::ifstream("/proc/self/attr/current"), label);
    return hash_of(label, space.st_ino);
  }

  static std::string last_error() { return system_cause(errno); }

  static owned_descriptor new_socket() {
    return owned_descriptor(
        [] { return ::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  }

  static bool connect(const owned_descriptor& socket, const socket_address& remote) {
    sockaddr_un where{AF_UNIX, {}};
    std::memcpy(where.sun_path, remote.name.data(), remote.name.size());
    return ::connect(socket.get(), reinterpret_cast<sockaddr*>(&where),
                     socket_address::socket_length) == 0;
  }

  static ucred other_end_of(const owned_descriptor& socket) {
    ucred other{0, ~uid_t{0}, ~gid_t{0}};
    socklen_t length = sizeof other;
    ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &other, &length);
    return other;
  }

  static bool is_same_user(const owned_descriptor& socket) {
    return other_end_of(socket).uid == ::geteuid();
  }

  bool watch(const owned_descriptor& socket, int peer, int how = EPOLL_CTL_ADD) const {
    epoll_event wanted{EPOLLIN, {}};
    wanted.data.u64 = static_cast<std::uint64_t>(peer) << 32U | static_cast<unsigned>(socket.get());
    return ::epoll_ctl(watcher_.get(), how, socket.get(), &wanted) == 0;
  }

  /// Closing alone would not do: a forked child may hold the socket too.
  void drop(owned_descriptor& socket) const {
    if (socket) watch(socket, nobody, EPOLL_CTL_DEL);
    socket = owned_descriptor();
  }

  /// Returns false if it must be tried again, since a queue in the kernel is full.
  bool dial(int peer) {
    peer_state& to = *peers_[peer];
    if (to.ended) return true;
    if (!to.dialled) {
      owned_descriptor socket = new_socket();
      if (!socket) return give_up();
      if (!connect(socket, to.remote))
        return errno != EAGAIN && end(peer, "cannot be reached on this host: " + last_error());
      if (!is_same_user(socket)) return end(peer, "cannot share memory: it is another user's");
      to.dialled = std::move(socket);
      to.unsent = segment::create(bulk_);
      if (!to.unsent || !to.ours.map(to.unsent) || !watch(to.dialled, peer)) return give_up();
    }
    if (!handover{to.remote.token, rank_}.send(to.dialled.get(), to.unsent))
      return errno != ETOOMANYREFS && end(peer, "was lost: " + last_error());
    to.unsent = owned_descriptor();
    to.handed_over = true;
    open_if_complete(peer);
    return true;
  }

  void accept_all() {
    for (;;) {
      owned_descriptor socket([&] {
        return ::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
      });
      if (!socket && (errno == EAGAIN || errno == ECONNABORTED || errno == EINTR)) return;
      if (socket && !is_same_user(socket)) return;
      if (!socket || !watch(socket, nobody)) break;
      identify(unidentified_.emplace_back(std::move(socket)).get());
    }
    give_up();
  }

  void identify(int socket) {
    auto caller = unidentified_.begin();
    while (caller != unidentified_.end() && caller->get() != socket) ++caller;
    if (caller == unidentified_.end()) return;
    handover said;
    const owned_descriptor file = said.receive(socket);
    if (!file && errno == EAGAIN) return;
    const auto peer = static_cast<int>(said.rank);
    const bool known = said.token == own_.token && peer >= 0 && peer < std::ssize(peers_) &&
                       peers_[peer] && !peers_[peer]->theirs.mapped() && !peers_[peer]->ended;
    if (known && file && peers_[peer]->theirs.map(file) && watch(*caller, peer, EPOLL_CTL_MOD)) {
      peers_[peer]->accepted = std::move(*caller);
      open(peer);
      open_if_complete(peer);
    } else if (known) {
      give_up();
    }
    drop(*caller);
    std::erase_if(unidentified_, [](const owned_descriptor& other) { return !other; });
  }

  /// Its bytes only wake this rank.
  void read_doorbell(int peer, int socket) {
    if (peers_[peer]->ended) return;
    std::array<char, 64> rings;
    const ssize_t count = ::recv(socket, rings.data(), rings.size(), 0);
    if (count > 0 || (count < 0 && errno == EAGAIN)) return;
    accept_all();  // its last words may be in a ring that has not been taken yet
    end(peer, "went away without saying goodbye");
  }

  void open_if_complete(int peer) {
    peer_state& to = *peers_[peer];
    if (!to.handed_over || !to.theirs.mapped()) return;
    to.rings = pipe(
        {peer, to.dialled.get(), {other_end_of(to.accepted).pid, seccomp_}, shares_processors_},
        to.ours.memory(), to.theirs.memory());
    open_.push_back(&to.rings);
    reported_ = true;
    events_->writable(peer);
  }

  /// The rings stay mapped, so that a late write does no harm.
  bool end(int peer, std::string_view how) {
    peer_state& to = *peers_[peer];
    if (to.handed_over && to.theirs.mapped()) to.rings.drain(*events_);
    std::erase_if(open_, [&](const pipe* other) { return other == &to.rings; });
    if (to.dialled) watch(to.dialled, peer, EPOLL_CTL_DEL);
    drop(to.accepted);
    to.ended = reported_ = true;
    events_->lost(peer, how);
    return true;
  }

  bool give_up() {
    events_->broken("cannot set up shared memory: " + last_error());
    return reported_ = true;
  }

  owned_descriptor listener_;
  owned_descriptor watcher_;
  socket_address own_;
  int rank_ = 0;
  std::size_t bulk_ = 0;
  std::vector<std::unique_ptr<peer_state>> peers_;  // by rank
  std::vector<pipe*> open_;
  std::vector<int> to_dial_;
  std::vector<owned_descriptor> unidentified_;  // who have not said who they are
  coppice::transport_events* events_ = nullptr;
  seccomp_check seccomp_;
  bool reported_ = false;
  bool shares_processors_ = false;
};

}  // namespace coppice::detail::shm
