// Where processes wait to join a running job: the rendezvous again, held by rank 0 of the
// communicator that grows. It has a loop of its own, which runs only inside `grow`, so it outlasts
// each job and costs the others' calls nothing.
#pragma once

#include <coppice/detail/bootstrap/job_key.hpp>
#include <coppice/detail/bootstrap/join.hpp>
#include <coppice/detail/bootstrap/rendezvous.hpp>

#include <algorithm>
#include <chrono>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail::bootstrap {

class door {
 public:
  door(const door&) = delete;
  door& operator=(const door&) = delete;
  virtual ~door() = default;

  /// Takes in what has come since the last time.
  virtual void look() = 0;

  /// Each of them once, in order of arrival.
  virtual std::vector<join_request> waiting() const = 0;

  /// They then wait no longer.
  virtual void answer(std::span<const std::uint64_t> nonces, const join_reply& reply) = 0;

  /// How joiners near this rank can call it; unspecified if that depends on the joiner.
  virtual address near() const = 0;

  /// Whether a joiner has come, since the last time, from a site that the door has no way to.
  virtual bool has_met_stranger() { return false; }

 protected:
  door(const job_key& key, duration timeout)
      : context_(loop_, key.security()),
        patience_(std::min<duration>(timeout / 4, std::chrono::seconds(1))) {}

  /// Does what is due, and stays while `is_busy`, but briefly, since all members are waiting.
  template <class Busy>
  void attend(Busy is_busy) {
    for (const instant until = clock::now() + patience_; clock::now() < until;) {
      if (loop_.poll()) continue;
      if (!is_busy()) return;
      loop_.wait(until);
    }
  }

  io::event_loop loop_;
  io::context context_;

 private:
  duration patience_;
};

/// At the job's address, or at one that is published in its file or store.
class direct_door final : public door {
 public:
  direct_door(participant me, job_key key, std::shared_ptr<rendezvous> way)
      : door(key, me.timeout), way_(std::move(way)) {
    key.settle_alone(context_);
    me.reopens = true;
    me.key = key.passed();
    target opened;
    owned_descriptor socket = way_->open(me, opened);
    token_ = token_for_joiners(opened.token);
    if (opened.loopback_only) near_ = io::endpoint_of(socket.get()).address();
    listener_ = std::make_unique<io::listener>(context_, std::move(socket),
                                               io::listener::room_for(most_at_once));
    listener_->start([this](auto fresh, io::message& heard) { greet(std::move(fresh), heard); });
  }

  /// A caller that stalls in its handshake is waited for only once.
  void look() override {
    attend([&] {
      stalled_ = std::min(stalled_, listener_->waiting());
      return listener_->waiting() > stalled_;
    });
    stalled_ = listener_->waiting();
  }

  std::vector<join_request> waiting() const override {
    std::vector<join_request> all;
    for (const caller& one : callers_) {
      if (!one.is_answered && std::ranges::count(all, one.request.nonce, &join_request::nonce) == 0)
        all.push_back(one.request);
    }
    return all;
  }

  /// A joiner may have come by several addresses, and only it knows which connection it keeps.
  void answer(std::span<const std::uint64_t> nonces, const join_reply& reply) override {
    const auto bytes = std::make_shared<const std::string>(reply.said.encoded());
    for (caller& one : callers_) {
      if (one.is_answered || std::ranges::count(nonces, one.request.nonce) == 0) continue;
      one.is_answered = true;
      one.link->send(bytes);
    }
    attend([&] {
      callers_.remove_if(
          [](const caller& one) { return one.is_answered && one.link->queued() == 0; });
      return std::ranges::any_of(callers_, &caller::is_answered);
    });
  }

  address near() const override { return near_; }

 private:
  static constexpr std::size_t most_at_once = 1024;

  struct caller {
    std::unique_ptr<io::connection> link;
    join_request request;
    bool is_answered = false;
  };

  void greet(std::unique_ptr<io::connection> fresh, const io::message& heard) {
    std::optional<join_request> request = request_in(*fresh, heard, token_);
    if (!request) return;
    const auto at = callers_.insert(callers_.end(), caller{std::move(fresh), std::move(*request)});
    at->link->on_end = [this, at](const io::error_code& /*why*/) { callers_.erase(at); };
    at->link->send({.why = purpose::accepted, .job = token_});
  }

  std::shared_ptr<rendezvous> way_;
  std::uint64_t token_ = 0;
  address near_;
  std::unique_ptr<io::listener> listener_;
  std::size_t stalled_ = 0;
  std::list<caller> callers_;
};

}  // namespace coppice::detail::bootstrap
