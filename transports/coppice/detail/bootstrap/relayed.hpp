// A rendezvous of ranks that cannot call each other: all of it passes through a store. The store is
// trusted, and is empty when the job begins. It shows the root any second request for a rank under
// the key "rival", and takes the root's own "claim" to any other root of the job.
#pragma once

#include <coppice/detail/bootstrap/backoff.hpp>
#include <coppice/detail/bootstrap/join.hpp>
#include <coppice/store.hpp>

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::bootstrap {

/// A value in the store is what a connection would carry: a greeting, and its body.
inline std::string packed(const join_reply& message) {
  return concat({std::string_view(reinterpret_cast<const char*>(&message.head), sizeof(greeting)),
                 message.body});
}

inline std::string packed(const join_request& request) {
  return packed(
      join_reply{{.why = purpose::join, .rank = request.who.launch_rank}, request.encoded()});
}

inline join_reply unpacked(std::string_view value) {
  join_reply message{{.magic = {}}};
  if (value.size() < sizeof(greeting)) return message;
  std::memcpy(&message.head, value.data(), sizeof(greeting));
  message.body = value.substr(sizeof(greeting));
  return message;
}

inline std::shared_ptr<tcp::doorman> open_listener_near(tcp::reactor& loop, const participant& me,
                                                        const address& near) {
  return open_listener(loop, me, near.is_loopback() ? near : address());
}

/// `near` is the address at which the ranks of this one's site can call it.
class relayed_server final : public root_role {
 public:
  relayed_server(tcp::reactor& loop, const participant& me, store& table, const address& near)
      : loop_(loop),
        me_(me),
        table_(table),
        near_(near),
        listener_(open_listener_near(loop, me, near)),
        present_(me) {}

  std::vector<member> gather() override {
    const instant deadline = clock::now() + me_.gather_time();
    table_.set("claim", packed(join_request::of(me_)));
    // Asking for the first that is missing is enough until the end, and spares the store.
    int next = 0;
    for (backoff pause; next < me_.size;) {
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
    table_.set("answer", packed(join_reply::of(job, me_.size)));
    settle_addresses(job, near_);
    return {std::move(job), listener_};
  }

  void refuse(const error& why) override { table_.set("answer", packed(join_reply::of(why))); }

 private:
  bool look_for(int rank) {
    take_request("rival");
    return present_.has(rank) || take_request(concat({"join/", rank}));
  }

  bool take_request(const std::string& key) {
    const std::optional<std::string> value = table_.get(key);
    if (!value) return false;
    const join_reply message = unpacked(*value);
    const int rank = message.head.rank;
    const std::optional<join_request> request = join_request::from(message.body);
    if (const std::string why = message.head.incompatibility(); !why.empty() || !request) {
      throw error(errc::protocol,
                  concat({"rank ", rank, " ", why.empty() ? "sent a malformed request" : why}),
                  rank);
    }
    if (key == "rival" && !present_.has(rank)) take_request(concat({"join/", rank}));
    if (const std::optional<error> objection = present_.add(*request)) throw error(*objection);
    return true;
  }

  tcp::reactor& loop_;
  const participant& me_;
  store& table_;
  address near_;
  std::shared_ptr<tcp::doorman> listener_;
  rank_table present_;
};

inline join_result join_relayed(tcp::reactor& loop, const participant& me, store& table,
                                const address& near) {
  const std::string host = concat({"rank ", me.root_rank});
  const std::string key = concat({"join/", me.rank});
  const auto listener = open_listener_near(loop, me, near);
  join_request request = join_request::of(me);
  request.who = member_for(me, *listener, near);
  table.set(key, packed(request));
  // If the host began to wait before now, its word on who is missing comes before this ends.
  const instant deadline = clock::now() + me.longest_wait() + std::chrono::seconds(1);
  for (backoff pause; pause.sleep(deadline, &loop);) {
    if (const std::optional<std::string> answer = table.get("answer")) {
      roster job = unpacked(*answer).read(me, host);
      settle_addresses(job, near);
      return {std::move(job), listener};
    }
  }
  throw error(errc::timed_out,
              concat({host, " did not answer within ", format_duration(me.longest_wait()),
                      " (COPPICE_TIMEOUT)"}),
              me.root_rank);
}

}  // namespace coppice::detail::bootstrap
