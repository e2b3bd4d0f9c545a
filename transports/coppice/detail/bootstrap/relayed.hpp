// A meeting of ranks that cannot call each other: all of it passes through a store. The store is
// trusted, and is empty when the job begins.
#pragma once

#include <coppice/detail/bootstrap/attendance.hpp>
#include <coppice/detail/bootstrap/backoff.hpp>
#include <coppice/store.hpp>

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::meeting {

/// A value in the store is what a connection would carry: a greeting, and its body.
inline std::string packed(const verdict& message) {
  return concat({std::string_view(reinterpret_cast<const char*>(&message.head), sizeof(greeting)),
                 message.body});
}

inline verdict unpacked(std::string_view value) {
  verdict message{{.magic = {}}};
  if (value.size() < sizeof(greeting)) return message;
  std::memcpy(&message.head, value.data(), sizeof(greeting));
  message.body = value.substr(sizeof(greeting));
  return message;
}

inline std::shared_ptr<tcp::doorman> open_door_near(tcp::reactor& loop, const attendee& me,
                                                    const address& near) {
  return open_door(loop, me, near.is_loopback() ? near : address());
}

/// `near` is the address at which the ranks of this one's site can call it.
class relayed_host final : public host {
 public:
  relayed_host(tcp::reactor& loop, const attendee& me, store& table, const address& near)
      : loop_(loop),
        me_(me),
        table_(table),
        near_(near),
        door_(open_door_near(loop, me, near)),
        present_(me) {}

  std::vector<member> gather() override {
    const instant deadline = present_.deadline();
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
    return present_.close(member_for(me_, *door_, near_));
  }

  admission admit(roster job) override {
    table_.set("answer", packed(verdict::of(job, me_.size)));
    settle_addresses(job, near_);
    return {std::move(job), door_};
  }

  void refuse(const error& why) override { table_.set("answer", packed(verdict::of(why))); }

 private:
  bool look_for(int rank) {
    if (present_.has(rank)) return true;
    const std::optional<std::string> value = table_.get(concat({"join/", rank}));
    if (!value) return false;
    const verdict message = unpacked(*value);
    const std::optional<request_to_join> request = request_to_join::from(message.body);
    if (const std::string why = message.head.incompatibility(); !why.empty() || !request) {
      throw error(errc::protocol,
                  concat({"rank ", rank, " ", why.empty() ? "sent a malformed request" : why}),
                  rank);
    }
    if (const std::optional<error> objection = present_.add(*request)) throw error(*objection);
    return true;
  }

  tcp::reactor& loop_;
  const attendee& me_;
  store& table_;
  address near_;
  std::shared_ptr<tcp::doorman> door_;
  attendance present_;
};

inline admission join_relayed(tcp::reactor& loop, const attendee& me, store& table,
                              const address& near) {
  const std::string host = concat({"rank ", me.host_rank});
  const std::string key = concat({"join/", me.rank});
  const auto door = open_door_near(loop, me, near);
  const request_to_join request{static_cast<std::uint64_t>(me.size), random_number(),
                                member_for(me, *door, near)};
  if (table.get(key)) {
    throw error(errc::invalid_environment,
                name_of(request.who) + " arrived twice: two processes have that RANK", me.rank);
  }
  table.set(key, packed({{.why = purpose::join, .rank = me.rank}, request.encoded()}));
  // If the host began to wait before now, its word on who is missing comes before this ends.
  const instant deadline = clock::now() + me.longest_wait() + std::chrono::seconds(1);
  for (backoff pause; pause.sleep(deadline, &loop);) {
    if (const std::optional<std::string> answer = table.get("answer")) {
      roster job = unpacked(*answer).read(me, host);
      settle_addresses(job, near);
      return {std::move(job), door};
    }
  }
  throw error(errc::timed_out,
              concat({host, " did not answer within ", format_duration(me.longest_wait()),
                      " (COPPICE_TIMEOUT)"}),
              me.host_rank);
}

}  // namespace coppice::detail::meeting
