// A rendezvous of ranks that cannot call each other: all of it passes through a store. The store is
// trusted, and is empty when the job begins. It shows the root any second request for a rank under
// the key "rival", and takes the root's own "claim" to any other root of the job.
#pragma once

#include <coppice/detail/bootstrap/join.hpp>
#include <coppice/detail/bootstrap/late_joins.hpp>
#include <coppice/detail/gateway/rendezvous_store.hpp>
#include <coppice/detail/io/backoff.hpp>
#include <coppice/store.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::bootstrap {

/// A value in the store is the message that a connection would carry.
inline std::string packed(const join_request& request) {
  return io::message{.rank = request.who.launch_rank, .body = request.encoded()}.encoded();
}

inline std::unique_ptr<io::listener> open_listener_near(const io::context& with,
                                                        const participant& me,
                                                        const address& near) {
  return open_listener(with, me, near.is_loopback() ? near : address());
}

/// `near` is the address at which the ranks of this one's site can call it.
class relayed_server final : public root_role {
 public:
  relayed_server(const io::context& with, const participant& me, store& table, const address& near)
      : loop_(*with.loop),
        me_(me),
        table_(table),
        near_(near),
        listener_(open_listener_near(with, me, near)),
        present_(me) {}

  std::vector<member> gather() override {
    const instant deadline = clock::now() + me_.gather_time();
    table_.set("claim", packed(join_request::of(me_)));
    // Asking for the first that is missing is enough until the end, and spares the store.
    int next = 0;
    for (io::backoff pause; next < me_.size;) {
      if (look_for(next)) {
        ++next;
      } else if (!pause.sleep(deadline, &loop_)) {
        break;
      }
    }
    for (; next < me_.size; ++next) look_for(next);
    return present_.close(me_, member_for(me_, *listener_, near_));
  }

  join_result admit(roster job) override {
    table_.set("answer", join_reply::of(job).said.encoded());
    settle_addresses(job, near_);
    return {std::move(job), std::move(listener_)};
  }

  void refuse(const error& why) override {
    table_.set("answer", join_reply::of(why).said.encoded());
  }

  rank_table take_ranks() && { return std::move(present_); }

 private:
  bool look_for(int rank) {
    take_request("rival");
    return present_.has(rank) || take_request(concat({"join/", rank}));
  }

  bool take_request(const std::string& key) {
    const std::optional<std::string> value = table_.get(key);
    if (!value) return false;
    const io::message message = io::message::from(*value);
    const int rank = message.rank;
    const std::optional<join_request> request = join_request::from(message.body);
    if (const std::string why = message.incompatibility(); !why.empty() || !request) {
      throw error(errc::protocol,
                  concat({"rank ", rank, " ", why.empty() ? "sent a malformed request" : why}),
                  rank);
    }
    if (key == "rival" && !present_.has(rank)) take_request(concat({"join/", rank}));
    if (const std::optional<error> objection = present_.add(*request)) throw error(*objection);
    return true;
  }

  io::event_loop& loop_;
  const participant& me_;
  store& table_;
  address near_;
  std::unique_ptr<io::listener> listener_;
  rank_table present_;
};

/// Ends a job of which a rank is claimed again just after its start, as `late_join_server` does.
class relayed_claims final : public loop_service {
 public:
  explicit relayed_claims(std::shared_ptr<gateways::rendezvous_store> table)
      : table_(std::move(table)) {}

  relayed_claims(const relayed_claims&) = delete;
  relayed_claims& operator=(const relayed_claims&) = delete;
  ~relayed_claims() override { table_->on_conflict = nullptr; }

  /// For the store's `judge_claim`, in a job that has started just now.
  static auto judge(rank_table started) {
    return [ranks = std::move(started), window_end = clock::now() + late_claim_window](
               std::string_view value, duration age) -> std::string {
      const std::optional<join_request> claim = join_request::from(io::message::from(value).body);
      if (!claim || clock::now() - age > window_end || !ranks.is_rival(*claim)) return {};
      return ranks.claimed_twice(*claim).what();
    };
  }

  void start(transport_events& events) override {
    table_->on_conflict = [&events](std::string_view cause) { end_job(events, cause); };
  }

 private:
  std::shared_ptr<gateways::rendezvous_store> table_;
};

inline join_result join_relayed(const io::context& with, const participant& me, store& table,
                                const address& near) {
  const std::string host = concat({"rank ", me.root_rank});
  const std::string key = concat({"join/", me.rank});
  auto listener = open_listener_near(with, me, near);
  join_request request = join_request::of(me);
  request.who = member_for(me, *listener, near);
  table.set(key, packed(request));
  // If the host began to wait before now, its word on who is missing comes before this ends.
  const instant deadline = me.deadline(std::chrono::seconds(1));
  for (io::backoff pause; pause.sleep(deadline, with.loop);) {
    if (const std::optional<std::string> answer = table.get("answer")) {
      roster job = join_reply{io::message::from(*answer)}.read(me, host);
      settle_addresses(job, near);
      return {std::move(job), std::move(listener)};
    }
  }
  throw error(errc::timed_out,
              concat({host, " did not answer within ", format_duration(me.longest_wait()),
                      " (COPPICE_TIMEOUT)"}),
              me.root_rank);
}

}  // namespace coppice::detail::bootstrap
