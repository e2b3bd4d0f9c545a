// Gives each peer to its transport, and sleeps for them all in TCP's reactor.
#pragma once

#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/gateway/transport.hpp>
#include <coppice/detail/io/polled_waiter.hpp>
#include <coppice/detail/io/watch.hpp>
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
  virtual void stop() = 0;
};

class mixer final : public transport_set {
 public:
  /// TCP is always there, and owns the reactor. Memory and fabrics that no peer needs are dropped.
  struct parts {
    std::unique_ptr<tcp::transport> tcp{};
    std::unique_ptr<shm::shm_transport> shm{};
    std::unique_ptr<coppice::transport> fabric{};
    std::unique_ptr<gateways::transport> gateway{};
    std::unique_ptr<loop_service> rendezvous{};
  };

  mixer(parts all, int rank, const network& net, std::span<const location> ranks,
        std::span<const offer> offers)
      : own_(std::move(all)), rank_(rank), net_(net), obstacle_(offers[rank].obstacle) {
    const router chooser(net, ranks, offers);
    bool uses_shm = false;
    bool uses_fabric = false;
    for (int peer = 0; peer < net.size(); ++peer) {
      const carrier kind = routes_.emplace_back(chooser.between(rank, peer)).kind;
      if (peer == rank) continue;
      uses_shm |= kind == carrier::shm;
      uses_fabric |= is_fabric(kind);
      uses_tcp_ |= kind == carrier::tcp || kind == carrier::gateway;
    }
    if (!uses_shm) own_.shm.reset();
    if (!uses_fabric) own_.fabric.reset();
    for (int peer = 0; peer < net.size() && (uses_shm || uses_fabric); ++peer) {
      const carrier kind = routes_[peer].kind;
      shm_addresses_.push_back(kind == carrier::shm ? offers[peer].shm_address : "");
      fabric_addresses_.push_back(is_fabric(kind) || peer == rank ? offers[peer].fabric_address
                                                                  : "");
    }
    for (int peer = 0; peer < net.size() && own_.gateway; ++peer)
      gateway_addresses_.push_back(by_gateway(peer) ? offers[peer].gateway_address : "");
  }

  void attach(engine_events& events) override {
    if (own_.shm) {
      own_.shm->start(rank_, shm_addresses_, events);
      shm_watch_ = std::make_unique<tcp::watch>(loop(), own_.shm->descriptor());
      shm_watch_->renew();
    }
    if (own_.fabric) {
      lifelines_ = std::make_unique<lifelines>(*own_.tcp, events, routes_);
      own_.fabric->start(rank_, fabric_addresses_, lifelines_->for_fabric());
      fabric_watch_ = std::make_unique<tcp::watch>(loop(), own_.fabric->descriptor());
    }
    own_.tcp->attach(lifelines_ ? lifelines_->for_tcp() : events);
    if (own_.gateway) own_.gateway->start(rank_, net_, gateway_addresses_, events);
    if (own_.rendezvous) own_.rendezvous->start(events);
    shm_addresses_ = fabric_addresses_ = gateway_addresses_ = {};
  }

  ~mixer() override { close_others(); }

  void use_network(const network& net) override {
    own_.tcp->use_network(net);  // first, since it may refuse
    net_ = net;
    if (own_.gateway) own_.gateway->follow_network();
  }

  coppice::transport* carrier_of(int peer) override {
    const carrier kind = routes_[peer].kind;
    if (kind == carrier::tcp || kind == carrier::gateway) return nullptr;
    return kind == carrier::shm ? own_.shm.get() : own_.fabric.get();
  }

  transport_choice choice_for(int peer) override {
    const route_choice& route = routes_[peer];
    if (coppice::transport* other = carrier_of(peer))
      return {name_of(route.kind), other->describe(), route.reason};
    if (by_gateway(peer)) return {name_of(route.kind), own_.gateway->describe(peer), route.reason};
    const topology& model = topology_of(net_);
    if (model.site_of(peer) != model.site_of(rank_)) return {"tcp", "tcp", router::between_sites};
    return {"tcp", "tcp", concat({route.reason, obstacle_.empty() ? "" : ": ", obstacle_})};
  }

  std::string trouble_with(int peer) override {
    return by_gateway(peer) ? own_.gateway->trouble_with(peer) : "";
  }

  void open(int peer) override {
    if (by_gateway(peer)) return own_.gateway->open(peer);
    coppice::transport* const other = carrier_of(peer);
    if (other) other->open(peer);
    if (routes_[peer].kind != carrier::shm) own_.tcp->open(peer);
  }

  bool write(int peer, std::span<const const_bytes> pieces) override {
    if (by_gateway(peer)) return own_.gateway->write(peer, pieces);
    coppice::transport* const other = carrier_of(peer);
    return other ? other->write(peer, pieces) : own_.tcp->write(peer, pieces);
  }

  /// While TCP carries no payload, its system call is made only now and then.
  bool poll() override {
    if (!own_.shm && !own_.fabric) return loop().poll();
    const instant now = clock::now();
    bool happened = false;
    if (uses_tcp_ || now >= next_look_) {
      happened = loop().poll();
      next_look_ = happened ? now : now + std::chrono::microseconds(100);
    }
    return poll_others(now) || happened;
  }

  bool poll_once() override { return loop().poll_once(); }

  instant rough_time() override {
    timespec now{};
    ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return instant{duration{now.tv_sec * 1'000'000'000LL + now.tv_nsec}};
  }

  void wait(instant until) override {
    if (!own_.shm && !own_.fabric) return loop().wait(until);
    if (lifelines_) until = std::min(until, lifelines_->next_report());
    if (arm(own_.shm.get(), shm_watch_.get(), until) &&
        arm(own_.fabric.get(), fabric_watch_.get(), until)) {
      loop().wait(until);
      poll_others(clock::now());
    } else {
      poll();
    }
  }

  int descriptor() override { return loop().descriptor(); }

  std::unique_ptr<waiter> make_waiter() override {
    return std::make_unique<polled_waiter>(descriptor());
  }

  void wake() override { loop().wake(); }

  bool arm(instant& until) override {
    if (lifelines_) until = std::min(until, lifelines_->next_report());
    if (shm_watch_ && !shm_watch_->waiting()) return false;
    return arm(own_.shm.get(), shm_watch_.get(), until) &&
           arm(own_.fabric.get(), fabric_watch_.get(), until) && !loop().poll();
  }

  bool let_go(int peer) override {
    if (by_gateway(peer)) return true;  // it holds no pointer of its own between calls
    coppice::transport* const other = carrier_of(peer);
    return other ? other->let_go(peer) : own_.tcp->let_go(peer);
  }

  void notify(std::span<const int> peers, std::string_view message) override {
    std::vector<int> direct;
    std::vector<int> relayed;
    for (const int peer : peers) (by_gateway(peer) ? relayed : direct).push_back(peer);
    own_.tcp->notify(direct, message);
    if (!relayed.empty()) own_.gateway->notify(relayed, message);
  }

  bool notifying() override {
    return own_.tcp->notifying() || (own_.gateway && own_.gateway->notifying());
  }

  void shut_down(bool in_order) override {
    if (lifelines_ && in_order) lifelines_->part_in_order();
    own_.tcp->shut_down(in_order);
    if (own_.gateway) own_.gateway->shut_down(in_order);
    close_others();
  }

 private:
  tcp::reactor& loop() const { return own_.tcp->loop(); }
  bool by_gateway(int peer) const { return routes_[peer].kind == carrier::gateway; }

  bool poll_others(instant now) {
    bool happened = false;
    if (own_.shm) {
      const bool news = !shm_watch_->waiting();
      if (news) own_.shm->expect_news();
      happened = own_.shm->poll();
      if (news) shm_watch_->renew();
    }
    if (own_.fabric) {
      const bool busy = own_.fabric->poll();
      happened |= lifelines_->report_losses(now, !busy) || busy;
    }
    return happened;
  }

  static bool arm(coppice::transport* other, tcp::watch* watcher, instant& until) {
    if (!other) return true;
    if (!other->arm()) return false;
    watcher->renew();
    if (const duration longest = other->longest_sleep(); longest < forever)
      until = std::min(until, clock::now() + longest);
    return true;
  }

  void close_others() {
    if (own_.rendezvous) own_.rendezvous->stop();
    if (shm_watch_) shm_watch_->stop();
    if (fabric_watch_) fabric_watch_->stop();
    if (own_.shm) own_.shm->close();
    if (own_.fabric) own_.fabric->close();
  }

  parts own_;
  int rank_;
  network net_;
  std::string obstacle_;
  std::vector<route_choice> routes_;
  std::vector<std::string> shm_addresses_;  // until they have started
  std::vector<std::string> fabric_addresses_;
  std::vector<std::string> gateway_addresses_;
  bool uses_tcp_ = false;
  std::unique_ptr<lifelines> lifelines_;
  std::unique_ptr<tcp::watch> shm_watch_;
  std::unique_ptr<tcp::watch> fabric_watch_;
  instant next_look_{};
};

}  // namespace coppice::detail
