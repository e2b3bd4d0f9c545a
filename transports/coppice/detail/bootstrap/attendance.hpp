// What every kind of meeting has: who has come, and what they are told.
#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/bootstrap/addresses.hpp>
#include <coppice/detail/io/doorman.hpp>
#include <coppice/detail/link/roster.hpp>
#include <coppice/error.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail::meeting {

using tcp::greeting;
using tcp::member;
using tcp::purpose;
using tcp::roster;

/// What a rank brings to a meeting. Its numbers are those at launch.
struct attendee {
  int rank = 0;
  int size = 1;
  duration timeout{0};
  std::optional<duration> start_after{};
  std::string job_name{};
  location where{};
  address chosen{};  // at which peers are to call; unspecified if nothing was chosen
  port_range ports{};
  std::string offer{};
  int host_rank = 0;  // of the rank that holds the meeting

  /// The longest that a meeting's host waits for the others.
  duration longest_wait() const { return std::max(timeout, start_after.value_or(timeout)); }
};

/// What start-up leaves a rank with.
struct admission {
  roster job{};
  std::shared_ptr<tcp::doorman> door{};
};

/// Where a rank's peers call it. Unless it has chosen, that is `ip`, or else every interface.
inline std::shared_ptr<tcp::doorman> open_door(tcp::reactor& loop, const attendee& me,
                                               const address& ip) {
  return std::make_shared<tcp::doorman>(
      loop, listen_within(loop, me.chosen.is_unspecified() ? ip : me.chosen, me.ports), me.size);
}

/// A door on every interface is made known by the address `near`.
inline member member_for(const attendee& me, const tcp::doorman& door, const address& near) {
  member one{me.where, door.where(), me.offer, me.rank};
  if (one.listener.address().is_unspecified()) {
    one.listener.address(near);
    one.alternative = alternative_to(near);
  }
  return one;
}

/// Gives each member an address that this host can call. `host` is how it reached the meeting's.
inline void settle_addresses(roster& job, const address& host) {
  bool has_v4 = false;
  bool has_v6 = false;
  for (const own_address& own : own_addresses()) {
    if (!own.ip().is_loopback()) (own.ip().is_v4() ? has_v4 : has_v6) = true;
  }
  for (member& one : job.members) {
    const address stated = one.listener.address();
    if (stated.is_unspecified()) {
      one.listener.address(host);
    } else if (!(stated.is_v4() ? has_v4 : has_v6) && !one.alternative.is_unspecified()) {
      one.listener.address(one.alternative);
    }
  }
}

struct request_to_join {
  std::uint64_t size = 0;
  std::uint64_t process = 0;  // tells a second process from a second call by the first
  member who{};

  std::string encoded() const {
    tcp::field_writer out;
    out.put(size);
    out.put(process);
    out.put(who);
    return out.bytes;
  }

  static std::optional<request_to_join> from(std::string_view bytes) {
    tcp::field_reader in(bytes);
    request_to_join request{in.number(), in.number(), in.one_member()};
    if (!in.good()) return std::nullopt;
    return request;
  }
};

inline std::string name_of(const member& one) {
  return concat({"rank ", one.launch_rank, " (host ", one.where.host, ")"});
}

inline error too_late(int rank) {
  return {errc::timed_out,
          concat({"the job has started without rank ", rank,
                  ", which came too late (COPPICE_START_AFTER)"}),
          rank};
}

/// The list that a meeting's host keeps.
class attendance {
 public:
  explicit attendance(const attendee& host) : host_(host), entries_(host.size) {
    entries_[host.rank].size = host.size;
  }

  bool has(int rank) const { return entries_[rank].size != 0; }
  bool complete() const { return count_ == host_.size; }
  const member& operator[](int rank) const { return entries_[rank].who; }

  bool has(const request_to_join& request) const {
    const int rank = request.who.launch_rank;
    return rank >= 0 && rank < host_.size && has(rank) && entries_[rank].process == request.process;
  }

  /// Returns why there can be no job with that rank, if so.
  std::optional<error> add(const request_to_join& request) {
    const int rank = request.who.launch_rank;
    const auto objection = [&](std::initializer_list<text_piece> cause) {
      return error(errc::invalid_environment, name_of(request.who) + concat(cause), rank);
    };
    if (request.size != static_cast<std::uint64_t>(host_.size) || rank < 0 || rank >= host_.size) {
      return objection(
          {" has WORLD_SIZE ", request.size, ", and rank ", host_.rank, " has ", host_.size});
    }
    if (has(rank)) return objection({" arrived twice: two processes have that RANK"});
    entries_[rank] = request;
    ++count_;
    return std::nullopt;
  }

  void remove(int rank) {
    entries_[rank] = {};
    --count_;
  }

  instant deadline() const { return clock::now() + host_.start_after.value_or(host_.timeout); }

  /// Those who have come, in order. It throws if the job cannot start without the others.
  std::vector<member> close(member host) {
    if (!complete() && !host_.start_after) throw absence();
    entries_[host_.rank].who = std::move(host);
    std::vector<member> present;
    for (const request_to_join& entry : entries_) {
      if (entry.size != 0) present.push_back(entry.who);
    }
    return present;
  }

 private:
  error absence() const {
    constexpr int most_named = 16;
    std::string names;
    int first = 0;
    for (int rank = 0, named = 0; rank < host_.size && named < most_named; ++rank) {
      if (has(rank)) continue;
      if (named++ == 0) first = rank;
      names += concat({names.empty() ? "rank " : ", rank ", rank});
    }
    if (const int missing = host_.size - count_; missing > most_named) {
      names += concat({" and ", missing - most_named, " more"});
    }
    return {errc::timed_out,
            concat({names, " did not arrive within ", format_duration(host_.timeout),
                    " (COPPICE_TIMEOUT)"}),
            first};
  }

  const attendee& host_;
  std::vector<request_to_join> entries_;
  int count_ = 1;
};

/// How a meeting ends: with a job, or with the reason why there is none.
struct verdict {
  greeting head{};
  std::string body{};

  static verdict of(const roster& job, int launch_size) {
    tcp::field_writer out;
    out.put(job.network_name);
    out.put(job.network_text);
    out.put(job.survey);
    out.put(job.checked ? 1 : 0);
    out.put(job.trace_file);
    out.put(static_cast<std::uint64_t>(launch_size));
    out.put(job.members.size());
    for (const member& one : job.members) out.put(one);
    return {{.why = purpose::roster, .job = job.job}, std::move(out.bytes)};
  }

  static verdict of(const error& why) {
    tcp::field_writer out;
    out.put(static_cast<std::uint64_t>(why.code().value()));
    out.put(static_cast<std::uint64_t>(why.rank()));
    out.put(why.what());
    return {{.why = purpose::refusal}, std::move(out.bytes)};
  }

  /// Throws unless there is a job, and `me` is in it. `sender` is for messages.
  roster read(const attendee& me, const std::string& sender) const {
    if (const std::string why = head.incompatibility(); !why.empty())
      throw error(errc::protocol, concat({sender, " ", why}), me.host_rank);
    tcp::field_reader in(body);
    if (head.why == purpose::refusal) {
      const auto code = static_cast<errc>(in.number());
      const auto rank = static_cast<int>(in.number());
      const std::string cause = in.text();
      if (in.good()) throw error(code, cause, rank);
    }
    roster job{head.job, {}, in.text(), in.text(), in.text(), in.number() != 0, in.text()};
    const std::uint64_t launch_size = in.number();
    bool listed = false;
    for (std::uint64_t left = in.number(); left > 0 && in.good(); --left) {
      listed |= job.members.emplace_back(in.one_member()).launch_rank == me.rank;
    }
    if (!in.good() || head.why != purpose::roster)
      throw error(errc::protocol, sender + " sent a malformed answer", me.host_rank);
    if (launch_size != static_cast<std::uint64_t>(me.size)) {
      throw error(errc::invalid_environment,
                  concat({"rank ", me.rank, " has WORLD_SIZE ", me.size, ", and ", sender, " has ",
                          launch_size}),
                  me.rank);
    }
    if (!listed) throw too_late(me.rank);
    return job;
  }
};

/// The part of the rank that holds a meeting.
class host {
 public:
  virtual ~host() = default;

  /// Waits for the others, and returns all in order.
  virtual std::vector<member> gather() = 0;
  virtual admission admit(roster job) = 0;

  /// Tells those who have come, or come in the next moments, why there will be no job.
  virtual void refuse(const error& why) = 0;
};

}  // namespace coppice::detail::meeting
