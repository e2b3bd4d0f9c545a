// A connection to a gateway that is dialled again whenever it breaks.
#pragma once

#include <coppice/detail/gateway/line.hpp>
#include <coppice/detail/model/gateways.hpp>

#include <netdb.h>

#include <cstring>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

inline std::string text_of(const host_and_port& where) {
  const bool bracketed = where.host.find(':') != std::string::npos;
  return concat({bracketed ? "[" : "", where.host, bracketed ? "]:" : ":", where.port});
}

/// It blocks, unless `flags` has AI_NUMERICHOST. IPv4 comes first.
inline std::vector<tcp::endpoint> look_up(const host_and_port& where, int flags = 0) {
  addrinfo hints{};
  hints.ai_flags = flags;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  std::vector<tcp::endpoint> all;
  if (::getaddrinfo(where.host.c_str(), nullptr, &hints, &found) != 0) return all;
  for (const addrinfo* entry = found; entry; entry = entry->ai_next) {
    std::memcpy(all.emplace_back().data(), entry->ai_addr, entry->ai_addrlen);
    all.back().port(where.port);
    if (entry->ai_family == AF_INET && all.front().address().is_v6())
      std::swap(all.front(), all.back());
  }
  ::freeaddrinfo(found);
  return all;
}

/// A gateway's addresses, of which the one that works is kept. Its owner looks them up.
class destination {
 public:
  explicit destination(host_and_port where)
      : where_(std::move(where)),
        endpoints_(look_up(where_, AI_NUMERICHOST)),
        is_name_(endpoints_.empty()) {}

  const host_and_port& where() const { return where_; }
  const tcp::endpoint* current() const {
    return endpoints_.empty() ? nullptr : &endpoints_[failures_ % endpoints_.size()];
  }

  bool awaits_first_lookup() const { return is_name_ && next_lookup_ == instant{}; }

  /// A gateway may come back at another address.
  bool needs_lookup() const {
    return is_name_ && (endpoints_.empty() || failures_ >= endpoints_.size()) &&
           clock::now() >= next_lookup_;
  }

  void learn(std::vector<tcp::endpoint> found) {
    if (!found.empty()) endpoints_ = std::move(found);
    failures_ = 0;
    next_lookup_ = clock::now() + seconds(endpoints_.empty() ? 1 : 5);
  }

  void note_failure() { ++failures_; }

  void note_success() {
    if (!endpoints_.empty()) failures_ %= endpoints_.size();
  }

 private:
  host_and_port where_;
  std::vector<tcp::endpoint> endpoints_;
  bool is_name_;
  std::size_t failures_ = 0;
  instant next_lookup_{};
};

class tether {
 public:
  tether(tcp::reactor& loop, destination& to, message greeting)
      : loop_(loop), to_(to), greeting_(std::move(greeting)), redial_(loop, [this] { dial(); }) {
    redial_.set(clock::now());
  }

  tether(const tether&) = delete;
  tether& operator=(const tether&) = delete;
  ~tether() = default;

  std::function<void(message&)> on_message;  // the welcome too
  std::function<void()> on_break;            // or on a failed attempt

  /// Null unless it has been welcomed.
  line* get() const { return welcomed_ ? &*line_ : nullptr; }

  /// Why it is down. It continues a sentence about the gateway.
  const std::string& obstacle() const { return obstacle_; }

  /// Whether the gateway will have none of it, unless somebody changes something.
  bool is_refused() const { return refused_; }

  /// To be called now and then.
  void check() {
    if (line_ && (line_->is_stuck() || (!welcomed_ && line_->age() > line::patience))) cut();
  }

  void cut() { broke("does not answer", false); }

 private:
  void dial() {
    if (to_.awaits_first_lookup()) return redial_.set_in(pauses_.next());
    if (!to_.current()) return broke("has a name that does not resolve", false);
    line_ = line::dial(loop_, *to_.current());
    line_->on_message = [this](message& heard) { hear(heard); };
    line_->on_end = [this](const error_code& why) { broke(account_of(why), tcp::is_refusal(why)); };
    line_->send(greeting_);
  }

  void hear(message& heard) {
    if (!welcomed_ && heard.what != verb::welcome)
      return broke(heard.body, verdict_of(heard) != verdict::try_again);
    if (!std::exchange(welcomed_, true)) {
      line_->keep_for_messages();
      to_.note_success();
      pauses_.reset();
      obstacle_ = "does not answer";
      refused_ = false;
    }
    call_if_set(on_message, heard);
  }

  void broke(std::string how, bool refused) {
    if (line_) line_->end_abruptly();
    line_ = {};
    // Only one of a gateway's tethers moves on to its next address.
    if (!std::exchange(welcomed_, false) && greeting_.what != verb::lifeline) to_.note_failure();
    obstacle_ = std::move(how);
    refused_ = refused;
    redial_.set_in(refused ? seconds(1) : pauses_.next());
    call_if_set(on_break);
  }

  tcp::reactor& loop_;
  destination& to_;
  message greeting_;
  owned<line> line_;
  bool welcomed_ = false;
  bool refused_ = false;
  std::string obstacle_ = "does not answer";
  backoff pauses_;
  alarm redial_;
};

}  // namespace coppice::detail::gateways
