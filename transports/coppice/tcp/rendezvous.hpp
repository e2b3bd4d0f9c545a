// Start-up: every rank tells rank 0 where it listens, and hears where all others do.
#pragma once

#include <coppice/core/error.hpp>
#include <coppice/core/list.hpp>
#include <coppice/core/quantities.hpp>
#include <coppice/tcp/greeting.hpp>
#include <coppice/tcp/roster.hpp>

#include <netdb.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace coppice::detail::tcp {

struct meeting {
  int rank = 0;
  int size = 1;
  std::string address{};
  std::uint16_t port = 0;
  duration timeout{0};
  location where{};
  asio::ip::address own_address{};  // at which peers are to call; unspecified if not chosen
  std::string offer{};
};

/// Where a rank's peers call it, if it met them by way of `near`.
inline std::shared_ptr<doorman> open_door(reactor& loop, const meeting& at,
                                          const asio::ip::address& near) {
  const bool chosen = !at.own_address.is_unspecified();
  return std::make_shared<doorman>(
      loop, listen_near(loop, chosen ? at.own_address : near, 0, chosen), at.size);
}

/// What start-up leaves a rank with.
struct admission {
  roster job{};
  std::shared_ptr<doorman> door{};
};

/// IPv4 comes first, so that all ranks mean the same by `localhost`.
inline list<endpoint> resolve(const meeting& at, std::string& failure) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  list<endpoint> all;
  if (const int code = ::getaddrinfo(at.address.c_str(), nullptr, &hints, &found); code != 0) {
    failure = concat({"MASTER_ADDR \"", at.address, "\" does not resolve: ", ::gai_strerror(code)});
    return all;
  }
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* entry = found; entry; entry = entry->ai_next) {
      if (entry->ai_family != family) continue;
      std::memcpy(all.emplace_back().data(), entry->ai_addr, entry->ai_addrlen);
      all.back().port(at.port);
    }
  }
  ::freeaddrinfo(found);
  return all;
}

/// Rank 0's part. It listens on the meeting's port only until all have come.
class host final : handshake::owner {
 public:
  host(reactor& loop, const meeting& at) : loop_(loop), at_(at), guests_(at.size) {
    std::string failure;
    const list<endpoint> addresses = resolve(at, failure);
    if (addresses.empty()) fail(errc::invalid_environment, {failure});
    near_ = addresses.front().address();
    door_ = std::make_shared<doorman>(loop, listen_near(loop, near_, at.port), at.size);
    door_->start(*this);
  }

  host(const host&) = delete;
  host& operator=(const host&) = delete;

  ~host() override {
    door_->stop();
    for (const auto& guest : guests_) {
      if (guest) guest->drop();
    }
  }

  /// Waits for all ranks, and returns them by rank.
  list<member> gather() {
    members_.resize(at_.size);
    const instant deadline = clock::now() + at_.timeout;
    while (arrived_ < at_.size && !failure_ && clock::now() < deadline) loop_.wait(deadline);
    if (failure_) throw *failure_;
    if (arrived_ < at_.size) throw absence();
    door_->stop();
    own_door_ = open_door(loop_, at_, near_);
    members_[0] = {at_.where, own_door_->where(), at_.offer};
    return members_;
  }

  admission admit(roster job) {
    field_writer out;
    out.put(job.network_name);
    out.put(job.network_text);
    out.put(job.survey);
    for (const member& one : job.members) out.put(one);
    answer_ = {.why = purpose::roster, .job = job.job};
    answer_body_ = std::move(out.bytes);
    answer_all(clock::now() + at_.timeout, false);
    return {std::move(job), own_door_};
  }

  /// Tells those who have come, or come in the next moments, why there will be no job.
  void refuse(const error& why) {
    field_writer out;
    out.put(static_cast<std::uint64_t>(why.code().value()));
    out.put(static_cast<std::uint64_t>(why.rank()));
    out.put(why.what());
    answer_ = {.why = purpose::refusal};
    answer_body_ = std::move(out.bytes);
    answer_all(clock::now() + std::min<duration>(at_.timeout, std::chrono::seconds(2)),
               why.code() != errc::timed_out);
  }

 private:
  void answer_all(instant deadline, bool await_latecomers) {
    for (const auto& guest : guests_) {
      if (guest && !guest->over()) answer(*guest);
    }
    while ((unanswered_ > 0 || (await_latecomers && arrived_ < at_.size)) &&
           clock::now() < deadline) {
      loop_.wait(deadline);
    }
  }

  void answer(handshake& guest) {
    guest.lane = answered;
    ++unanswered_;
    guest.say(answer_, answer_body_);
  }

  error absence() const {
    constexpr int most_named = 16;
    std::string names;
    int first = 0;
    for (int rank = 1, named = 0; rank < at_.size && named < most_named; ++rank) {
      if (guests_[rank]) continue;
      if (named++ == 0) first = rank;
      names += concat({names.empty() ? "rank " : ", rank ", rank});
    }
    if (const int missing = at_.size - arrived_; missing > most_named) {
      names += concat({" and ", missing - most_named, " more"});
    }
    return {errc::timed_out,
            concat({names, " did not arrive within ", format_duration(at_.timeout),
                    " (COPPICE_TIMEOUT)"}),
            first};
  }

  void heard(handshake& call) override {
    const greeting& theirs = call.theirs;
    if (call.peer >= 0) return failed(call, asio::error::connection_aborted);
    // Rank 0's own greeting lets a rank of another version say what is wrong.
    if (theirs.magic == greeting::our_magic && !theirs.incompatibility().empty())
      return call.say({});
    field_reader in(call.body);
    const std::uint64_t size = in.number();
    const member one = in.one_member();
    if (!theirs.incompatibility().empty() || theirs.why != purpose::join || !in.good())
      return call.drop();
    const int rank = theirs.rank;
    const std::string who = concat({"rank ", rank, " (host ", one.where.host, ")"});
    door_->let_in(call);
    call.peer = rank;
    if (size != static_cast<std::uint64_t>(at_.size) || rank < 1 || rank >= at_.size) {
      object(call, errc::invalid_environment,
             concat({who, " has WORLD_SIZE ", size, ", and rank 0 has ", at_.size}));
    } else if (guests_[rank]) {
      object(call, errc::invalid_environment, who + " arrived twice: two processes have that RANK");
    } else {
      guests_[rank] = call.shared_from_this();
      members_.resize(at_.size);
      members_[rank] = one;
    }
    ++arrived_;
    if (answer_.why == purpose::refusal) return answer(call);
    call.listen(0);  // to notice if it dies
  }

  void object(handshake& call, errc code, const std::string& cause) {
    if (!failure_) failure_.emplace(code, cause, call.peer);
    guests_.push_back(call.shared_from_this());
  }

  void said(handshake& call) override {
    if (call.lane == answered) --unanswered_;
    call.drop();
  }

  void failed(handshake& call, const error_code& why) override {
    said(call);
    if (failure_ || call.lane == answered) return;
    if (call.peer == doorman::broken) {
      failure_.emplace(errc::system, "rank 0 cannot accept connections: " + why.message(), 0);
    } else if (call.peer >= 0) {
      failure_.emplace(errc::peer_failed,
                       concat({"rank ", call.peer, " (host ", members_[call.peer].where.host,
                               ") went away during start-up"}),
                       call.peer);
    }
  }

  static constexpr int answered = 1;  // marks a handshake, in its lane

  reactor& loop_;
  meeting at_;
  asio::ip::address near_;
  std::shared_ptr<doorman> door_;
  std::shared_ptr<doorman> own_door_;
  list<std::shared_ptr<handshake>> guests_;  // by rank, and then any impostors
  list<member> members_;
  int arrived_ = 1;
  int unanswered_ = 0;
  greeting answer_{};
  std::string answer_body_;
  std::optional<error> failure_;
};

/// Any other rank's part. It keeps trying, since ranks start in any order.
class guest final : handshake::owner {
 public:
  guest(reactor& loop, meeting at) : loop_(loop), at_(std::move(at)) {}

  guest(const guest&) = delete;
  guest& operator=(const guest&) = delete;

  ~guest() override {
    if (call_) call_->drop();
  }

  admission join() {
    using std::chrono::milliseconds;
    const instant deadline = clock::now() + at_.timeout;
    for (duration pause = milliseconds(2); clock::now() < deadline;
         pause = std::min<duration>(2 * pause, milliseconds(100))) {
      for (const endpoint& address : resolve(at_, obstacle_)) {
        if (attempt(address, deadline)) return read_roster(address);
      }
      for (const instant until = clock::now() + pause; clock::now() < until;) loop_.wait(until);
    }
    throw error(
        errc::timed_out,
        concat({"rank 0 (host ", at_.address, ", port ", at_.port, ") did not answer within ",
                format_duration(at_.timeout), " (COPPICE_TIMEOUT): ", obstacle_}),
        0);
  }

 private:
  bool attempt(const endpoint& address, instant deadline) {
    using std::chrono::seconds;
    connected_ = answered_ = false;
    obstacle_ = "it is silent";
    call_ = std::make_shared<handshake>(loop_, static_cast<handshake::owner&>(*this));
    call_->dial(address);
    for (const instant until = std::min(deadline, clock::now() + seconds(10));
         !connected_ && !call_->over() && clock::now() < until;) {
      loop_.wait(until);
    }
    // Rank 0 began to wait before now, so its word on who is missing comes before this ends.
    for (const instant until = clock::now() + at_.timeout + seconds(1);
         connected_ && !answered_ && !call_->over() && clock::now() < until;) {
      loop_.wait(until);
    }
    call_->drop();
    return answered_;
  }

  void connected(handshake& call) override {
    constexpr std::size_t longest_roster = 1U << 30U;
    error_code result;
    const endpoint mine = call.connection.local_endpoint(result);
    // Dialling a free local port can connect a socket to itself.
    if (result || mine == call.connection.remote_endpoint(result)) return call.drop();
    connected_ = true;
    door_ = open_door(loop_, at_, mine.address());
    endpoint listener = door_->where();
    if (listener.address().is_unspecified()) listener.address(mine.address());
    field_writer out;
    out.put(static_cast<std::uint64_t>(at_.size));
    out.put(member{at_.where, listener, at_.offer});
    call.say({.why = purpose::join, .rank = at_.rank}, out.bytes);
    call.listen(longest_roster);
  }

  void heard(handshake& /*call*/) override { answered_ = true; }
  void failed(handshake& /*call*/, const error_code& why) override { obstacle_ = why.message(); }

  admission read_roster(const endpoint& address) {
    const std::string who = concat({"rank 0 (at ", text_of(address), ") "});
    if (const std::string why = call_->theirs.incompatibility(); !why.empty()) {
      throw error(errc::protocol, who + why, 0);
    }
    field_reader in(call_->body);
    if (call_->theirs.why == purpose::refusal) {
      const auto code = static_cast<errc>(in.number());
      const auto rank = static_cast<int>(in.number());
      throw error(code, in.text(), rank);
    }
    roster job{call_->theirs.job, {}, in.text(), in.text(), in.text()};
    while (in.good() && std::ssize(job.members) < at_.size) job.members.push_back(in.one_member());
    if (!in.good() || call_->theirs.why != purpose::roster) {
      throw error(errc::protocol, who + "sent a malformed answer", 0);
    }
    endpoint& first = job.members[0].listener;
    if (first.address().is_unspecified()) first.address(address.address());
    return {std::move(job), door_};
  }

  reactor& loop_;
  meeting at_;
  std::shared_ptr<handshake> call_;
  std::shared_ptr<doorman> door_;
  std::string obstacle_;
  bool connected_ = false;
  bool answered_ = false;
};

}  // namespace coppice::detail::tcp
