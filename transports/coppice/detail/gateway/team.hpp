#pragma once

#include <coppice/detail/gateway/directory.hpp>
#include <coppice/detail/gateway/keys.hpp>
#include <coppice/detail/gateway/logger.hpp>
#include <coppice/detail/gateway/neighbour.hpp>
#include <coppice/detail/gateway/report.hpp>
#include <coppice/detail/gateway/site_map.hpp>
#include <coppice/detail/gateway/splice.hpp>
#include <coppice/detail/gateway/throttle.hpp>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

/// All that the teams at one gateway share.
struct common_ground {
  io::context context;  // without a key
  site_map map;
  int here;
  logger log;
  io::worker_pool workers;
  throttle limits{*context.loop, map.places()};
  byte_count forwarded = std::make_shared<std::uint64_t>();
};

/// What a gateway does for those who have one team's keys: it passes on posts, and puts calls
/// through. Each team has its own members, tickets and connections to other gateways, so nothing
/// that a caller says can name another team's.
class team {
 public:
  team(common_ground& site, const std::string& name, std::vector<key_ptr> keys)
      : site_(site),
        map_(site.map),
        here_(site.here),
        name_(name),
        log_(site.log, name == default_team ? "" : concat({"team ", json_quoted(name), ": "})),
        keys_(std::move(keys)),
        members_(
            log_, [this](member& from, message& heard) { hear_member(from, heard); },
            [this](member& gone) { miss_member(gone); }) {
    meet_neighbours();
  }

  /// With those that were removed, for as long as ranks that came with them remain.
  std::vector<key_ptr> known_keys() const {
    std::vector<key_ptr> all = keys_;
    all.insert(all.end(), removed_keys_.begin(), removed_keys_.end());
    return all;
  }

  /// For when the map has been replaced. Chains go on, and calls that wait are made again.
  void reload(std::vector<key_ptr> keys) {
    for (auto& [ticket, waiting] : std::exchange(calls_, {})) {
      say(*waiting.caller,
          refusal_of(verdict::try_again, map_.gateway_name(here_) + " was reloaded"));
    }
    const bool loses_one = std::any_of(keys_.begin(), keys_.end(),
                                       [&](const key_ptr& old) { return !has_key(keys, old); });
    removed_keys_ = known_keys();
    keys_ = std::move(keys);
    std::erase_if(removed_keys_, [this](const key_ptr& old) { return has_key(keys_, old); });
    forget_unused_keys();
    for (auto& [site, other] : neighbours_) {
      if (loses_one) other.note_removed_key();
    }
    meet_neighbours();
    for (auto& [ticket, chain] : splices_) chain.renew_limits();
  }

  /// Returns whether there were any.
  bool forget_unused_keys() {
    return std::erase_if(removed_keys_, [this](const key_ptr& old) {
             return !members_.has_use_for(old->identity());
           }) > 0;
  }

  /// A key that was removed serves only the ranks that had come with it.
  bool lets_in(const message& heard, const key_ptr& key) {
    if (has_key(keys_, key)) return true;
    std::uint64_t id = heard.gateway.empty() && heard.what != verb::hello ? heard.from.id : 0;
    if (heard.what == verb::answer) {
      const auto rung = calls_.find(heard.number);
      if (rung == calls_.end()) return true;  // too late, which is no fault of its key
      id = rung->second.to.member;
    }
    const member* const known = members_.find(id);
    return known != nullptr && known->key == key->identity();
  }

  void greet(connection_ptr fresh, message& heard, const key_ptr& key) {
    probe_often(*fresh);
    if (heard.what == verb::call) return take_call(std::move(fresh), heard);
    if (heard.what == verb::answer) return take_answer(std::move(fresh), heard);
    const std::string our_place = json_quoted(map_.at(here_).name);
    const auto refuse = [&](std::initializer_list<text_piece> cause) {
      say(*fresh, refusal_of(verdict::never, concat(cause)));
    };
    if (heard.to.place != map_.at(here_).name) return refuse({"is that of ", our_place});
    if (heard.what == verb::hello) {
      neighbour* const other = neighbour_at(map_.places().find(heard.gateway));
      if (other) return other->admit(std::move(fresh), key);
      return refuse({"has a network file with no gateway at ", json_quoted(heard.gateway)});
    }
    if ((heard.what != verb::attach && heard.what != verb::lifeline) || heard.from.id == first_rank)
      return refuse({"expected a greeting"});
    const int site = map_.site_of(heard.from.place);
    if (!serves(site))
      return refuse(
          {"has a network file by which it does not serve ", json_quoted(heard.from.place)});
    members_.admit(std::move(fresh), heard, key->identity(), site != here_,
                   site == here_ && !site_.context.encrypt_all);
  }

  void look_for_silence() {
    for (auto& [site, other] : neighbours_) other.sweep();
    members_.hang_up_on_silent_ones();
    for (auto& [ticket, chain] : splices_) chain.report_stalls();
  }

  void sweep() {
    members_.sweep();
    measure();
    std::erase_if(splices_, [](auto& entry) { return entry.second.is_cut_off(); });
    for (auto at = calls_.begin(); at != calls_.end();) {
      const auto& [ticket, waiting] = *at++;
      if (is_overdue(waiting)) give_up(ticket, "does not answer");
    }
  }

  void measure() {
    for (auto& [site, other] : neighbours_) {
      if (const io::connection* const control = other.control())
        traffic_[site].gauge.round_trip = control->state().least_round_trip;
    }
    for (auto& [ticket, chain] : splices_) chain.measure();
    for (auto& [site, one] : traffic_) one.gauge.end_period();
  }

  team_report report() {
    team_report made{name_,       keys_.size(),    removed_keys_.size(),
                     *forwarded_, splices_.size(), &members_};
    for (const int site : map_.sites()) {
      if (site == here_) continue;
      const neighbour* const other = neighbour_at(site);
      const site_traffic& bytes = traffic_with(site);
      made.peers.push_back({map_.at(site).name, other != nullptr && other->control() != nullptr,
                            *bytes.to, *bytes.from, bytes.gauge});
    }
    return made;
  }

 private:
  static constexpr std::uint8_t most_hops = 3;  // ends a loop between files that disagree

  /// One end of a chain here: another site's gateway, or a member and its site.
  struct party {
    int site = site_map::none;
    std::uint64_t member = 0;

    friend bool operator==(const party&, const party&) = default;
  };

  struct waiting_call {
    message call;
    party from;
    party to;
    connection_ptr caller;
    std::unique_ptr<io::dialler> onward{};  // if this gateway dials
    io::endpoint dialled{};
    instant since = clock::now();
  };

  struct site_traffic {
    byte_count to = std::make_shared<std::uint64_t>();
    byte_count from = std::make_shared<std::uint64_t>();
    site_gauge gauge{};
  };

  bool serves(int site) { return map_.next_gateway(here_, site) == here_; }
  site_traffic& traffic_with(int site) { return traffic_[map_.at(site).name]; }

  neighbour* neighbour_at(int site) {
    if (site == site_map::none) return nullptr;
    const auto found = neighbours_.find(map_.at(site).name);
    return found == neighbours_.end() ? nullptr : &found->second;
  }

  bool is_next_door(int site) {
    return site != here_ && map_.has_gateway(site) && map_.next_gateway(here_, site) == site;
  }

  /// One that is reached as before keeps its connection.
  void meet_neighbours() {
    std::erase_if(neighbours_, [this](const auto& entry) {
      const int site = map_.places().find(entry.first);
      return !is_next_door(site) || entry.second.way() != contact(map_, here_, site);
    });
    for (const int site : map_.sites()) {
      if (!is_next_door(site)) continue;
      const auto at =
          neighbours_.try_emplace(map_.at(site).name, site_.context, keys_, map_, here_, site, log_)
              .first;
      at->second.on_message = [this](message& heard) {
        if (heard.what == verb::post) pass_on(std::move(heard));
      };
      at->second.on_call = [this](connection_ptr chain, message& call) {
        take_call(std::move(chain), call);
      };
      at->second.on_absence = [this, site] { give_up_rings(site, 0); };
    }
  }

  void hear_member(member& from, message& heard) {
    if (heard.what != verb::post) return;
    heard.job = from.job;
    heard.from = from.address;
    pass_on(std::move(heard));
  }

  void miss_member(member& gone) {
    give_up_rings(map_.site_of(gone.address.place), gone.address.id);
    if (gone.fate == verdict::try_again) return;
    for (auto& [ticket, chain] : splices_) chain.note_departure(gone.address.id);
  }

  /// A post for nobody goes back to its sender, who so learns that this gateway is there.
  void pass_on(message post) {
    if (post.recipients.empty() && post.to.place == map_.at(here_).name) {
      post.recipients = {post.from.id};
      post.to = std::exchange(post.from, {post.to.place, 0});
      post.hops = 0;
    }
    if (++post.hops > most_hops) return;
    const int site = map_.site_of(post.to.place);
    const int next = map_.next_gateway(here_, site);
    if (next != here_) {
      const neighbour* const other = neighbour_at(next);
      if (other && has_room(other->control())) say(*other->control(), post);
      return;
    }
    std::vector<std::uint64_t> recipients = std::move(post.recipients);
    if (recipients.size() == 1 && recipients[0] == first_rank)
      recipients = members_.first_ranks_of(post.job);
    const auto encoded = std::make_shared<const std::string>(post.wrapped().encoded());
    for (const std::uint64_t id : recipients) {
      member* const to = members_.find(post.job, id);
      if (to && to->control && map_.site_of(to->address.place) == site && has_room(&*to->control))
        to->control->send(encoded);
    }
  }

  static bool has_room(const io::connection* control) {
    return control != nullptr && control->queued() < (std::size_t{1} << 18U);
  }

  void take_call(connection_ptr caller, message& call) {
    caller->keep_tls(!call.plain);
    const auto refuse = [&](verdict why, std::initializer_list<text_piece> cause) {
      say(*caller, refusal_of(why, concat({map_.gateway_name(here_), " ", concat(cause)})));
    };
    party from{map_.places().find(call.gateway)};
    if (call.gateway.empty()) {
      const member* const known = members_.find(call.job, call.from.id);
      if (!known || !known->control || known->address != call.from || (call.plain && !known->plain))
        return refuse(verdict::try_again, {"does not know the caller"});
      from = {map_.site_of(call.from.place), call.from.id};
      if (!serves(from.site))
        return refuse(verdict::never, {"no longer serves ", json_quoted(call.from.place)});
    } else if (!neighbour_at(from.site) || call.plain) {
      return refuse(verdict::never,
                    {"has no gateway at ", json_quoted(call.gateway), " in its file"});
    }
    party to{map_.next_gateway(here_, map_.site_of(call.to.place))};
    if (++call.hops > most_hops || (to.site != here_ && !neighbour_at(to.site)))
      return refuse(verdict::never, {"has no way to ", json_quoted(call.to.place), " in its file"});
    io::connection* control = nullptr;
    std::optional<io::endpoint> address;
    if (to.site == here_) {
      member* const callee = members_.find(call.job, call.to.id);
      if (!callee || callee->address != call.to)
        return refuse(verdict::try_again, {"does not know that rank"});
      if (!callee->control) return refuse(members_.fate_of(*callee), {"has lost that rank"});
      to = {map_.site_of(call.to.place), call.to.id};
      control = &*callee->control;
    } else {
      address = neighbour_at(to.site)->endpoint();
      control = neighbour_at(to.site)->control();
    }
    if (!address && !has_room(control))
      return refuse(verdict::try_again, {"cannot reach ", json_quoted(call.to.place)});
    const std::uint64_t ticket = hold({std::move(call), from, to, std::move(caller)});
    if (address) return dial_onward(ticket, *address);
    say(*control, {.what = verb::ring, .number = ticket});
  }

  std::uint64_t hold(waiting_call waiting) {
    const std::uint64_t ticket = random_id();
    waiting.caller->on_end = [this, ticket](const error_code& /*why*/) { calls_.erase(ticket); };
    calls_.emplace(ticket, std::move(waiting));
    return ticket;
  }

  void dial_onward(std::uint64_t ticket, const io::endpoint& where) {
    waiting_call& waiting = calls_.at(ticket);
    const io::context& with = neighbour_at(waiting.to.site)->context();
    waiting.dialled = where;
    io::dialler& onward = *(waiting.onward = std::make_unique<io::dialler>(*with.loop));
    onward.patience = patience;
    onward.connect = [&with, where] { return std::make_unique<io::connection>(with, where); };
    onward.on_open = [this, ticket, &onward](auto& /*fresh*/) {
      put_through(ticket, onward.take(), false);
    };
    onward.on_answer = [this, ticket](auto /*fresh*/, auto& outer) {
      give_up(ticket, unwrap(outer).body);
    };
    onward.on_failure = [this, ticket](const error_code& why) {
      give_up(ticket, io::account_of(why));
    };
    onward.start();
  }

  void take_answer(connection_ptr callee, const message& answer) {
    const auto found = calls_.find(answer.number);
    if (found == calls_.end()) return;
    const member* const known = members_.find(found->second.to.member);
    put_through(answer.number, std::move(callee), known != nullptr && known->plain);
  }

  void put_through(std::uint64_t ticket, connection_ptr onward, bool plain) {
    waiting_call waiting = std::move(calls_.extract(ticket).mapped());
    waiting.call.gateway = map_.at(here_).name;
    waiting.call.plain = plain;
    say(*onward, waiting.call);
    onward->keep_tls(!plain);
    probe_often(*onward);
    std::array sides{side_for(std::move(waiting.caller), waiting.from, waiting.to, waiting.call),
                     side_for(std::move(onward), waiting.to, waiting.from, waiting.call)};
    sides[0].on_stall = stall_report(waiting.call, waiting.call.from, waiting.call.to);
    sides[1].on_stall = stall_report(waiting.call, waiting.call.to, waiting.call.from);
    splices_.try_emplace(ticket, std::move(sides), &site_.limits, site_.workers,
                         [this, ticket] { splices_.erase(ticket); });
  }

  /// It goes back the way that the bytes came, which works.
  std::function<void()> stall_report(const message& call, const member_address& writer,
                                     const member_address& reader) {
    return
        [this, post = message{.what = verb::post,
                              .number = static_cast<std::uint64_t>(subject::stall),
                              .job = call.job,
                              .from = reader,
                              .to = {writer.place},
                              .recipients = {writer.id},
                              .body = io::encoder().number(call.number).bytes}] { pass_on(post); };
  }

  splice::side side_for(connection_ptr socket, party from, party to, const message& call) {
    if (from.site != here_) {
      socket->tune_for_wide_area();
    } else if (socket->state().round_trip < std::chrono::microseconds(250)) {
      // Little is in flight from so near, and what waits here delays whatever is urgent.
      io::set_option(socket->descriptor(), SOL_SOCKET, SO_RCVBUF, 1 << 17);
    }
    splice::side made{std::move(socket),
                      from.member,
                      meter_for(from.site, to.site, call),
                      {site_.forwarded, forwarded_}};
    if (from.site != here_) made.gauge = &traffic_with(from.site).gauge;
    if (from.site != here_) made.counts.push_back(traffic_with(from.site).from);
    if (to.site != here_) made.counts.push_back(traffic_with(to.site).to);
    if (const member* one = members_.find(from.member)) made.counts.push_back(one->sent);
    if (const member* one = members_.find(to.member)) made.counts.push_back(one->received);
    return made;
  }

  /// A leg is charged by the gateway that it leaves, or if there is none, by the one it enters.
  std::shared_ptr<throttle::meter> meter_for(int from, int to, const message& call) {
    const auto place_in = [&](int site) {
      for (const member_address* end : {&call.from, &call.to}) {
        const int place = map_.places().find(end->place);
        if (place >= 0 && map_.site_of(end->place) == site) return place;
      }
      return site;
    };
    auto meter = std::make_shared<throttle::meter>();
    if (!map_.has_gateway(from)) site_.limits.add_leg(*meter, place_in(from), place_in(here_));
    if (to != here_) site_.limits.add_leg(*meter, place_in(here_), place_in(to));
    return meter;
  }

  void give_up(std::uint64_t ticket, const std::string& cause) {
    const waiting_call waiting = std::move(calls_.extract(ticket).mapped());
    const std::string who =
        waiting.to.member != 0 ? "the rank" : neighbour_at(waiting.to.site)->name();
    say(*waiting.caller, refusal_of(verdict::try_again, concat({who, " ", cause})));
    if (waiting.onward) neighbour_at(waiting.to.site)->address()->note_failure(waiting.dialled);
  }

  void give_up_rings(int site, std::uint64_t id) {
    for (auto at = calls_.begin(); at != calls_.end();) {
      const auto& [ticket, waiting] = *at++;
      if (waiting.to == party{site, id} && !waiting.onward) give_up(ticket, "did not call back");
    }
  }

  /// A rank that computes may be slow to call back, but one that is heard from has had its chance.
  bool is_overdue(const waiting_call& waiting) {
    if (waiting.onward) return false;  // its dialler gives up
    const member* const rung = members_.find(waiting.to.member);
    return (rung ? rung->last_heard : clock::now()) > waiting.since + patience;
  }

  common_ground& site_;
  site_map& map_;
  const int& here_;
  std::string name_;
  logger log_;
  std::vector<key_ptr> keys_;
  std::vector<key_ptr> removed_keys_;
  directory members_;
  // Sites are kept by name, since their numbers change with the map.
  std::map<std::string, neighbour> neighbours_;
  std::map<std::string, site_traffic> traffic_;
  std::map<std::uint64_t, waiting_call> calls_;
  std::map<std::uint64_t, splice> splices_;
  byte_count forwarded_ = std::make_shared<std::uint64_t>();
};

}  // namespace coppice::detail::gateways
