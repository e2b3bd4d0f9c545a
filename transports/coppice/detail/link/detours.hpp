// Ways round dark links, through other ranks: this rank's own, and those that it relays.
#pragma once

#include <coppice/detail/link/relay.hpp>
#include <coppice/detail/link/relay_choice.hpp>
#include <coppice/detail/link/remotes.hpp>

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

namespace coppice::detail::tcp {

/// Each leg stays encrypted, so that no rank need ask where the others are.
class detours final : private switchboard {
 public:
  detours(io::event_loop& loop, remotes& peers) : loop_(loop), peers_(peers) {}

  bool is_relaying() const { return relay_.is_in_use(); }

  void clear() {
    searches_.clear();
    relay_.clear();
  }

  /// Searches for a detour for as long as the link has no connection that works.
  void review(int peer) {
    const link& stream = *peers_[peer].stream;
    log_change(peer, stream);
    if (stream.pool().working_directly() > 0 || !peers_[peer].is_worth_a_detour()) {
      searches_.erase(peer);
    } else if (const auto found = searches_.find(peer); stream.pool().working() > 0) {
      if (found != searches_.end()) found->second.wind_down();
    } else if (found == searches_.end() || found->second.is_winding_down()) {
      search(peer);
    }
  }

  /// A peer asks for one, to this rank or through it.
  void take(std::unique_ptr<io::connection> fresh, const io::message& heard) {
    const int rank = peers_.own_rank();
    detour_request request = detour_request::from(heard.body, peers_.size());
    if (request.path.empty() || request.path.back() != heard.rank || request.has_passed(rank))
      return;
    if (request.target != rank) {
      if (!peers_[request.target].fate.empty() || request.path.size() > detour_request::most_relays)
        return;
      using enum relay::outlook;
      const relay::outlook way = is_dark(request.target) ? dark : fair;
      const bool allowed = may_carry_detour(peers_.job().net, rank, request.target);
      request.path.push_back(rank);
      return relay_.take(std::move(fresh), request, allowed ? way : forbidden);
    }
    const int peer = request.path.front();
    if (peers_[peer].lost) return;
    if (peers_.link_to(peer).has_just_connected())
      return fresh->send(peers_.greeting(io::purpose::declined, peer));
    fresh->send(peers_.greeting(io::purpose::accepted, peer));
    peers_.admit(peer, std::move(fresh), false, request.greeting, heard.rank);
    peers_.on_change(peer);
  }

  /// Closes this rank's own links, and runs the loop while others need it: the ends of a detour may
  /// have no other way to finish. Ranks that wait ask after each other every second, so a longer
  /// silence means that they do not.
  void finish_relaying() {
    relay_.hang_up();
    searches_.clear();
    peers_.clear();
    const instant deadline = clock::now() + peers_.job().timeout;
    std::uint64_t forwarded = relay_.bytes_forwarded();
    for (instant moved = clock::now(); relay_.is_in_use();) {
      const instant until = std::min(deadline, moved + io::seconds(3));
      if (clock::now() >= until) return;
      loop_.wait(until);
      if (std::exchange(forwarded, relay_.bytes_forwarded()) != relay_.bytes_forwarded())
        moved = clock::now();
    }
  }

 private:
  void log_change(int peer, const link& stream) {
    if (stream.pool().detour() != link::no_relay && detoured_.insert(peer).second) {
      peers_.log(log_level::info, peer,
                 {" is dark, and goes by way of rank ", stream.pool().detour()});
    } else if (stream.pool().working_directly() > 0 && detoured_.erase(peer) > 0) {
      peers_.log(log_level::info, peer, {" is direct again"});
    }
  }

  void search(int peer) {
    const detour_request request{
        peer, {peers_.own_rank()}, peers_.greeting(io::purpose::link, peer).body};
    const duration delay = detoured_.contains(peer) || is_dark(peer)
                               ? duration{0}
                               : detour_search::benefit_of_doubt + peers_.hint_for(peer).round_trip;
    switchboard& ranks = *this;
    searches_.erase(peer);
    detour_search& fresh = searches_.try_emplace(peer, loop_, ranks, request, delay).first->second;
    fresh.is_needed = [this, peer] {
      return std::none_of(peers_[peer].diallers.begin(), peers_[peer].diallers.end(),
                          [&](const io::dialler& one) { return gets_through(peer, one); });
    };
    fresh.on_found = [this, peer](auto found, int through, const io::message& said) {
      searches_.erase(peer);
      peers_.admit(peer, std::move(found), true, said.body, through);
      peers_.on_change(peer);
    };
  }

  bool is_dark(int peer) {
    return (peers_[peer].stream && peers_[peer].stream->pool().is_dark()) ||
           peers_.is_behind_silent_gateway(peer);
  }

  void aim(io::dialler& dialler, int rank, const detour_request& request) override {
    peers_.watch(rank);
    peers_.aim(dialler, rank, [this, body = request.encoded()] {
      return io::message{io::purpose::detour, true, peers_.job().id, peers_.own_rank(), body};
    });
  }

  reply take_reply(int rank, io::connection& fresh, const io::message& said) override {
    if (peers_.is_relayed(rank) && said.why == io::purpose::gateway) {
      const bool passing = verdict_of(gateways::unwrap(said)) == gateways::verdict::try_again;
      return passing ? reply::try_again : reply::refused;
    }
    if (!peers_.knows_sender_of(said) || said.rank != rank || said.why != io::purpose::accepted)
      return reply::refused;
    peers_.is_relayed(rank) ? gateways::probe_often(fresh) : fresh.keep_tls(true);
    return reply::accepted;
  }

  bool gets_through(int rank, const io::dialler& dialler) override {
    return dialler.is_connected() && !has_stalled(dialler) &&
           !peers_.is_behind_silent_gateway(rank);
  }

  bool has_stalled(const io::dialler& dialler) override { return peers_.has_stalled(dialler); }

  std::vector<int> relays_to(int target) override {
    const link* const stalled = peers_[target].stream.get();
    std::vector<int> ranks;
    std::vector<int> doubtful;
    for (const int rank : relays_between(peers_.job().net, peers_.own_rank(), target)) {
      const bool fails =
          is_dark(rank) || (stalled != nullptr && stalled->pool().has_detour_through(rank));
      if (peers_[rank].is_worth_a_detour()) (fails ? doubtful : ranks).push_back(rank);
    }
    ranks.insert(ranks.end(), doubtful.begin(), doubtful.end());
    return ranks;
  }

  io::event_loop& loop_;
  remotes& peers_;
  std::map<int, detour_search> searches_;
  std::set<int> detoured_;  // by the log's last word
  relay relay_{loop_, *this};
};

}  // namespace coppice::detail::tcp
