// What every kind of rendezvous has: the requests to join, the table of who has, and the reply.
#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/bootstrap/addresses.hpp>
#include <coppice/detail/bootstrap/roster.hpp>
#include <coppice/detail/io/listener.hpp>
#include <coppice/error.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail::bootstrap {

using io::purpose;

/// The rank of a process that waits to be let into a running job.
inline constexpr int no_rank = -1;

/// What a rank brings to a rendezvous. Its numbers are those at launch.
struct participant {
  int rank = 0;
  int size = 1;
  duration timeout{0};
  std::optional<duration> start_after{};
  std::string job_name{};
  location where{};
  address chosen{};  // at which peers are to call; unspecified if nothing was chosen
  port_range ports{};
  std::string offer{};
  std::string processors{};
  int root_rank = 0;       // of the rank that serves the rendezvous
  bool needs_key = false;  // none was given, so the root passes one on if it can
  bool reopens = false;    // it serves the rendezvous of a job that is running
  std::string key{};       // to pass on then
  std::uint64_t nonce = random_number();
  instant begun = clock::now();
  bool joins_if_late = false;

  bool joins() const { return rank == no_rank; }
  member as_member() const { return {where, {}, offer, rank, {}, processors}; }
  duration gather_time() const { return start_after.value_or(timeout); }

  /// The longest that the root waits for the others.
  duration longest_wait() const { return std::max(timeout, start_after.value_or(timeout)); }

  /// Of a wait for the root that begins now. One who joins has a single timeout for all attempts.
  instant deadline(duration grace = {}) const {
    return joins() ? begun + timeout : clock::now() + longest_wait() + grace;
  }
};

/// Joiners use a token of their own, so a job that is starting declines them, and they come again.
inline std::uint64_t token_for_joiners(std::uint64_t token) { return ~token; }

/// What start-up leaves a rank with.
struct join_result {
  roster job{};
  std::unique_ptr<io::listener> listener{};
  owned_descriptor to_root{};
};

/// Where a rank's peers call it. Unless it has chosen, that is `ip`, or else every interface.
inline std::unique_ptr<io::listener> open_listener(const io::context& with, const participant& me,
                                                   const address& ip) {
  return std::make_unique<io::listener>(
      with, listen_within(me.chosen.is_unspecified() ? ip : me.chosen, me.ports),
      io::listener::room_for(me.size));
}

/// A listener on every interface is made known by the address `near`.
inline member member_for(const participant& me, const io::listener& listener, const address& near) {
  member one = me.as_member();
  one.listener = listener.where();
  if (one.listener.address().is_unspecified()) {
    one.listener.address(near);
    one.alternative = alternative_to(near);
  }
  return one;
}

/// Gives each member an address that this host can call. `host` is how it reached the rendezvous's.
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

struct join_request {
  std::uint64_t size = 0;
  std::uint64_t nonce = 0;    // of this `connect`, which may come by several addresses
  std::uint64_t process = 0;  // unlike a pid, it is unique across containers
  std::uint64_t pid = 0;
  duration age{0};  // of this `connect`
  member who{};

  static join_request of(const participant& me) {
    static const std::uint64_t seed = random_number();
    const auto pid = static_cast<std::uint64_t>(::getpid());
    return {static_cast<std::uint64_t>(me.size),
            me.nonce,
            seed + pid,
            pid,
            clock::now() - me.begun,
            me.as_member()};
  }

  std::string encoded() const {
    io::encoder out;
    for (const std::uint64_t number : {size, nonce, process, pid}) out.number(number);
    out.number(static_cast<std::uint64_t>(age.count()));
    who.write(out);
    return out.bytes;
  }

  static std::optional<join_request> from(std::string_view bytes) {
    io::decoder in(bytes);
    join_request request{in.number(),
                         in.number(),
                         in.number(),
                         in.number(),
                         duration(in.number() % forever.count()),
                         member::read(in)};
    if (!in.good()) return std::nullopt;
    return request;
  }
};

/// The request in a caller's first message. Any other caller is told what it needs to know.
inline std::optional<join_request> request_in(io::connection& caller, const io::message& heard,
                                              std::uint64_t token) {
  const bool compatible = heard.incompatibility().empty();
  const bool joins = compatible && heard.why == purpose::join;
  if (joins && heard.job == token) return join_request::from(heard.body);
  // Our own header lets a rank of another job or version say what is wrong.
  if (joins || (!compatible && heard.has_magic))
    caller.send({.why = purpose::declined, .job = token});
  return std::nullopt;
}

inline std::string name_of(const member& one) {
  return concat({"rank ", one.launch_rank, " (host ", one.where.host, ")"});
}

inline error too_late(int rank) {
  return {errc::timed_out,
          concat({"the job has started without rank ", rank,
                  ", which came too late (COPPICE_START_AFTER)"}),
          rank};
}

/// `job` names it, and `obstacle` is what the joiner last saw.
inline error not_let_in(const participant& me, std::string_view job, std::string_view obstacle) {
  return {errc::timed_out,
          concat({job, " did not let this process in within ", format_duration(me.timeout),
                  " (COPPICE_TIMEOUT), which it does only in grow()", obstacle.empty() ? "" : ": ",
                  obstacle})};
}

/// The ranks that have joined, as the root knows them.
class rank_table {
 public:
  explicit rank_table(const participant& root) : root_(root.rank), entries_(root.size) {
    entries_[root_] = join_request::of(root);
  }

  bool has(int rank) const { return rank >= 0 && rank < size() && entries_[rank].size != 0; }
  bool complete() const { return count_ == size(); }
  const member& operator[](int rank) const { return entries_[rank].who; }

  bool has(const join_request& request) const {
    const int rank = request.who.launch_rank;
    return has(rank) && entries_[rank].nonce == request.nonce;
  }

  /// A process of this job that asks again is on its way to the next one.
  bool is_rival(const join_request& claim) const {
    return has(claim.who.launch_rank) &&
           std::ranges::count(entries_, claim.process, &join_request::process) == 0;
  }

  error claimed_twice(const join_request& second) const {
    const int rank = second.who.launch_rank;
    const auto name = [](const join_request& one) {
      return concat({"process ", one.pid, " on host ", one.who.where.host});
    };
    return {errc::invalid_environment,
            concat({"rank ", rank, " arrived twice, as ", name(entries_[rank]), " and as ",
                    name(second), ": two processes have that RANK, or two jobs meet in one place"}),
            rank};
  }

  /// Returns why there can be no job with that rank, if so.
  std::optional<error> add(const join_request& request) {
    const int rank = request.who.launch_rank;
    if (has(rank)) return claimed_twice(request);
    if (request.size != entries_.size() || rank < 0 || rank >= size()) {
      return error(errc::invalid_environment,
                   concat({name_of(request.who), " has WORLD_SIZE ", request.size, ", and rank ",
                           root_, " has ", size()}),
                   rank);
    }
    entries_[rank] = request;
    ++count_;
    return std::nullopt;
  }

  void remove(int rank) {
    entries_[rank] = {};
    --count_;
  }

  /// Those who have come, in order. If the job cannot start without the others, it throws, and adds
  /// `hint` to the message.
  std::vector<member> close(const participant& me, member root, std::string_view hint = {}) {
    if (!complete() && !me.start_after) throw absence(me.timeout, hint);
    entries_[root_].who = std::move(root);
    std::vector<member> present;
    for (const join_request& entry : entries_) {
      if (entry.size != 0) present.push_back(entry.who);
    }
    return present;
  }

 private:
  int size() const { return static_cast<int>(entries_.size()); }

  error absence(duration timeout, std::string_view hint) const {
    constexpr int most_named = 16;
    std::string names;
    int first = 0;
    for (int rank = 0, named = 0; rank < size() && named < most_named; ++rank) {
      if (has(rank)) continue;
      if (named++ == 0) first = rank;
      names += concat({names.empty() ? "rank " : ", rank ", rank});
    }
    if (const int missing = size() - count_; missing > most_named) {
      names += concat({" and ", missing - most_named, " more"});
    }
    return {errc::timed_out,
            concat({names, " did not arrive within ", format_duration(timeout),
                    " (COPPICE_TIMEOUT)", hint}),
            first};
  }

  int root_;
  std::vector<join_request> entries_;
  int count_ = 1;
};

/// How a rendezvous ends: with a job, or with the reason why there is none.
struct join_reply {
  io::message said{};

  static join_reply of(const roster& job) {
    io::encoder out;
    out.text(job.network_name);
    out.text(job.network_text);
    out.text(job.survey);
    out.number(job.checked ? 1 : 0);
    out.text(job.trace_file);
    out.number(static_cast<std::uint64_t>(job.launch_size), 4);
    out.number(job.joiners.size());
    for (const std::uint64_t nonce : job.joiners) out.number(nonce);
    out.text(job.known_network);
    out.number(job.members.size());
    for (const member& one : job.members) one.write(out);
    return {{.why = purpose::roster, .job = job.job, .body = std::move(out.bytes)}};
  }

  static join_reply of(const error& why) {
    io::encoder out;
    out.number(static_cast<std::uint64_t>(why.code().value()));
    out.number(static_cast<std::uint64_t>(why.rank()));
    out.text(why.what());
    return {{.why = purpose::refusal, .body = std::move(out.bytes)}};
  }

  /// Throws unless there is a job, and `me` is in it. `sender` is for messages.
  roster read(const participant& me, const std::string& sender) const {
    if (const std::string why = said.incompatibility(); !why.empty())
      throw error(errc::protocol, concat({sender, " ", why}), me.root_rank);
    io::decoder in(said.body);
    if (said.why == purpose::refusal) {
      const auto code = static_cast<errc>(in.number());
      const auto rank = static_cast<int>(in.number());
      const std::string cause = in.text();
      if (in.good()) throw error(code, cause, rank);
    }
    roster job{said.job, {}, in.text(), in.text(), in.text(), in.number() != 0, in.text()};
    job.launch_size = static_cast<int>(in.number(4));
    for (std::uint64_t left = in.number(); left > 0 && in.good(); --left)
      job.joiners.push_back(in.number());
    job.known_network = in.text();
    bool listed = false;
    for (std::uint64_t left = in.number(); left > 0 && in.good(); --left) {
      listed |= job.members.emplace_back(member::read(in)).launch_rank == me.rank;
    }
    in.require(job.joiners.size() <= job.members.size() &&
               (!me.joins() || std::ranges::count(job.joiners, me.nonce) == 1));
    if (!in.good() || said.why != purpose::roster)
      throw error(errc::protocol, sender + " sent a malformed answer", me.root_rank);
    if (!job.joiners.empty()) return job;
    if (job.launch_size != me.size) {
      throw error(errc::invalid_environment,
                  concat({"rank ", me.rank, " has WORLD_SIZE ", me.size, ", and ", sender, " has ",
                          job.launch_size}),
                  me.rank);
    }
    if (!listed) throw too_late(me.rank);
    return job;
  }
};

/// The part of the rank that serves the rendezvous.
class root_role {
 public:
  virtual ~root_role() = default;

  /// Waits for the others, and returns all in order.
  virtual std::vector<member> gather() = 0;
  virtual join_result admit(roster job) = 0;

  /// Tells those who have come, or come in the next moments, why there will be no job.
  virtual void refuse(const error& why) = 0;
};

}  // namespace coppice::detail::bootstrap
