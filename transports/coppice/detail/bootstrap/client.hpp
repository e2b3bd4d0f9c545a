// A rank that dials the root of its job. It keeps trying, since ranks start in any order.
#pragma once

#include <coppice/detail/bootstrap/job_key.hpp>
#include <coppice/detail/bootstrap/join.hpp>
#include <coppice/detail/bootstrap/rendezvous.hpp>
#include <coppice/detail/io/backoff.hpp>
#include <coppice/detail/io/dialler.hpp>

#include <algorithm>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace coppice::detail::bootstrap {

class rendezvous_client final {
 public:
  /// What a root finds where a rival might be.
  enum class occupant : std::uint8_t { nobody, unknown, other_job };

  rendezvous_client(io::context& with, const participant& me, job_key& key, rendezvous& way)
      : context_(with), loop_(*with.loop), me_(me), key_(key), way_(way) {}

  rendezvous_client(const rendezvous_client&) = delete;
  rendezvous_client& operator=(const rendezvous_client&) = delete;

  ~rendezvous_client() = default;

  join_result join() {
    const instant deadline = me_.deadline();
    // The root shakes hands with all in turn, and further calls would only lengthen its queue.
    duration patience = io::milliseconds(250) +
                        std::min<duration>(me_.size * io::milliseconds(20), me_.timeout / 8);
    instant in_touch_since = clock::now();
    for (io::backoff pause; !root_ && !root_gone_;) {
      look_up();
      // An earlier job may have accepted the call, and never run again. The first call is kept,
      // since the root may only be slow.
      if (!is_in_touch()) in_touch_since = clock::now();
      if (clock::now() - in_touch_since > patience) {
        patience *= 4;
        ++round_;
      }
      dial_all([&] { return clock::now() < deadline; });
      for (const instant until = clock::now() + pause.next(); !root_ && clock::now() < until;)
        loop_.wait(until);
      if (!root_ && hopeless_) throw error(*hopeless_);
      if (!root_ && clock::now() >= deadline) throw silence();
    }
    // The root began to wait before now, so its word on who is missing comes before this ends.
    await_reply(me_.deadline(std::chrono::seconds(1)));
    if (!reply_ && root_gone_)
      throw error(errc::peer_failed, root_name() + " went away during start-up", me_.root_rank);
    if (root_) obstacle_ = "it fell silent";
    if (!reply_) throw silence();
    roster job = reply_->read(me_, root_name());
    settle_addresses(job, reached_);
    return {std::move(job), std::move(listener_), copy_of(root_->descriptor())};
  }

  /// For the root: claims its own rank at a rival's address, for as long as that is `wanted`. If a
  /// root of this job is there, both fail, and this throws.
  occupant challenge(target rival, const std::function<bool()>& wanted) {
    target_ = std::move(rival);
    persists_ = false;
    dial_all(wanted);
    const instant deadline = clock::now() + std::chrono::seconds(2);
    while (!root_ && is_in_touch() && wanted() && clock::now() < deadline) loop_.wait(deadline);
    if (root_) await_reply(deadline);
    if (reply_ && reply_->said.why == purpose::refusal && reply_->said.incompatibility().empty())
      reply_->read(me_, root_name());
    if (met_other_job_) return occupant::other_job;
    return root_ || is_in_touch() ? occupant::unknown : occupant::nobody;
  }

 private:
  using call = std::pair<endpoint, int>;  // where, and in which round

  std::string root_name() const {
    if (me_.joins()) return concat({"the job (", target_.name, ")"});
    return concat({"rank ", me_.root_rank, " (", target_.name, ")"});
  }

  error silence() const {
    if (me_.joins()) return not_let_in(me_, root_name(), obstacle_);
    return {errc::timed_out,
            concat({root_name(), " did not answer within ", format_duration(me_.longest_wait()),
                    " (COPPICE_TIMEOUT): ", obstacle_,
                    me_.start_after ? "; or the job has run without this rank" : ""}),
            me_.root_rank};
  }

  /// Whether something has accepted a connection, even if it has not said a word.
  bool is_in_touch() const {
    return std::ranges::any_of(diallers_,
                               [](const auto& one) { return one.second.is_connected(); });
  }

  void look_up() {
    target found = way_.find(me_, obstacle_);
    if (!found.addresses.empty() && found.token != target_.token) {
      diallers_.clear();
      listener_.reset();  // it has the key of the earlier root
    }
    if (!found.addresses.empty() || target_.addresses.empty()) target_ = std::move(found);
    if (!is_in_touch() && way_.has_started()) throw too_late(me_.rank);
  }

  /// An address that stays silent holds up the next one only briefly.
  void dial_all(const std::function<bool()>& wanted) {
    for (const endpoint& where : target_.addresses) {
      if (root_ || diallers_.contains({where, round_})) continue;
      key_.settle(context_, target_.key);
      dial({where, round_});
      const int before = failures_;
      const auto pending = [&] { return !root_ && failures_ == before && wanted(); };
      const instant until = clock::now() + std::chrono::milliseconds(250);
      while (pending() && clock::now() < until) loop_.wait(until);
      if (pending() && !met_other_job_) obstacle_ = "it is silent";
    }
  }

  void dial(const call& which) {
    io::dialler& dialler = diallers_.try_emplace(which, loop_).first->second;
    dialler.connect = [this, where = which.first] {
      return std::make_unique<io::connection>(context_, where);
    };
    dialler.on_open = [this](io::connection& fresh) { ask_to_join(fresh); };
    dialler.on_answer = [this, which](std::unique_ptr<io::connection> fresh, io::message& heard) {
      hear(which, std::move(fresh), heard);
    };
    dialler.on_failure = [this, which](const io::error_code& why) {
      note_failure(why);
      try_again(which);
    };
    dialler.start();
  }

  void try_again(const call& which) {
    ++failures_;
    persists_ ? diallers_.at(which).retry() : void(diallers_.erase(which));
  }

  void await_reply(instant deadline) {
    while (!reply_ && !root_gone_ && clock::now() < deadline) loop_.wait(deadline);
  }

  void ask_to_join(io::connection& fresh) {
    const endpoint mine = fresh.local_endpoint();
    const endpoint theirs = fresh.remote_endpoint();
    join_request request = join_request::of(me_);
    if (me_.rank != me_.root_rank) {
      if (!listener_)
        listener_ =
            open_listener(context_, me_, target_.loopback_only ? mine.address() : address());
      // Beside the root, the route says nothing of how other hosts get here.
      const bool beside = theirs.address().is_loopback() || theirs.address() == mine.address();
      request.who = member_for(me_, *listener_, beside ? address() : mine.address());
    }
    const std::uint64_t token = me_.joins() ? token_for_joiners(target_.token) : target_.token;
    fresh.send({purpose::join, false, token, me_.rank, request.encoded()});
  }

  void hear(const call& which, std::unique_ptr<io::connection> fresh, io::message& heard) {
    const bool compatible = heard.incompatibility().empty();
    if (compatible && heard.why == purpose::declined) {
      if (me_.joins_if_late && !me_.joins() && heard.job == token_for_joiners(target_.token))
        hopeless_ = too_late(me_.rank);
      obstacle_ =
          me_.joins() ? "it was starting, or another job is there" : "another job is meeting there";
      met_other_job_ = true;
      return try_again(which);
    }
    if (!heard.has_magic && !way_.is_certain()) {
      obstacle_ = "another program has that port";
      return try_again(which);
    }
    root_ = std::move(fresh);
    root_->keep_alive(1, 1);  // only probes show a reset that the root alone has seen
    root_->on_end = [this, which](const io::error_code& why) { lose_root(which, why); };
    reached_ = which.first.address();
    diallers_.clear();
    root_->longest_body = longest_roster;
    root_->on_message = [this](io::message& answer) { reply_ = {std::move(answer)}; };
    if (!compatible || heard.why != purpose::accepted) reply_ = {std::move(heard)};
  }

  /// A reset may be the network's doing. A root that has died refuses the next call.
  void lose_root(const call& which, const io::error_code& why) {
    root_gone_ = reply_ || !persists_ || why == asio::error::eof;
    if (root_gone_) return;
    rejoins_ = true;
    dial(which);
    root_.reset();
  }

  void note_failure(const io::error_code& why) {
    root_gone_ |= rejoins_ && why == asio::error::connection_refused;
    // A wrong key explains more than the closed port that follows it.
    if (io::is_refusal(why) || !met_other_job_)
      obstacle_ = concat({io::is_refusal(why) ? "it " : "", io::text_of(why)});
    met_other_job_ |= io::is_refusal(why);
    if (why == asio::error::no_descriptors)
      hopeless_.emplace(errc::system, concat({"cannot call ", root_name(), ": ", obstacle_}),
                        me_.rank);
    // Where the address is only a guess, another job may have answered.
    if (io::is_refusal(why) && way_.is_certain())
      hopeless_.emplace(errc::invalid_environment, concat({root_name(), " ", why.message()}),
                        me_.rank);
  }

  static constexpr std::size_t longest_roster = 1U << 30U;

  io::context& context_;
  io::event_loop& loop_;
  const participant& me_;
  job_key& key_;
  rendezvous& way_;
  target target_;
  std::map<call, io::dialler> diallers_;
  int round_ = 0;
  bool persists_ = true;  // or else each address is dialled once
  int failures_ = 0;
  std::unique_ptr<io::connection> root_;  // on which it has answered
  bool root_gone_ = false;
  bool rejoins_ = false;
  address reached_;
  std::optional<join_reply> reply_;
  std::unique_ptr<io::listener> listener_;
  std::string obstacle_;
  std::optional<error> hopeless_;
  bool met_other_job_ = false;
};

}  // namespace coppice::detail::bootstrap
