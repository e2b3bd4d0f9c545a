// A rank that calls the host of a meeting. It keeps trying, since ranks start in any order.
#pragma once

#include <coppice/detail/bootstrap/attendance.hpp>
#include <coppice/detail/bootstrap/backoff.hpp>
#include <coppice/detail/bootstrap/point.hpp>

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::meeting {

class direct_guest final : tcp::handshake::owner {
 public:
  direct_guest(tcp::reactor& loop, const attendee& me, point& way)
      : loop_(loop), me_(me), way_(way) {}

  direct_guest(const direct_guest&) = delete;
  direct_guest& operator=(const direct_guest&) = delete;

  ~direct_guest() override { hang_up(); }  // NOLINT(*-exception-escape): only if memory runs out

  admission join() {
    const instant deadline = clock::now() + me_.longest_wait();
    for (backoff pause; !host_;) {
      call_round(deadline);
      for (const instant until = pause.next(); !host_ && clock::now() < until;) loop_.wait(until);
      if (!host_ && hopeless_) throw error(*hopeless_);
      if (!host_ && clock::now() >= deadline) throw silence();
    }
    // The host began to wait before now, so its word on who is missing comes before this ends.
    const instant end = clock::now() + me_.longest_wait() + std::chrono::seconds(1);
    while (!answer_ && !host_->over() && clock::now() < end) loop_.wait(end);
    if (!answer_ && host_->over())
      throw error(errc::peer_failed, host_name() + " went away during start-up", me_.host_rank);
    obstacle_ = "it fell silent";
    if (!answer_) throw silence();
    roster job = answer_->read(me_, host_name());
    settle_addresses(job, reached_);
    return {std::move(job), door_};
  }

 private:
  using handshake = tcp::handshake;

  struct attempt {
    endpoint where{};
    instant begun{};
    std::shared_ptr<handshake> call{};
  };

  static constexpr int is_connected = 1;  // marks a call, in its lane

  std::string host_name() const { return concat({"rank ", me_.host_rank, " (", venue_.name, ")"}); }

  error silence() const {
    return {errc::timed_out,
            concat({host_name(), " did not answer within ", format_duration(me_.longest_wait()),
                    " (COPPICE_TIMEOUT): ", obstacle_,
                    me_.start_after ? "; or the job has run without this rank" : ""}),
            me_.host_rank};
  }

  /// An address that stays silent holds up the next one only briefly.
  void call_round(instant deadline) {
    venue found = way_.find(me_, obstacle_);
    if (!found.addresses.empty() && found.token != venue_.token) hang_up();
    if (!found.addresses.empty() || venue_.addresses.empty()) venue_ = std::move(found);
    bool in_touch = false;
    std::erase_if(attempts_, [&](const attempt& one) {
      const bool connected = one.call->lane == is_connected;
      if (!connected && clock::now() > one.begun + std::chrono::seconds(10)) one.call->drop();
      in_touch |= connected && !one.call->over();
      return one.call->over();
    });
    if (!in_touch && way_.has_started()) throw too_late(me_.rank);
    for (const endpoint& where : venue_.addresses) {
      const auto goes_there = [&](const attempt& one) { return one.where == where; };
      if (host_ || std::any_of(attempts_.begin(), attempts_.end(), goes_there)) continue;
      const auto call = std::make_shared<handshake>(loop_, static_cast<handshake::owner&>(*this));
      attempts_.push_back({where, clock::now(), call});
      call->dial(where);
      const instant until = std::min(deadline, clock::now() + std::chrono::milliseconds(250));
      while (!host_ && !call->over() && clock::now() < until) loop_.wait(until);
      if (!call->over()) obstacle_ = "it is silent";
    }
  }

  void hang_up(const handshake* except = nullptr) {
    for (const attempt& one : attempts_) {
      if (one.call.get() != except) one.call->drop();
    }
  }

  void connected(handshake& call) override {
    tcp::error_code result;
    const endpoint mine = call.connection.local_endpoint(result);
    const endpoint theirs = result ? mine : call.connection.remote_endpoint(result);
    // Dialling a free local port can connect a socket to itself.
    if (result || mine == theirs) return call.drop();
    call.lane = is_connected;
    if (!door_) door_ = open_door(loop_, me_, venue_.loopback_only ? mine.address() : address());
    // Beside the meeting's host, the route says nothing of how other hosts get here.
    const bool beside = theirs.address().is_loopback() || theirs.address() == mine.address();
    const request_to_join request{static_cast<std::uint64_t>(me_.size), process_,
                                  member_for(me_, *door_, beside ? address() : mine.address())};
    call.say({.why = purpose::join, .job = venue_.token, .rank = me_.rank}, request.encoded());
    if (!call.over()) call.listen(longest_refusal);
  }

  void heard(handshake& call) override {
    const greeting& theirs = call.theirs;
    const bool compatible = theirs.incompatibility().empty();
    const bool foreign = theirs.magic != greeting::our_magic;
    if (!host_ && compatible && theirs.why == purpose::crossed) {
      obstacle_ = "another job is meeting there";
      return call.drop();
    }
    if (!host_ && foreign && !way_.is_certain()) {
      obstacle_ = "another program has that port";
      return call.drop();
    }
    const bool welcome = !host_ && compatible && theirs.why == purpose::accepted;
    host_ = call.shared_from_this();
    hang_up(&call);
    for (const attempt& one : attempts_) {
      if (one.call == host_) reached_ = one.where.address();
    }
    if (welcome) return call.listen(longest_roster);
    answer_ = {theirs, std::move(call.body)};
  }

  void failed(handshake& /*call*/, const tcp::error_code& why) override {
    obstacle_ = concat({tcp::is_refusal(why) ? "it " : "", tcp::text_of(why)});
    if (why == asio::error::no_descriptors)
      hopeless_.emplace(errc::system, concat({"cannot call ", host_name(), ": ", obstacle_}),
                        me_.rank);
    // Where the address is only a guess, another job may have answered.
    if (tcp::is_refusal(why) && way_.is_certain())
      hopeless_.emplace(errc::invalid_environment, concat({host_name(), " ", why.message()}),
                        me_.rank);
  }

  static constexpr std::size_t longest_refusal = 16384;
  static constexpr std::size_t longest_roster = 1U << 30U;

  tcp::reactor& loop_;
  const attendee& me_;
  point& way_;
  std::uint64_t process_ = random_number();
  venue venue_;
  std::vector<attempt> attempts_;
  std::shared_ptr<handshake> host_;  // the call that it has answered
  address reached_;
  std::optional<verdict> answer_;
  std::shared_ptr<tcp::doorman> door_;
  std::string obstacle_;
  std::optional<error> hopeless_;
};

}  // namespace coppice::detail::meeting
