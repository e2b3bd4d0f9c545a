// The rank that holds a meeting over TCP: every other tells it where it listens, and hears where
// all others do.
#pragma once

#include <coppice/detail/bootstrap/attendance.hpp>
#include <coppice/detail/bootstrap/point.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::meeting {

using tcp::handshake;

/// The request in a call to a meeting. Any other call is answered or dropped.
inline std::optional<request_to_join> request_in(handshake& call, std::uint64_t token) {
  const greeting& theirs = call.theirs;
  const bool compatible = theirs.incompatibility().empty();
  const bool joins = compatible && theirs.why == purpose::join;
  if (joins && theirs.job == token) {
    if (auto request = request_to_join::from(call.body)) return request;
  } else if (joins || (!compatible && theirs.magic == greeting::our_magic)) {
    // Our own greeting lets a rank of another job or version say what is wrong.
    call.say({.why = purpose::crossed});
    return std::nullopt;
  }
  call.drop();
  return std::nullopt;
}

/// The meeting's port, which a job that has started short of ranks keeps, to tell them so.
class porter {
 public:
  porter(owned_descriptor listener, std::uint64_t token, std::shared_ptr<point> way)
      : listener_(std::move(listener)), token_(token), way_(std::move(way)) {}

  /// Answers for as long as the reactor lives.
  void serve(tcp::reactor& loop) const {
    const auto on_duty = std::make_shared<shift>(loop, *this);
    on_duty->anchor.async_wait(loop.on<&shift::end>(on_duty));
    on_duty->door->start(*on_duty);
  }

 private:
  struct shift final : handshake::owner {
    shift(tcp::reactor& loop, const porter& of)
        : token(of.token_),
          way(of.way_),
          door(std::make_shared<tcp::doorman>(loop, acceptor_like(loop, of.listener_), 0)),
          anchor(loop.get_executor(), instant::max()) {}

    void heard(handshake& call) override {
      if (const std::optional<request_to_join> request = request_in(call, token)) {
        const verdict answer = verdict::of(too_late(request->who.launch_rank));
        call.say(answer.head, answer.body);
      }
    }

    void said(handshake& call) override { call.drop(); }
    void failed(handshake& /*call*/, const tcp::error_code& /*why*/) override {}
    void end(const tcp::error_code& /*result*/) {}

    std::uint64_t token;
    std::shared_ptr<point> way;  // a shared file stays with it
    std::shared_ptr<tcp::doorman> door;
    tcp::timer anchor;  // whose handler, never due, owns this
  };

  owned_descriptor listener_;
  std::uint64_t token_;
  std::shared_ptr<point> way_;
};

class direct_host final : public host, handshake::owner {
 public:
  direct_host(tcp::reactor& loop, const attendee& me, std::shared_ptr<point> way)
      : loop_(loop), me_(me), way_(std::move(way)), present_(me) {
    tcp::acceptor listener = way_->open(loop, me, venue_);
    if (venue_.loopback_only) near_ = listener.local_endpoint().address();
    if (me.start_after) kept_ = duplicate(listener.native_handle());
    door_ = std::make_shared<tcp::doorman>(loop, std::move(listener), me.size);
    door_->start(*this);
  }

  direct_host(const direct_host&) = delete;
  direct_host& operator=(const direct_host&) = delete;

  ~direct_host() override {  // NOLINT(*-exception-escape): only if memory runs out
    door_->stop();
    for (const auto& guest : guests_) guest->drop();
  }

  std::vector<member> gather() override {
    const instant deadline = present_.deadline();
    while (waits(deadline)) {
      const instant until = std::min(deadline, clock::now() + std::chrono::milliseconds(500));
      while (waits(until)) loop_.wait(until);
      if (waits(deadline) && way_->is_taken_over()) {
        throw error(errc::invalid_environment,
                    concat({"rank ", me_.rank, " arrived twice: two processes have that RANK, or ",
                            "two jobs meet ", venue_.name}),
                    me_.rank);
      }
    }
    if (failure_) throw error(*failure_);
    own_door_ = open_door(loop_, me_, near_);
    return present_.close(member_for(me_, *own_door_, {}));
  }

  admission admit(roster job) override {
    door_->stop();
    if (present_.complete()) {
      // Before any guest can be on its way to another meeting there.
      kept_ = owned_descriptor();
      way_.reset();
    } else {
      way_->mark_started();
    }
    answer_all(verdict::of(job, me_.size), clock::now() + me_.timeout, false);
    settle_addresses(job, asio::ip::address_v4::loopback());
    return {std::move(job), own_door_};
  }

  void refuse(const error& why) override {
    answer_all(verdict::of(why),
               clock::now() + std::min<duration>(me_.timeout, std::chrono::seconds(2)),
               why.code() != errc::timed_out);
  }

  /// After `admit`, if ranks are missing.
  std::optional<porter> leave_porter() {
    if (!kept_) return std::nullopt;
    return porter(std::move(kept_), venue_.token, way_);
  }

 private:
  /// How far a guest's call has come, kept in its lane.
  enum stage : std::uint8_t { stranger, being_welcomed, waiting, being_answered };

  bool waits(instant until) const {
    return !present_.complete() && !failure_ && clock::now() < until;
  }

  void answer_all(verdict answer, instant deadline, bool await_latecomers) {
    answer_ = std::move(answer);
    for (const auto& guest : guests_) {
      if (!guest->over() && guest->lane == waiting) give_answer(*guest, *answer_);
    }
    while ((unanswered_ > 0 || (await_latecomers && std::ssize(guests_) + 1 < me_.size)) &&
           clock::now() < deadline) {
      loop_.wait(deadline);
    }
  }

  static void give_answer(handshake& guest, const verdict& answer) {
    guest.lane = being_answered;
    guest.say(answer.head, answer.body);
  }

  void heard(handshake& call) override {
    if (call.lane != stranger) return failed(call, asio::error::connection_aborted);
    const std::optional<request_to_join> request = request_in(call, venue_.token);
    if (!request) return;
    if (present_.has(*request)) return call.drop();  // it has come by another address too
    guests_.push_back(call.shared_from_this());
    door_->let_in(call);
    const std::optional<error> objection = present_.add(*request);
    if (!objection) call.peer = request->who.launch_rank;
    if (!failure_) failure_ = objection;
    ++unanswered_;
    call.lane = being_welcomed;
    call.say({.why = purpose::accepted, .job = venue_.token});
  }

  void said(handshake& call) override {
    if (call.lane != being_welcomed) return finish(call);
    if (answer_) return give_answer(call, *answer_);
    call.lane = waiting;
    call.listen(0);  // to notice if it dies
  }

  void finish(handshake& call) {
    if (call.lane != stranger) --unanswered_;
    call.drop();
  }

  void failed(handshake& call, const tcp::error_code& why) override {
    finish(call);
    if (failure_ || answer_) return;
    if (call.peer == tcp::doorman::broken) {
      failure_.emplace(
          errc::system,
          concat({"rank ", me_.rank, " cannot accept connections: ", tcp::text_of(why)}), me_.rank);
    } else if (call.peer >= 0 && me_.start_after) {
      present_.remove(call.peer);
    } else if (call.peer >= 0) {
      failure_.emplace(errc::peer_failed,
                       name_of(present_[call.peer]) + " went away during start-up", call.peer);
    }
  }

  tcp::reactor& loop_;
  const attendee& me_;
  std::shared_ptr<point> way_;
  venue venue_;
  address near_;
  owned_descriptor kept_;
  std::shared_ptr<tcp::doorman> door_;
  std::shared_ptr<tcp::doorman> own_door_;
  attendance present_;
  std::vector<std::shared_ptr<handshake>> guests_;
  int unanswered_ = 0;
  std::optional<verdict> answer_;
  std::optional<error> failure_;
};

}  // namespace coppice::detail::meeting
