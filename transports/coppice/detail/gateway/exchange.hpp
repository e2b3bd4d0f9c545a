#pragma once

#include <coppice/detail/gateway/callbacks.hpp>
#include <coppice/detail/gateway/directory.hpp>
#include <coppice/detail/gateway/door.hpp>
#include <coppice/detail/gateway/journal.hpp>
#include <coppice/detail/gateway/neighbour.hpp>
#include <coppice/detail/gateway/site_map.hpp>
#include <coppice/detail/gateway/splice.hpp>
#include <coppice/detail/gateway/throttle.hpp>

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

/// What a gateway does: it passes on posts, and puts calls through. It keeps nothing that ranks
/// cannot give it again, so it may be restarted. The reactor must not run once this is gone.
class exchange {
 public:
  exchange(tcp::reactor& loop, site_map map, int here, const host_and_port& listen, log_sink log)
      : loop_(loop),
        map_(std::move(map)),
        here_(here),
        log_(std::move(log)),
        limits_(loop, map_.places()),
        members_(
            log_, [this](member& from, message& heard) { hear_member(from, heard); },
            [this](member& gone) { miss_member(gone); }),
        door_(loop, listen, log_,
              [this](owned<line> fresh, message& heard) { greet(std::move(fresh), heard); }),
        sweeper_(loop, [this] { sweep(); }) {
    for (const int site : map_.sites()) {
      if (site == here) continue;
      traffic_[site] = {};
      if (!map_.has_gateway(site) || map_.next_gateway(here, site) != site) continue;
      neighbour& other = neighbours_.try_emplace(site, loop, map_, here, site, log_).first->second;
      other.on_message = [this, site](message& heard) { hear_neighbour(site, heard); };
      other.on_absence = [this, site] { give_up_rings(site, 0); };
    }
    sweeper_.set(clock::now());
    log_.inform({map_.gateway_name(here), " listens on ", tcp::text_of(door_.where())});
  }

  tcp::endpoint where() const { return door_.where(); }

  std::string status() const {
    std::string peers;
    for (const auto& [site, bytes] : traffic_) {
      const auto other = neighbours_.find(site);
      const bool connected = other != neighbours_.end() && other->second.control() != nullptr;
      add_item(peers, {"{\"place\": ", quoted(map_.at(site).name), ", \"connected\": ",
                       connected ? "true" : "false", ", \"bytes_sent\": ", *bytes.to,
                       ", \"bytes_received\": ", *bytes.from, "}"});
    }
    std::string ranks;
    for (const auto& [id, one] : members_.all()) {
      add_item(ranks, {"{\"job\": ", quoted(one.job), ", \"rank\": ", one.rank, ", \"place\": ",
                       quoted(one.address.place), ", \"address\": ", quoted(one.remote),
                       ", \"state\": ", quoted(one.state()), ", \"bytes_sent\": ", *one.sent,
                       ", \"bytes_received\": ", *one.received, "}"});
    }
    return concat({R"({"version": 1, "place": )", quoted(map_.at(here_).name),
                   ", \"listen\": ", quoted(tcp::text_of(where())),
                   ", \"bytes_forwarded\": ", *forwarded_, ", \"chains\": ", splices_.size(),
                   ", \"unauthenticated\": ", door_.waiting(), ", \"refused\": ", door_.refused(),
                   ", \"peers\": [", peers, "], \"ranks\": [", ranks, "]}"});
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
    owned<line> caller;
    owned<line> onward{};  // if this gateway dials
    tcp::endpoint dialled{};
    instant since = clock::now();
  };

  struct site_traffic {
    byte_count to = std::make_shared<std::uint64_t>();
    byte_count from = std::make_shared<std::uint64_t>();
  };

  neighbour* neighbour_at(int site) {
    const auto found = neighbours_.find(site);
    return found == neighbours_.end() ? nullptr : &found->second;
  }

  void greet(owned<line> fresh, message& heard) {
    if (heard.what == verb::call) return take_call(std::move(fresh), heard);
    if (heard.what == verb::answer) return take_answer(std::move(fresh), heard);
    const std::string our_place = quoted(map_.at(here_).name);
    const auto refuse = [&](std::initializer_list<text_piece> cause) {
      fresh->send(refusal_of(verdict::never, concat(cause)));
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
    members_.admit(std::move(fresh), heard, site != here_, site == here_ && !loop_.encrypts_all());
  }

  void hear_member(member& from, message& heard) {
    if (heard.what != verb::post) return;
    heard.job = from.job;
    heard.from = from.address;
    pass_on(heard);
  }

  void hear_neighbour(int site, message& heard) {
    if (heard.what == verb::post) return pass_on(heard);
    const destination* const address = neighbour_at(site)->address();
    if (heard.what != verb::ring || !address || !address->current()) return;
    answers_.dial(*address->current(), heard.number,
                  [this](owned<line> chain, message& call) { take_call(std::move(chain), call); });
  }

  void miss_member(member& gone) {
    give_up_rings(map_.site_of(gone.address.place), gone.address.id);
    if (gone.fate != verdict::closed) return;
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
      if (other && has_room(other->control())) other->control()->send(post);
      return;
    }
    std::vector<std::uint64_t> recipients = std::move(post.recipients);
    if (recipients.size() == 1 && recipients[0] == first_rank)
      recipients = members_.first_ranks_of(post.job);
    const auto encoded = std::make_shared<const std::string>(encode(post));
    for (const std::uint64_t id : recipients) {
      member* const to = members_.find(post.job, id);
      if (to && to->control && map_.site_of(to->address.place) == site && has_room(&*to->control))
        to->control->send(encoded);
    }
  }

  static bool has_room(const line* control) {
    return control != nullptr && control->queued() < (std::size_t{1} << 18U);
  }

  void take_call(owned<line> caller, message& call) {
    caller->choose_encryption(call.plain);
    const auto refuse = [&](verdict why, std::initializer_list<text_piece> cause) {
      caller->send(refusal_of(why, concat({map_.gateway_name(here_), " ", concat(cause)})));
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
    line* control = nullptr;
    const destination* address = nullptr;
    if (to.site == here_) {
      member* const callee = members_.find(call.job, call.to.id);
      if (!callee || callee->address != call.to)
        return refuse(verdict::try_again, {"does not know that rank"});
      if (!callee->control) return refuse(members_.fate_of(*callee), {"has lost that rank"});
      to = {map_.site_of(call.to.place), call.to.id};
      control = &*callee->control;
    } else {
      address = neighbour_at(to.site)->address();
      control = neighbour_at(to.site)->control();
    }
    if (address ? !address->current() : !has_room(control))
      return refuse(verdict::try_again, {"cannot reach ", quoted(call.to.place)});
    const std::uint64_t ticket = hold({std::move(call), from, to, std::move(caller)});
    if (address) return dial_onward(ticket, *address->current());
    control->send({.what = verb::ring, .number = ticket});
  }

  std::uint64_t hold(waiting_call waiting) {
    const std::uint64_t ticket = random_id();
    waiting.caller->on_end = [this, ticket](const error_code& /*why*/) { calls_.erase(ticket); };
    calls_.emplace(ticket, std::move(waiting));
    return ticket;
  }

  void dial_onward(std::uint64_t ticket, const tcp::endpoint& where) {
    calls_.at(ticket).dialled = where;
    owned<line>& onward = calls_.at(ticket).onward = line::dial(loop_, where);
    onward->on_ready = [this, ticket, &onward] { put_through(ticket, std::move(onward), false); };
    onward->on_end = [this, ticket](const error_code& why) { give_up(ticket, account_of(why)); };
  }

  void take_answer(owned<line> callee, const message& answer) {
    const auto found = calls_.find(answer.number);
    if (found == calls_.end()) return;
    const member* const known = members_.find(found->second.to.member);
    put_through(answer.number, std::move(callee), known != nullptr && known->plain);
  }

  void put_through(std::uint64_t ticket, owned<line> onward, bool plain) {
    waiting_call waiting = std::move(calls_.extract(ticket).mapped());
    waiting.call.gateway = map_.at(here_).name;
    waiting.call.plain = plain;
    onward->send(waiting.call);
    onward->choose_encryption(plain);
    splice::ends ends{std::move(waiting.caller),
                      std::move(onward),
                      meter_for(waiting),
                      {forwarded_},
                      waiting.from.member};
    if (waiting.from.site == here_) {
      // Little is in flight inside a site, and what waits here delays whatever is urgent.
      tcp::set_option(ends.source->descriptor(), SOL_SOCKET, SO_RCVBUF, 1 << 17);
    } else {
      ends.counts.push_back(traffic_[waiting.from.site].from);
    }
    if (waiting.to.site != here_) ends.counts.push_back(traffic_[waiting.to.site].to);
    if (const member* one = members_.find(waiting.from.member)) ends.counts.push_back(one->sent);
    if (const member* one = members_.find(waiting.to.member)) ends.counts.push_back(one->received);
    splices_.try_emplace(ticket, std::move(ends), limits_, std::span(scratch_),
                         [this, ticket] { splices_.erase(ticket); });
  }

  /// A leg is charged by the gateway that it leaves, or if there is none, by the one it enters.
  std::shared_ptr<throttle::meter> meter_for(const waiting_call& waiting) {
    const auto place_in = [&](int site) {
      for (const member_address* end : {&waiting.call.from, &waiting.call.to}) {
        const int place = map_.places().find(end->place);
        if (place >= 0 && map_.site_of(end->place) == site) return place;
      }
      return site;
    };
    auto meter = std::make_shared<throttle::meter>();
    if (!map_.has_gateway(waiting.from.site))
      limits_.add_leg(*meter, place_in(waiting.from.site), place_in(here_));
    if (waiting.to.site != here_)
      limits_.add_leg(*meter, place_in(here_), place_in(waiting.to.site));
    return meter;
  }

  void give_up(std::uint64_t ticket, const std::string& cause) {
    const waiting_call waiting = std::move(calls_.extract(ticket).mapped());
    const std::string who =
        waiting.to.member != 0 ? "the rank" : neighbour_at(waiting.to.site)->name();
    waiting.caller->send(refusal_of(verdict::try_again, concat({who, " ", cause})));
    destination* const address =
        waiting.onward ? neighbour_at(waiting.to.site)->address() : nullptr;
    if (address && *address->current() == waiting.dialled) address->note_failure();
  }

  void give_up_rings(int site, std::uint64_t id) {
    for (auto at = calls_.begin(); at != calls_.end();) {
      const auto& [ticket, waiting] = *at++;
      if (waiting.to == party{site, id} && !waiting.onward) give_up(ticket, "did not call back");
    }
  }

  /// A rank that computes may be slow to call back, but one that is heard from has had its chance.
  bool is_overdue(const waiting_call& waiting) {
    if (waiting.onward) return waiting.onward->is_stuck();
    const member* const rung = members_.find(waiting.to.member);
    return (rung ? rung->last_heard : clock::now()) > waiting.since + line::patience;
  }

  void sweep() {
    sweeper_.set_in(milliseconds(250));
    door_.sweep();
    for (auto& [site, other] : neighbours_) other.sweep();
    if (++sweeps_ % 4 != 0) return;
    members_.sweep();
    answers_.check();
    std::erase_if(splices_, [](auto& entry) { return entry.second.is_cut_off(); });
    for (auto at = calls_.begin(); at != calls_.end();) {
      const auto& [ticket, waiting] = *at++;
      if (is_overdue(waiting)) give_up(ticket, "does not answer");
    }
  }

  tcp::reactor& loop_;
  site_map map_;
  int here_;
  journal log_;
  throttle limits_;
  std::vector<std::byte> scratch_ = std::vector<std::byte>(throttle::meter().portion);
  directory members_;
  std::map<int, neighbour> neighbours_;
  std::map<std::uint64_t, waiting_call> calls_;
  std::map<std::uint64_t, splice> splices_;
  std::map<int, site_traffic> traffic_;
  byte_count forwarded_ = std::make_shared<std::uint64_t>();
  callbacks answers_{loop_};
  door door_;
  alarm sweeper_;
  std::uint64_t sweeps_ = 0;
};

}  // namespace coppice::detail::gateways
