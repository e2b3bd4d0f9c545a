// Gives each peer to its transport, and sleeps for them all in one loop.
#pragma once

#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/io/polled_waiter.hpp>
#include <coppice/detail/link/transport.hpp>
#include <coppice/detail/mux/lifelines.hpp>
#include <coppice/detail/mux/routes.hpp>
#include <coppice/detail/shm/transport.hpp>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

/// Runs in the job's loop beside its transports, and ends with them.
class loop_service {
 public:
  virtual ~loop_service() = default;
  virtual void start(transport_events& events) = 0;
};

class transport_table final : public transport_set {
 public:
  /// TCP is always there, for notices. Memory and fabrics that no peer needs are dropped.
  struct parts {
    std::unique_ptr<io::event_loop> loop = std::make_unique<io::event_loop>();
    std::unique_ptr<tcp::tcp_transport> tcp{};
    std::unique_ptr<shm::shm_transport> shm{};
    std::unique_ptr<coppice::transport> fabric{};
    std::unique_ptr<loop_service> rendezvous{};
  };

  /// `listeners` has where each rank's TCP listens.
  transport_table(parts all, int rank, const network& net, std::span<const location> ranks,
                  std::span<const capabilities> offers, std::span<const io::endpoint> listeners)
      : own_(std::move(all)), rank_(rank), net_(net), obstacle_(offers[rank].obstacle) {
    const router chooser(net, ranks, offers);
    bool uses_shm = false;
    bool uses_fabric = false;
    for (int peer = 0; peer < net.size(); ++peer) {
      const transport_kind kind = routes_.emplace_back(chooser.between(rank, peer)).kind;
      const capabilities& theirs = offers[peer];
      io::decoder member(kind == transport_kind::gateway ? theirs.gateway_address
                                                         : std::string_view());
      addresses_.tcp.push_back(
          tcp::peer_address{listeners[peer], gateways::member_address::from(member)}.encoded());
      addresses_.shm.push_back(kind == transport_kind::shm ? theirs.shm_address : "");
      addresses_.fabric.push_back(is_fabric(kind) || peer == rank ? theirs.fabric_address : "");
      if (peer == rank) continue;
      uses_shm |= kind == transport_kind::shm;
      uses_fabric |= is_fabric(kind);
      uses_tcp_ |= kind == transport_kind::tcp || kind == transport_kind::gateway;
    }
    if (!uses_shm) own_.shm.reset();
    if (!uses_fabric) own_.fabric.reset();
  }

  ~transport_table() override { close_all(); }

  void attach(engine_events& events) override {
    with_lifelines* lifelines = nullptr;
    if (own_.shm) {
      own_.shm->start(rank_, addresses_.shm, events);
      shm_watch_.set(own_.shm->descriptor(), EPOLLIN);
      polled_.push_back(own_.shm.get());
    }
    if (own_.fabric) {
      auto both = std::make_unique<with_lifelines>(std::move(own_.fabric), *own_.tcp, events,
                                                   routes_, *own_.loop, own_.tcp->timeout());
      lifelines = both.get();
      own_.fabric = std::move(both);
      own_.fabric->start(rank_, addresses_.fabric, events);
      polled_.push_back(own_.fabric.get());
    }
    own_.tcp->on_notice = [&events](std::string_view text) { events.notified(text); };
    own_.tcp->on_parting = [&events, lifelines](int peer) {
      if (!lifelines || !lifelines->note_parting(peer)) events.parted(peer);
    };
    own_.tcp->start(rank_, addresses_.tcp, lifelines ? lifelines->tcp_events() : events);
    if (own_.rendezvous) own_.rendezvous->start(events);
    addresses_ = {};
    for (const route_choice& route : routes_) by_peer_.push_back(transport_of(route.kind));
  }

  coppice::transport* carrier_of(int peer) override { return by_peer_[peer]; }
  bool let_go(int peer) override { return by_peer_[peer]->let_go(peer); }

  void open(int peer) override {
    by_peer_[peer]->open(peer);
    next_look_ = {};
    between_looks_ = {};
  }

  bool write(int peer, std::span<const const_bytes> pieces) override {
    return by_peer_[peer]->write(peer, pieces);
  }

  void use_network(const network& net) override {
    own_.tcp->use_network(net);  // first, since it may refuse
    net_ = net;
  }

  transport_choice choice_for(int peer) override {
    const route_choice& route = routes_[peer];
    if (route.kind == transport_kind::gateway)
      return {name_of(route.kind), "gateway: through " + own_.tcp->gateways_to(peer), route.reason};
    if (by_peer_[peer] != own_.tcp.get())
      return {name_of(route.kind), by_peer_[peer]->describe(), route.reason};
    const topology& model = topology_of(net_);
    if (model.site_of(peer) != model.site_of(rank_)) return {"tcp", "tcp", router::between_sites};
    return {"tcp", "tcp", concat({route.reason, obstacle_.empty() ? "" : ": ", obstacle_})};
  }

  /// A lifeline is no link of the job's.
  std::vector<link_reading> links() override {
    std::vector<link_reading> all = own_.tcp->links();
    std::erase_if(all,
                  [&](const link_reading& one) { return by_peer_[one.peer] != own_.tcp.get(); });
    return all;
  }

  /// While TCP carries no payload, the loop's system call is made ever more seldom. A rank that
  /// takes turns on a processor would otherwise make it in each.
  bool poll() override {
    using namespace std::chrono_literals;
    bool happened = false;
    if (uses_tcp_ || polled_.empty()) {
      happened = own_.loop->poll();
    } else if (const instant time = clock::now(); time >= next_look_) {
      happened = own_.loop->poll();
      between_looks_ =
          happened ? duration{0} : std::clamp<duration>(2 * between_looks_, 100us, 3ms);
      next_look_ = time + between_looks_;
    }
    return poll_others() || happened;
  }

  void wait(instant until) override {
    arm_others(until) ? own_.loop->wait(until) : void(own_.loop->poll());
    poll_others();
  }

  bool arm(instant& until) override {
    next_look_ = {};  // for whatever ends the sleep
    return arm_others(until) && !own_.loop->poll();
  }

  int descriptor() override { return own_.loop->descriptor(); }
  void wake() override { own_.loop->wake(); }

  std::unique_ptr<waiter> make_waiter() override {
    return std::make_unique<polled_waiter>(descriptor());
  }

  instant rough_time() override {
    timespec time{};
    ::clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return instant{duration{time.tv_sec * 1'000'000'000LL + time.tv_nsec}};
  }

  std::string trouble_with(int peer) override { return own_.tcp->trouble_with(peer); }

  bool confirm_delivery(int peer) override {
    return by_peer_[peer] != own_.tcp.get() || own_.tcp->confirm_delivery(peer);
  }

  bool notifying() override { return own_.tcp->notifying(); }

  void notify(std::span<const int> peers, std::string_view message) override {
    own_.tcp->notify(peers, message);
  }

  void shut_down(bool in_order) override {
    stop_watching();
    if (in_order) own_.tcp->part();
    close_all();
  }

 private:
  struct addresses {
    std::vector<std::string> tcp;
    std::vector<std::string> shm;
    std::vector<std::string> fabric;
  };

  /// A rank's own entry may name one that was dropped.
  coppice::transport* transport_of(transport_kind kind) const {
    if (kind == transport_kind::shm && own_.shm) return own_.shm.get();
    if (is_fabric(kind) && own_.fabric) return own_.fabric.get();
    return own_.tcp.get();
  }

  bool poll_others() {
    bool happened = false;
    for (coppice::transport* other : polled_) happened |= other->poll();
    return happened;
  }

  bool arm_others(instant& until) {
    for (coppice::transport* other : polled_) {
      if (!other->arm()) return false;
      if (const duration longest = other->longest_sleep(); longest < forever)
        until = std::min(until, clock::now() + longest);
    }
    if (own_.fabric && own_.fabric->descriptor() >= 0)
      fabric_watch_.set(own_.fabric->descriptor(), EPOLLIN);
    return true;
  }

  /// Afterwards the loop runs only TCP.
  void stop_watching() {
    own_.rendezvous.reset();
    shm_watch_.clear();
    fabric_watch_.clear();
  }

  void close_all() {
    stop_watching();
    own_.tcp->close();
    for (coppice::transport* other : polled_) other->close();
  }

  parts own_;
  int rank_;
  network net_;
  std::string obstacle_;
  std::vector<route_choice> routes_;
  addresses addresses_;  // until they have started
  std::vector<coppice::transport*> by_peer_;
  std::vector<coppice::transport*> polled_;  // those whose work the loop does not do
  bool uses_tcp_ = false;
  instant next_look_{};
  duration between_looks_{0};
  io::watch shm_watch_{*own_.loop, [this](std::uint32_t /*events*/) { own_.shm->expect_news(); }};
  /// A fabric's descriptor may stay readable until it is next armed.
  io::watch fabric_watch_{*own_.loop, [this](std::uint32_t /*events*/) { fabric_watch_.clear(); }};
};

}  // namespace coppice::detail
