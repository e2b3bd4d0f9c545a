#pragma once

#include <coppice/detail/io/connection.hpp>

#include <cstdint>
#include <list>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

namespace coppice::detail::tcp {

/// Each notice has a connection of its own, so that it waits behind no data.
class direct_notices {
 public:
  explicit direct_notices(const io::context& with)
      : context_(with), timer_(*with.loop, [this] { expire(); }) {}

  bool are_unsent() const { return !unsent_.empty(); }
  void clear() { unsent_.clear(); }

  void send(const io::endpoint& to, std::uint64_t job, int rank, std::string_view text) {
    const auto at = unsent_.emplace(unsent_.end(), context_, to);
    at->send_one_way(
        {io::purpose::notice, false, job, rank, io::encoder().number(++sent_).text(text).bytes});
    at->on_open = [this, at] { unsent_.erase(at); };
    at->on_end = [this, at](const io::error_code& /*why*/) { unsent_.erase(at); };
    timer_.set_in(patience);
  }

  /// Its text, unless it has come before: an eavesdropper can send it again.
  std::optional<std::string> take(const io::message& heard) {
    io::decoder in(heard.body);
    if (!heard_.emplace(heard.rank, in.number()).second) return {};
    return in.text();
  }

 private:
  static constexpr io::seconds patience{4};  // time for two lost SYNs

  void expire() {
    unsent_.remove_if([](const io::connection& one) { return one.age() >= patience; });
    if (!unsent_.empty()) timer_.set_in(patience - unsent_.front().age());
  }

  const io::context& context_;
  std::list<io::connection> unsent_;  // the oldest first
  std::uint64_t sent_ = 0;
  std::set<std::pair<int, std::uint64_t>> heard_;
  io::timer timer_;
};

}  // namespace coppice::detail::tcp
