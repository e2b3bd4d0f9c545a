// A rank that dials the root of its job. It keeps trying, since ranks start in any order.
#pragma once

#include <coppice/detail/bootstrap/backoff.hpp>
#include <coppice/detail/bootstrap/job_key.hpp>
#include <coppice/detail/bootstrap/join.hpp>
#include <coppice/detail/bootstrap/rendezvous.hpp>

#include <algorithm>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::bootstrap {

class rendezvous_client final : tcp::handshake::owner {
 public:
  /// What a root finds where a rival might be.
  enum class occupant : std::uint8_t { nobody, unknown, other_job };

  rendezvous_client(tcp::reactor& loop, const participant& me, job_key& key, rendezvous& way)
      : loop_(loop), me_(me), key_(key), way_(way) {}

  rendezvous_client(const rendezvous_client&) = delete;
  rendezvous_client& operator=(const rendezvous_client&) = delete;

  // NOLINTNEXTLINE(*-exception-escape): only if memory runs out
  ~rendezvous_client() override { hang_up(); }

  join_result join() {
    const instant deadline = clock::now() + me_.longest_wait();
    for (backoff pause; !root_;) {
      look_up();
      dial_all([&] { return clock::now() < deadline; });
      for (const instant until = pause.next(); !root_ && clock::now() < until;) loop_.wait(until);
      if (!root_ && hopeless_) throw error(*hopeless_);
      if (!root_ && clock::now() >= deadline) throw silence();
    }
    // The root began to wait before now, so its word on who is missing comes before this ends.
    await_reply(clock::now() + me_.longest_wait() + std::chrono::seconds(1));
    if (!reply_ && root_->over())
      throw error(errc::peer_failed, root_name() + " went away during start-up", me_.root_rank);
    obstacle_ = "it fell silent";
    if (!reply_) throw silence();
    roster job = reply_->read(me_, root_name());
    settle_addresses(job, reached_);
    return {std::move(job), listener_, copy_of(root_->connection.raw.native_handle())};
  }

  /// For the root: claims its own rank at a rival's address, for as long as that is `wanted`. If a
  /// root of this job is there, both fail, and this throws.
  occupant challenge(target rival, const std::function<bool()>& wanted) {
    target_ = std::move(rival);
    dial_all(wanted);
    const instant deadline = clock::now() + std::chrono::seconds(2);
    while (!root_ && is_in_touch() && wanted() && clock::now() < deadline) loop_.wait(deadline);
    if (root_) await_reply(deadline);
    if (reply_ && reply_->head.why == purpose::refusal && reply_->head.incompatibility().empty())
      reply_->read(me_, root_name());
    if (met_other_job_) return occupant::other_job;
    return root_ || is_in_touch() ? occupant::unknown : occupant::nobody;
  }

 private:
  using handshake = tcp::handshake;

  struct attempt {
    endpoint where{};
    instant begun{};
    std::shared_ptr<handshake> call{};
  };

  static constexpr int is_connected = 1;  // marks a call, in its lane

  std::string root_name() const {
    return concat({"rank ", me_.root_rank, " (", target_.name, ")"});
  }

  error silence() const {
    return {errc::timed_out,
            concat({root_name(), " did not answer within ", format_duration(me_.longest_wait()),
                    " (COPPICE_TIMEOUT): ", obstacle_,
                    me_.start_after ? "; or the job has run without this rank" : ""}),
            me_.root_rank};
  }

  /// Whether something has accepted a connection, even if it has not said a word.
  bool is_in_touch() const {
    return std::ranges::any_of(attempts_, [](const attempt& one) {
      tcp::error_code result;
      one.call->connection.remote_endpoint(result);
      return !one.call->over() && !result;
    });
  }

  void look_up() {
    target found = way_.find(me_, obstacle_);
    if (!found.addresses.empty() && found.token != target_.token) hang_up();
    if (!found.addresses.empty() || target_.addresses.empty()) target_ = std::move(found);
    std::erase_if(attempts_, [&](const attempt& one) {
      if (one.call->lane != is_connected && clock::now() > one.begun + std::chrono::seconds(10))
        one.call->drop();
      return one.call->over();
    });
    if (!is_in_touch() && way_.has_started()) throw too_late(me_.rank);
  }

  /// An address that stays silent holds up the next one only briefly.
  void dial_all(const std::function<bool()>& wanted) {
    for (const endpoint& where : target_.addresses) {
      if (root_ || std::ranges::count(attempts_, where, &attempt::where) > 0) continue;
      key_.settle(loop_, target_.key);
      const auto call = std::make_shared<handshake>(loop_, static_cast<handshake::owner&>(*this));
      attempts_.push_back({where, clock::now(), call});
      call->dial(where);
      const instant until = clock::now() + std::chrono::milliseconds(250);
      while (!root_ && !call->over() && wanted() && clock::now() < until) loop_.wait(until);
      if (!call->over() && wanted()) obstacle_ = "it is silent";
    }
  }

  void await_reply(instant deadline) {
    while (!reply_ && !root_->over() && clock::now() < deadline) loop_.wait(deadline);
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
    join_request request = join_request::of(me_);
    if (me_.rank != me_.root_rank) {
      if (!listener_)
        listener_ = open_listener(loop_, me_, target_.loopback_only ? mine.address() : address());
      // Beside the root, the route says nothing of how other hosts get here.
      const bool beside = theirs.address().is_loopback() || theirs.address() == mine.address();
      request.who = member_for(me_, *listener_, beside ? address() : mine.address());
    }
    call.say({.why = purpose::join, .job = target_.token, .rank = me_.rank}, request.encoded());
    if (!call.over()) call.listen(longest_refusal);
  }

  void heard(handshake& call) override {
    const greeting& theirs = call.theirs;
    const bool compatible = theirs.incompatibility().empty();
    const bool foreign = theirs.magic != greeting::our_magic;
    if (!root_ && compatible && theirs.why == purpose::crossed) {
      obstacle_ = "another job is meeting there";
      met_other_job_ = true;
      return call.drop();
    }
    if (!root_ && foreign && !way_.is_certain()) {
      obstacle_ = "another program has that port";
      return call.drop();
    }
    const bool welcome = !root_ && compatible && theirs.why == purpose::accepted;
    root_ = call.shared_from_this();
    hang_up(&call);
    for (const attempt& one : attempts_) {
      if (one.call == root_) reached_ = one.where.address();
    }
    if (welcome) return call.listen(longest_roster);
    reply_ = {theirs, std::move(call.body)};
  }

  void failed(handshake& /*call*/, const tcp::error_code& why) override {
    obstacle_ = concat({tcp::is_refusal(why) ? "it " : "", tcp::text_of(why)});
    met_other_job_ |= tcp::is_refusal(why);
    if (why == asio::error::no_descriptors)
      hopeless_.emplace(errc::system, concat({"cannot call ", root_name(), ": ", obstacle_}),
                        me_.rank);
    // Where the address is only a guess, another job may have answered.
    if (tcp::is_refusal(why) && way_.is_certain())
      hopeless_.emplace(errc::invalid_environment, concat({root_name(), " ", why.message()}),
                        me_.rank);
  }

  static constexpr std::size_t longest_refusal = 16384;
  static constexpr std::size_t longest_roster = 1U << 30U;

  tcp::reactor& loop_;
  const participant& me_;
  job_key& key_;
  rendezvous& way_;
  target target_;
  std::vector<attempt> attempts_;
  std::shared_ptr<handshake> root_;  // the call that it has answered
  address reached_;
  std::optional<join_reply> reply_;
  std::shared_ptr<tcp::doorman> listener_;
  std::string obstacle_;
  std::optional<error> hopeless_;
  bool met_other_job_ = false;
};

}  // namespace coppice::detail::bootstrap
