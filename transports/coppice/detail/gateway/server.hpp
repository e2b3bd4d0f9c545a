#pragma once

#include <coppice/detail/gateway/keys.hpp>
#include <coppice/detail/gateway/report.hpp>
#include <coppice/detail/gateway/team.hpp>
#include <coppice/detail/io/listener.hpp>

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

/// A gateway's port, which hands each caller to the team whose key it has. It keeps nothing that
/// ranks cannot give it again, so it may be restarted.
class server {
 public:
  server(const io::context& with, site_map map, int here, keys_by_team keys,
         owned_descriptor listening, log_sink sink, std::size_t threads)
      : site_{with, std::move(map), here, logger(std::move(sink)), {*with.loop, threads}},
        listener_(with, std::move(listening), most_unauthenticated),
        sweeper_(*with.loop, [this] { sweep(); }) {
    add_teams(std::move(keys));
    listener_.longest_greeting = longest_greeting;
    listener_.on_refusal = [this](const io::endpoint& caller, const error_code& why) {
      const bool is_late = why == io::asio::error::timed_out;
      note_refusal(caller, is_late ? "did not authenticate in time" : io::account_of(why),
                   why == io::refusal::wrong_key);
    };
    listener_.on_error = [this](const error_code& why) {
      site_.log.warn_sparingly("cannot accept a connection: " + io::text_of(why));
    };
    listener_.start(
        [this](connection_ptr fresh, auto& outer) { greet(std::move(fresh), unwrap(outer)); });
    sweeper_.set(clock::now());
    log().inform({site_.map.gateway_name(here), " listens on ", io::text_of(where()), ", with ",
                  list_of_keys()});
  }

  io::endpoint where() const { return listener_.where(); }
  const logger& log() const { return site_.log; }

  void reload(site_map map, int here, keys_by_team keys) {
    std::erase_if(teams_, [&](const auto& entry) {
      const bool stays = keys.contains(entry.first) && !gives_away_a_key(entry.first, keys);
      if (!stays) log().warn({"closed all connections of team ", json_quoted(entry.first)});
      return !stays;
    });
    site_.map = std::move(map);
    site_.here = here;
    site_.limits.read_limits();
    for (auto& [name, one] : teams_) one.reload(std::move(keys.at(name)));
    add_teams(std::move(keys));
    ++reloads_;
    log().inform({"reloaded the network and ", list_of_keys()});
  }

  /// Brings the figures of TCP up to date, which are otherwise up to a second old.
  void measure() {
    for (auto& [name, one] : teams_) one.measure();
  }

  /// Of all teams, if none is named. It lasts until the loop's next turn.
  gateway_report report(std::string_view only = {}) {
    gateway_report made{site_.map.at(site_.here).name,
                        io::text_of(where()),
                        only.empty() ? *site_.forwarded : 0,
                        listener_.waiting(),
                        refused_,
                        reloads_};
    for (auto& [name, one] : teams_) {
      if (only.empty() || name == only) made.teams.push_back(one.report());
      if (name == only) made.bytes_forwarded = made.teams.back().bytes_forwarded;
    }
    return made;
  }

 private:
  static constexpr std::size_t most_unauthenticated = 128;

  struct known_key {
    key_ptr key;
    team* owner;
  };

  /// Its ranks would be in two teams at once, so all must attach anew.
  bool gives_away_a_key(const std::string& name, const keys_by_team& keys) const {
    const std::vector<key_ptr> own = teams_.at(name).known_keys();
    for (const auto& [other, theirs] : keys) {
      for (const key_ptr& key : theirs) {
        if (other != name && has_key(own, key)) return true;
      }
    }
    return false;
  }

  void add_teams(keys_by_team keys) {
    for (auto& [name, own] : keys) teams_.try_emplace(name, site_, name, std::move(own));
    tell_listener_of_keys();
  }

  void tell_listener_of_keys() {
    keys_.clear();
    std::vector<key_ptr> all;
    for (auto& [name, one] : teams_) {
      for (const key_ptr& key : one.known_keys()) {
        keys_.emplace(key->identity(), known_key{key, &one});
        all.push_back(key);
      }
    }
    listener_.use_keys(std::make_shared<io::keyring>(all));
  }

  std::string list_of_keys() {
    std::string list;
    for (const team_report& one : report().teams)
      add_item(list,
               {one.keys, one.keys == 1 ? " key" : " keys", " of team ", json_quoted(one.name)});
    return list;
  }

  /// The keys may have changed since the handshake began.
  void greet(connection_ptr fresh, message heard) {
    const auto found = keys_.find(fresh->tls()->callers_key());
    if (found != keys_.end() && found->second.owner->lets_in(heard, found->second.key))
      return found->second.owner->greet(std::move(fresh), heard, found->second.key);
    note_refusal(fresh->remote_endpoint(), "has a key that was removed", true);
    say(*fresh, refusal_of(verdict::never, "no longer takes this key (COPPICE_KEY)"));
  }

  /// Another gateway goes on dialling for a team that this one does not serve.
  void note_refusal(const io::endpoint& caller, const std::string& cause, bool for_its_key) {
    constexpr std::size_t most_remembered = 1024;
    ++refused_;
    if (for_its_key && lately_refused_.size() < most_remembered &&
        !lately_refused_.emplace(caller.address(), cause).second) {
      return;
    }
    site_.log.warn_sparingly(concat({"refused ", io::text_of(caller), ", which ", cause}));
  }

  void sweep() {
    constexpr std::uint64_t each_second = 4;
    sweeper_.set_in(milliseconds(1000 / each_second));
    for (auto& [name, one] : teams_) one.look_for_silence();
    if (++sweeps_ % each_second != 0) return;
    if (sweeps_ % (60 * each_second) == 0) lately_refused_.clear();
    for (auto& [name, one] : teams_) {
      one.sweep();
      if (one.forget_unused_keys()) tell_listener_of_keys();
    }
  }

  common_ground site_;
  std::map<std::string, team> teams_;
  std::map<std::string, known_key, std::less<>> keys_;  // by identity
  io::listener listener_;
  std::uint64_t refused_ = 0;
  std::set<std::pair<io::address, std::string>> lately_refused_;
  std::uint64_t reloads_ = 0;
  io::timer sweeper_;
  std::uint64_t sweeps_ = 0;
};

}  // namespace coppice::detail::gateways
