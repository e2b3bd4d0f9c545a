#pragma once

#include <coppice/detail/gateway/logger.hpp>
#include <coppice/detail/gateway/message.hpp>
#include <coppice/detail/gateway/splice.hpp>

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

/// One attachment of a rank, as its gateway knows it.
struct member {
  std::string job;
  std::uint64_t rank = 0;
  member_address address;
  bool visitor = false;  // from a site without a gateway
  bool plain = false;    // its chains need no encryption
  std::string key{};     // its identity
  std::string remote{};
  connection_ptr control{};
  connection_ptr lifeline{};
  instant hung_up = instant::max();  // when its host closed the lifeline
  verdict fate = verdict::try_again;
  instant last_heard{};
  instant last_seen{};  // with a connection
  byte_count sent = std::make_shared<std::uint64_t>();
  byte_count received = std::make_shared<std::uint64_t>();

  std::string name() const { return concat({"rank ", rank, " of job ", json_quoted(job)}); }

  const char* state() const {
    constexpr std::array names{"away", "refused", "died", "failed", "closed"};
    return control ? "attached" : names[static_cast<std::size_t>(fate)];
  }
};

/// The ranks that are attached to a gateway, and for a while those that were.
class directory {
 public:
  directory(const logger& log, std::function<void(member&, message&)> on_message,
            std::function<void(member&)> on_absence)
      : log_(log), on_message_(std::move(on_message)), on_absence_(std::move(on_absence)) {}

  const std::map<std::uint64_t, member>& all() const { return members_; }

  member* find(std::uint64_t id) {
    const auto found = members_.find(id);
    return found == members_.end() ? nullptr : &found->second;
  }

  /// Null unless it is of that job.
  member* find(const std::string& job, std::uint64_t id) {
    member* const one = find(id);
    return one && one->job == job ? one : nullptr;
  }

  /// A job's name may be in use again before its last holders have gone.
  std::vector<std::uint64_t> first_ranks_of(const std::string& job) const {
    std::vector<std::uint64_t> ids;
    for (auto at = first_ranks_.lower_bound({job, 0}); at != first_ranks_.end() && at->first == job;
         ++at) {
      ids.push_back(at->second);
    }
    return ids;
  }

  /// Whether a rank that came with that key may yet need it.
  bool has_use_for(const std::string& key) const {
    for (const auto& [id, one] : members_) {
      if (one.key == key && one.fate == verdict::try_again) return true;
    }
    return false;
  }

  void admit(connection_ptr fresh, const message& greeting, const std::string& key, bool visitor,
             bool may_be_plain) {
    const std::uint64_t id = greeting.from.id;
    member& one =
        members_.try_emplace(id, member{greeting.job, greeting.number, greeting.from, visitor})
            .first->second;
    if (one.job != greeting.job || one.rank != greeting.number || one.address != greeting.from)
      return say(*fresh, refusal_of(verdict::never, "knows another rank by that number"));
    one.key = key;
    one.plain = may_be_plain && greeting.plain;
    one.fate = verdict::try_again;
    one.last_seen = clock::now();
    say(*fresh, {.what = verb::welcome, .plain = one.plain});
    if (greeting.what == verb::lifeline) return hold_lifeline(one, std::move(fresh));
    if (one.control) lose_control(one);
    one.remote = io::text_of(fresh->remote_endpoint());
    keep_for_messages(*fresh, [this, &one](message& heard) { hear(one, heard); });
    fresh->on_end = [this, &one](const error_code& why) {
      log_.inform({one.name(), " ", io::account_of(why)});
      lose_control(one);
    };
    one.control = std::move(fresh);
    if (one.rank == 0) first_ranks_.emplace(one.job, id);
    log_.inform(
        {one.name(), " attached from ", one.remote, " in ", json_quoted(one.address.place)});
  }

  /// A broken network resets or drops a connection, and only a process's end closes it in order.
  /// A proxy does too, so a rank that is alive has a moment to come back.
  verdict fate_of(member& one) {
    const milliseconds grace(one.visitor ? 2000 : 500);
    if (one.fate == verdict::try_again && !one.control && clock::now() - grace >= one.hung_up) {
      one.fate = verdict::died;
      log_.warn({one.name(), " has died"});
    }
    return one.fate;
  }

  /// A ring would wait for TCP's next try. The rank attaches again once it finds the reset.
  void hang_up_on_silent_ones() {
    for (auto& [id, one] : members_) {
      if (!one.control || !one.control->state().is_silent()) continue;
      log_.warn({one.name(), " does not answer"});
      one.control->reset_on_close();
      lose_control(one);
    }
  }

  void sweep() {
    constexpr std::size_t most_absent = 4096;
    const instant now = clock::now();
    const duration memory = absent_ > most_absent ? seconds(10) : seconds(600);
    absent_ = 0;
    for (auto at = members_.begin(); at != members_.end();) {
      member& one = at->second;
      fate_of(one);
      if (one.control || one.lifeline) one.last_seen = now;
      absent_ += one.control ? 0 : 1;
      at = now - one.last_seen > memory ? members_.erase(at) : std::next(at);
    }
  }

 private:
  static void hold_lifeline(member& one, connection_ptr fresh) {
    fresh->on_end = [&one](const error_code& why) {
      if (why == io::asio::error::eof) one.hung_up = clock::now();
      one.lifeline = {};
    };
    one.lifeline = std::move(fresh);
    one.hung_up = instant::max();
  }

  void hear(member& one, message& heard) {
    one.last_heard = clock::now();
    if (heard.what != verb::leave) return on_message_(one, heard);
    one.fate = verdict_of(heard) == verdict::closed ? verdict::closed : verdict::gave_up;
    log_.inform({one.name(), one.fate == verdict::closed ? " has closed" : " has failed",
                 ", after sending ", *one.sent, " bytes and receiving ", *one.received});
    lose_control(one);
  }

  void lose_control(member& one) {
    one.control = {};
    first_ranks_.erase({one.job, one.address.id});
    on_absence_(one);
  }

  const logger& log_;
  std::function<void(member&, message&)> on_message_;
  std::function<void(member&)> on_absence_;
  std::map<std::uint64_t, member> members_;
  std::set<std::pair<std::string, std::uint64_t>> first_ranks_;
  std::size_t absent_ = 0;
};

}  // namespace coppice::detail::gateways
