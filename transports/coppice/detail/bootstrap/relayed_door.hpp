// The door of a job that meets through gateways, and the way to it. The rendezvous's messages
// travel as posts, which may be lost, and which may have lain since long before the door looks. So
// a joiner only knocks, the door calls it with the number of this look, and a request counts if it
// bears that number.
#pragma once

#include <coppice/detail/bootstrap/door.hpp>
#include <coppice/detail/bootstrap/rank_setup.hpp>
#include <coppice/detail/bootstrap/relayed.hpp>
#include <coppice/detail/gateway/rendezvous_store.hpp>

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail::bootstrap {

class relayed_door final : public door {
 public:
  /// It attaches as a rank 0, since posts find those at any site.
  relayed_door(rank_setup& setup, const network_description& described)
      : door(setup.key, setup.here.me.timeout),
        link_(setup.attach(context_, described, 0,
                           std::min<duration>(setup.here.me.timeout / 4, gateways::patience))) {
    link_->on_post = [this](const gateways::message& post) { hear(post); };
  }

  void look() override {
    constexpr std::size_t most_remembered = 65536;
    if (trusted_from_.size() > most_remembered) trusted_from_.clear();
    ++look_;
    called_.clear();
    awaited_.clear();
    guests_.clear();
    attend([&] { return !awaited_.empty(); });
    // Attaching again takes several round trips, which looks that are far apart would never finish.
    if (clock::now() < next_repair_) return;
    attend([&] { return !awaited_.empty() || !gateways::trouble_of(*link_).empty(); });
    next_repair_ = clock::now() + gateways::patience;
  }

  std::vector<join_request> waiting() const override {
    std::vector<join_request> all;
    all.reserve(guests_.size());
    for (const guest& one : guests_) all.push_back(one.request);
    return all;
  }

  void answer(std::span<const std::uint64_t> nonces, const join_reply& reply) override {
    std::vector<gateways::member_address> recipients;
    std::erase_if(guests_, [&](const guest& one) {
      if (std::ranges::count(nonces, one.request.nonce) == 0) return false;
      recipients.push_back(one.from);
      return true;
    });
    for (const gateways::member_address& one : recipients) trusted_from_[one.id] = look_ + 1;
    link_->post(gateways::subject::join, recipients, reply.said.encoded());
    link_->ask_for_confirmation();
    attend([&] { return !link_->is_confirmed(); });
  }

  address near() const override { return link_->local_address(); }
  bool has_met_stranger() override { return std::exchange(has_met_stranger_, false); }

 private:
  struct guest {
    gateways::member_address from;
    join_request request;
  };

  void hear(const gateways::message& post) {
    if (post.number != static_cast<std::uint64_t>(gateways::subject::join)) return;
    has_met_stranger_ |= link_->map().site_of(post.from.place) == gateways::site_map::none;
    const std::uint64_t id = post.from.id;
    const io::message heard = io::message::from(post.body);
    io::decoder in(heard.body);
    const std::string key_identity = in.text();
    std::optional<join_request> request = join_request::from(in.text());
    if (request && heard.job == look_ && heard.incompatibility().empty()) {
      awaited_.erase(id);
      if (key_identity == context_.keys->identity())
        return guests_.push_back({post.from, std::move(*request)});
      // Gateways take any key of a team, and the members would wait for a handshake that must fail.
      const error why(errc::invalid_environment, "the job has another key (COPPICE_KEY)");
      return link_->post(gateways::subject::join, {&post.from, 1},
                         join_reply::of(why).said.encoded());
    }
    if (!called_.insert(id).second) return;
    link_->post(gateways::subject::join, {&post.from, 1},
                io::message{.why = purpose::accepted, .job = look_}.encoded());
    if (std::uint64_t& least = trusted_from_[id]; heard.job >= least) {
      least = look_;
      awaited_.insert(id);
    }
  }

  std::unique_ptr<gateways::client> link_;
  std::uint64_t look_ = 1;
  std::set<std::uint64_t> called_;   // in this look
  std::set<std::uint64_t> awaited_;  // of those
  std::vector<guest> guests_;
  /// By joiner: the call that it must have heard to be waited for again. Others may be dead.
  std::map<std::uint64_t, std::uint64_t> trusted_from_;
  instant next_repair_{};
  bool has_met_stranger_ = false;
};

inline join_result knock_at_door(const io::context& with, const participant& me,
                                 gateways::client& link) {
  const std::string job_name = "the job " + in_quotes(link.who().job);
  const address near = link.local_address();
  auto listener = open_listener_near(with, me, near);
  join_request request = join_request::of(me);
  request.who = member_for(me, *listener, near);
  const std::string asking =
      io::encoder().text(with.keys->identity()).text(request.encoded()).bytes;
  io::message knock;
  std::optional<join_reply> reply;
  link.on_post = [&](const gateways::message& post) {
    if (reply || post.number != static_cast<std::uint64_t>(gateways::subject::join)) return;
    io::message heard = io::message::from(post.body);
    if (heard.why != purpose::accepted || !heard.incompatibility().empty()) {
      reply = {std::move(heard)};
      return;
    }
    knock.job = heard.job;
    link.post(gateways::subject::join, {&post.from, 1},
              io::message{.job = heard.job, .body = asking}.encoded());
  };
  for (io::backoff pause; !reply && clock::now() < me.deadline();) {
    gateways::post_to_first_rank(link, gateways::subject::join, knock.encoded());
    for (const instant until = clock::now() + 2 * pause.next(); !reply && clock::now() < until;)
      with.loop->wait(until);
  }
  link.on_post = nullptr;
  if (!reply) throw not_let_in(me, job_name, gateways::trouble_of(link));
  roster job = reply->read(me, job_name);
  settle_addresses(job, near);
  return {std::move(job), std::move(listener)};
}

}  // namespace coppice::detail::bootstrap
