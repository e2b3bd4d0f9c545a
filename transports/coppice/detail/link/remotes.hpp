// The other ranks, as TCP knows them: where each is, how it is called, and its link.
#pragma once

#include <coppice/detail/gateway/client.hpp>
#include <coppice/detail/io/dialler.hpp>
#include <coppice/detail/link/link.hpp>
#include <coppice/detail/link/peer_address.hpp>
#include <coppice/detail/link/privacy.hpp>
#include <coppice/log.hpp>
#include <coppice/network/network.hpp>

#include <algorithm>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::tcp {

struct job_facts {
  std::uint64_t id = 0;
  network net;
  std::vector<location> ranks{};
  bool one_host = false;     // the ranks really share a host, whatever the network says
  bool sites_known = false;  // the network's sites are no mere guess, which discovery will correct
  duration timeout{0};
  log_sink log{};
  std::shared_ptr<bool> has_blamed_host = std::make_shared<bool>();  // in the log, in this job
};

struct remote {
  peer_address address{};
  std::unique_ptr<link> stream{};
  std::list<io::dialler> diallers{};
  std::string obstacle{};   // why the last attempt failed, if none has succeeded since
  std::string_view fate{};  // how it ended, once that is known
  std::string wording{};    // of a fate that is no fixed text
  instant refused_since = instant::max();  // by gateways, with no connection made meanwhile
  bool parted = false;
  bool forsaken = false;
  bool lost = false;

  bool is_worth_a_detour() const { return fate.empty() && !forsaken; }

  /// A call that a gateway refuses has cost a handshake at each hop, and many ranks may be calling.
  duration pause_after_refusal(instant now) {
    refused_since = std::min(refused_since, now);
    const io::seconds longest(forsaken ? 30 : 2);
    return std::clamp<duration>((now - refused_since) / 8, io::milliseconds(125), longest);
  }
};

/// Why a connection is dialled.
enum class need : std::uint8_t { first, resumption, growth };

class remotes {
 public:
  /// A link may want other connections, or its peer may have ended. It may close the link.
  std::function<void(int peer)> on_change;

  /// Without a gateway, all are called directly.
  remotes(io::context with, job_facts job, link_resources& shared, gateways::client* gateway)
      : context_(std::move(with)), job_(std::move(job)), shared_(shared), gateway_(gateway) {}

  void start(int rank, std::span<const std::string> addresses) {
    rank_ = rank;
    privacy_ = std::make_unique<privacy>(context_, rank, job_.ranks, job_.net, job_.sites_known);
    all_ = std::vector<remote>(addresses.size());
    for (int peer = 0; peer < size(); ++peer)
      all_[peer].address = peer_address::from(addresses[peer]);
  }

  void forget_gateway() { gateway_ = nullptr; }
  void clear() { all_.clear(); }

  const job_facts& job() const { return job_; }
  int own_rank() const { return rank_; }
  int size() const { return static_cast<int>(all_.size()); }
  bool empty() const { return all_.empty(); }
  remote& operator[](int peer) { return all_[peer]; }
  auto begin() const { return all_.begin(); }
  auto end() const { return all_.end(); }

  bool is_relayed(int peer) const {
    return gateway_ != nullptr && all_[peer].address.has_gateway();
  }

  bool is_behind_silent_gateway(int peer) {
    return is_relayed(peer) && gateway_->is_dark(all_[peer].address.member);
  }

  /// Whether its greeting is held up beyond a gateway. The answer may still come.
  bool has_stalled(const io::dialler& dialler) const {
    return gateway_ != nullptr && gateway_->has_stalled(dialler.chain());
  }

  bool knows_sender_of(const io::message& heard) const {
    return heard.incompatibility().empty() && heard.job == job_.id && heard.rank >= 0 &&
           heard.rank < size() && heard.rank != rank_;
  }

  void log(log_level level, int peer, std::initializer_list<text_piece> of_link) const {
    try {
      if (!job_.log) return;
      job_.log(level, concat({"the link from rank ", rank_, " to rank ", peer, concat(of_link)}));
    } catch (...) {  // NOLINT(bugprone-empty-catch): a log that fails must not fail the job
    }
  }

  /// It fails, and changes nothing, if the network would make a plain link one between sites.
  void use_network(const network& net) {
    privacy_->check(net);
    job_.net = net;
    for (int peer = 0; peer < size(); ++peer) {
      if (all_[peer].stream) all_[peer].stream->follow(hint_for(peer));
    }
  }

  /// A socket carries about 3 MB per round trip under Linux's default limits, and less after a
  /// loss.
  route_hint hint_for(int peer) const {
    const network& net = job_.net;
    if ((job_.one_host && !is_relayed(peer)) || !net.reaches(rank_, peer)) return {};
    const duration round_trip = 2 * net.latency(rank_, peer);
    const bool apart = topology_of(net).site_of(peer) != topology_of(net).site_of(rank_) ||
                       round_trip >= io::milliseconds(2);
    const rate speed = net.bandwidth(rank_, peer);
    const bool stated = is_stated(peer, speed);
    std::uint64_t extra = apart ? bytes_in(round_trip, speed) >> 20U : 0;
    // Gateways hide whether the route loses packets, and trials take long to find out.
    if (stated && is_relayed(peer))
      extra = std::max<std::uint64_t>(extra, round_trip / io::milliseconds(16));
    const std::uint64_t connections = 1 + std::min<std::uint64_t>(extra, 15);
    return {apart,
            round_trip,
            connections,
            std::min<std::uint64_t>(bytes_in(io::milliseconds(4), speed),
                                    connections * send_window::per_connection),
            is_relayed(peer),
            stated ? speed : rate{}};
  }

  /// Has the gateways on the way to it watched, if there are any.
  void watch(int peer) {
    if (is_relayed(peer)) gateway_->watch(all_[peer].address.member);
  }

  link& link_to(int peer) {
    remote& other = all_[peer];
    if (other.stream) return *other.stream;
    watch(peer);
    other.stream = std::make_unique<link>(shared_, peer, hint_for(peer));
    other.stream->on_change = [this, peer] { on_change(peer); };
    return *other.stream;
  }

  io::message greeting(io::purpose why, int peer, need reason = need::first) {
    io::encoder body;
    body.number(static_cast<std::uint8_t>(reason), 1).number(link_to(peer).delivered());
    return {why, privacy_->encrypts(peer, job_.net), job_.id, rank_, std::move(body.bytes)};
  }

  /// Has the dialler call that rank, directly or through gateways.
  void aim(io::dialler& dialler, int peer, std::function<io::message()> hello) {
    dialler.connect = [this, peer] {
      const peer_address& to = all_[peer].address;
      if (is_relayed(peer)) return gateway_->connect_towards(to.member);
      return std::make_unique<io::connection>(context_, to.listener);
    };
    dialler.on_open = [this, peer, said = std::move(hello)](io::connection& fresh) {
      if (!is_relayed(peer)) return fresh.send(said());
      gateway_->call(fresh, all_[peer].address.member, said().encoded());
    };
  }

  /// Adds a connection to the link. `said` is the body of the peer's greeting.
  void admit(int peer, std::unique_ptr<io::connection> fresh, bool dialled, std::string_view said,
             int through = link::no_relay) {
    io::decoder body(said);
    const bool resumes = static_cast<need>(body.number(1)) == need::resumption ||
                         through != link::no_relay || link_to(peer).pool().is_dark();
    all_[peer].obstacle.clear();
    all_[peer].refused_since = instant::max();
    link_to(peer).add(std::move(fresh), dialled, resumes, body.number(), through);
  }

 private:
  /// Whether a link or an uplink on the way is said to have that rate.
  bool is_stated(int peer, rate speed) const {
    const topology& model = topology_of(job_.net);
    return std::ranges::any_of(model.route_between(rank_, peer).between->resources, [&](int id) {
      return model.resources()[id].stated && model.resources()[id].capacity == speed;
    });
  }

  io::context context_;
  job_facts job_;
  link_resources& shared_;
  gateways::client* gateway_;
  int rank_ = 0;
  std::unique_ptr<privacy> privacy_;
  std::vector<remote> all_;
};

}  // namespace coppice::detail::tcp
