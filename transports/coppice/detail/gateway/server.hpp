#pragma once

#include <coppice/detail/gateway/callbacks.hpp>
#include <coppice/detail/gateway/directory.hpp>
#include <coppice/detail/gateway/logger.hpp>
#include <coppice/detail/gateway/neighbour.hpp>
#include <coppice/detail/gateway/site_map.hpp>
#include <coppice/detail/gateway/splice.hpp>
#include <coppice/detail/gateway/throttle.hpp>
#include <coppice/detail/io/listener.hpp>

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

/// What a gateway does: it passes on posts, and puts calls through. It keeps nothing that ranks
/// cannot give it again, so it may be restarted.
class server {
 public:
  server(io::context with, site_map map, int here, owned_descriptor listening, log_sink log)
      : context_(std::move(with)),
        map_(std::move(map)),
        here_(here),
        log_(std::move(log)),
        limits_(*context_.loop, map_.places()),
        members_(
            log_, [this](member& from, message& heard) { hear_member(from, heard); },
            [this](member& gone) { miss_member(gone); }),
        listener_(context_, std::move(listening), most_unauthenticated),
        sweeper_(*context_.loop, [this] { sweep(); }) {
    for (const int site : map_.sites()) {
      if (site == here) continue;
      traffic_[site] = {};
      if (!map_.has_gateway(site) || map_.next_gateway(here, site) != site) continue;
      neighbour& other =
          neighbours_.try_emplace(site, context_, map_, here, site, log_).first->second;
      other.on_message = [this, site](message& heard) { hear_neighbour(site, heard); };
      other.on_absence = [this, site] { give_up_rings(site, 0); };
    }
    listener_.longest_greeting = longest_greeting;
    listener_.on_refusal = [this](const io::endpoint& caller, const error_code& why) {
      ++refused_;
      const std::string cause =
          why == io::asio::error::timed_out ? "did not authenticate in time" : io::account_of(why);
      log_.warn_sparingly(concat({"refused ", io::text_of(caller), ", which ", cause}));
    };
    listener_.on_error = [this](const error_code& why) {
      log_.warn_sparingly("cannot accept a connection: " + io::text_of(why));
    };
    listener_.start(
        [this](connection_ptr fresh, auto& outer) { greet(std::move(fresh), unwrap(outer)); });
    sweeper_.set(clock::now());
    log_.inform({map_.gateway_name(here), " listens on ", io::text_of(listener_.where())});
  }

  io::endpoint where() const { return listener_.where(); }

  std::string status() {
    measure();
    std::string peers;
    for (const auto& [site, bytes] : traffic_) {
      const auto other = neighbours_.find(site);
      const bool connected = other != neighbours_.end() && other->second.control() != nullptr;
      add_item(peers, {"{\"place\": ", quoted(map_.at(site).name), ", \"connected\": ",
                       connected ? "true" : "false", ", \"bytes_sent\": ", *bytes.to,
                       ", \"bytes_received\": ", *bytes.from, ", ", bytes.gauge.json(), "}"});
    }
    std::string ranks;
    for (const auto& [id, one] : members_.all()) {
      add_item(ranks, {"{\"job\": ", quoted(one.job), ", \"rank\": ", one.rank, ", \"place\": ",
                       quoted(one.address.place), ", \"address\": ", quoted(one.remote),
                       ", \"state\": ", quoted(one.state()), ", \"bytes_sent\": ", *one.sent,
                       ", \"bytes_received\": ", *one.received, "}"});
    }
    return concat({R"({"version": 1, "place": )", quoted(map_.at(here_).name),
                   ", \"listen\": ", quoted(io::text_of(where())),
                   ", \"bytes_forwarded\": ", *forwarded_, ", \"chains\": ", splices_.size(),
                   ", \"unauthenticated\": ", listener_.waiting(), ", \"refused\": ", refused_,
                   ", \"peers\": [", peers, "], \"ranks\": [", ranks, "]}"});
  }

 private:
  static constexpr std::uint8_t most_hops = 3;  // ends a loop between files that disagree
  static constexpr std::size_t most_unauthenticated = 128;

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

  neighbour* neighbour_at(int site) {
    const auto found = neighbours_.find(site);
    return found == neighbours_.end() ? nullptr : &found->second;
  }

  /// Nothing if that gateway only dials out, or if its name is not known.
  std::optional<io::endpoint> endpoint_of(int site) {
    io::destination* const address = neighbour_at(site)->address();
    return address ? address->current() : std::nullopt;
  }

  void greet(connection_ptr fresh, message heard) {
    probe_often(*fresh);
    if (heard.what == verb::call) return take_call(std::move(fresh), heard);
    if (heard.what == verb::answer) return take_answer(std::move(fresh), heard);
    const std::string our_place = quoted(map_.at(here_).name);
    const auto refuse = [&](std::initializer_list<text_piece> cause) {
      say(*fresh, refusal_of(verdict::never, concat(cause)));
    };
    if (heard.to.place != map_.at(here_).name) return refuse({"is that of ", our_place});
    if (heard.what == verb::hello) {
      neighbour* const other = neighbour_at(map_.places().find(heard.gateway));
      if (other) return other->admit(std::move(fresh));
      return refuse({"has a network file with no gateway at ", quoted(heard.gateway)});
    }
    if ((heard.what != verb::attach && heard.what != verb::lifeline) || heard.from.id == first_rank)
      return refuse({"expected a greeting"});
    const int site = map_.site_of(heard.from.place);
    if (map_.next_gateway(here_, site) != here_)
      return refuse({"has a network file by which it does not serve ", quoted(heard.from.place)});
    members_.admit(std::move(fresh), heard, site != here_, site == here_ && !context_.encrypt_all);
  }

  void hear_member(member& from, message& heard) {
    if (heard.what != verb::post) return;
    heard.job = from.job;
    heard.from = from.address;
    pass_on(heard);
  }

  void hear_neighbour(int site, message& heard) {
    if (heard.what == verb::post) return pass_on(heard);
    const auto where = endpoint_of(site);
    if (heard.what != verb::ring || !where) return;
    answers_.dial(*where, heard.number, [this](connection_ptr chain, message& call) {
      take_call(std::move(chain), call);
    });
  }

  void miss_member(member& gone) {
    give_up_rings(map_.site_of(gone.address.place), gone.address.id);
    if (gone.fate == verdict::try_again) return;
    for (auto& [ticket, chain] : splices_) chain.note_departure(gone.address.id);
  }

  /// A post for nobody goes back to its sender, who so learns that this gateway is there.
  void pass_on(message& post) {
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
    } else if (!neighbour_at(from.site) || call.plain) {
      return refuse(verdict::never, {"has no gateway at ", quoted(call.gateway), " in its file"});
    }
    party to{map_.next_gateway(here_, map_.site_of(call.to.place))};
    if (++call.hops > most_hops || (to.site != here_ && !neighbour_at(to.site)))
      return refuse(verdict::never, {"has no way to ", quoted(call.to.place), " in its file"});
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
      address = endpoint_of(to.site);
      control = neighbour_at(to.site)->control();
    }
    if (!address && !has_room(control))
      return refuse(verdict::try_again, {"cannot reach ", quoted(call.to.place)});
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
    calls_.at(ticket).dialled = where;
    io::dialler& onward =
        *(calls_.at(ticket).onward = std::make_unique<io::dialler>(*context_.loop));
    onward.patience = patience;
    onward.connect = [this, where] { return std::make_unique<io::connection>(context_, where); };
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
    splices_.try_emplace(ticket, std::move(sides), &limits_, std::span(scratch_),
                         [this, ticket] { splices_.erase(ticket); });
  }

  splice::side side_for(connection_ptr socket, party from, party to, const message& call) {
    if (from.site != here_) {
      socket->tune_for_wide_area();
    } else if (socket->state().round_trip < std::chrono::microseconds(250)) {
      // Little is in flight from so near, and what waits here delays whatever is urgent.
      io::set_option(socket->descriptor(), SOL_SOCKET, SO_RCVBUF, 1 << 17);
    }
    splice::side made{
        std::move(socket), from.member, meter_for(from.site, to.site, call), {forwarded_}};
    if (from.site != here_) made.gauge = &traffic_[from.site].gauge;
    if (from.site != here_) made.counts.push_back(traffic_[from.site].from);
    if (to.site != here_) made.counts.push_back(traffic_[to.site].to);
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
    if (!map_.has_gateway(from)) limits_.add_leg(*meter, place_in(from), place_in(here_));
    if (to != here_) limits_.add_leg(*meter, place_in(here_), place_in(to));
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

  void measure() {
    for (auto& [site, other] : neighbours_) {
      if (const io::connection* const control = other.control())
        traffic_[site].gauge.round_trip = control->state().least_round_trip;
    }
    for (auto& [ticket, chain] : splices_) chain.measure();
    for (auto& [site, one] : traffic_) one.gauge.end_period();
  }

  void sweep() {
    sweeper_.set_in(milliseconds(250));
    for (auto& [site, other] : neighbours_) other.sweep();
    if (++sweeps_ % 4 != 0) return;
    members_.sweep();
    measure();
    std::erase_if(splices_, [](auto& entry) { return entry.second.is_cut_off(); });
    for (auto at = calls_.begin(); at != calls_.end();) {
      const auto& [ticket, waiting] = *at++;
      if (is_overdue(waiting)) give_up(ticket, "does not answer");
    }
  }

  io::context context_;
  site_map map_;
  int here_;
  logger log_;
  throttle limits_;
  std::vector<std::byte> scratch_ = std::vector<std::byte>(throttle::meter().portion);
  directory members_;
  std::map<int, neighbour> neighbours_;
  std::map<std::uint64_t, waiting_call> calls_;
  std::map<int, site_traffic> traffic_;
  std::map<std::uint64_t, splice> splices_;
  byte_count forwarded_ = std::make_shared<std::uint64_t>();
  callbacks answers_{context_};
  io::listener listener_;
  std::uint64_t refused_ = 0;
  io::timer sweeper_;
  std::uint64_t sweeps_ = 0;
};

}  // namespace coppice::detail::gateways
