// A link's connections, and which of them get through.
#pragma once

#include <coppice/detail/link/pool_member.hpp>
#include <coppice/detail/link/pool_size.hpp>

#include <poll.h>

#include <algorithm>
#include <cstdint>
#include <list>
#include <utility>

namespace coppice::detail::tcp {

/// Those at the front are written to. All but one count against the rank's spare descriptors.
class connection_pool {
 public:
  explicit connection_pool(std::ptrdiff_t& spare_descriptors) : spare_(spare_descriptors) {}

  connection_pool(const connection_pool&) = delete;
  connection_pool& operator=(const connection_pool&) = delete;
  ~connection_pool() { spare_ += extra_; }

  auto begin() { return members_.begin(); }
  auto end() { return members_.end(); }
  auto begin() const { return members_.begin(); }
  auto end() const { return members_.end(); }
  std::size_t size() const { return members_.size(); }

  template <class... Arguments>
  pool_member& add(bool at_front, Arguments&&... of_member) {
    const auto added =
        members_.emplace(at_front ? begin() : end(), std::forward<Arguments>(of_member)...);
    count_descriptors();
    return *added;
  }

  void remove(const pool_member& one) {
    members_.remove_if([&](const pool_member& other) { return &other == &one; });
    count_descriptors();
  }

  /// A link gets a quarter of the descriptors that are left.
  std::size_t allowed() const {
    return std::clamp<std::ptrdiff_t>(1 + (spare_ + extra_) / 4, 1, pool_size::most);
  }

  /// Both sides may dial at once, so there is room for twice the most.
  bool has_room() const { return spare_ > 0 && size() < 2 * pool_size::most; }

  std::size_t working() const { return std::ranges::count_if(members_, &pool_member::works); }

  std::size_t working_directly() const {
    return std::ranges::count_if(members_, &pool_member::works_directly);
  }

  /// The first relay of the detour that is written to.
  int detour() const {
    const auto first = std::ranges::find_if(members_, &pool_member::works);
    return first == end() ? pool_member::no_relay : first->relay;
  }

  bool has_detour_through(int rank) const {
    return std::ranges::find(members_, rank, &pool_member::relay) != end();
  }

  bool has_dialled_one() const {
    return std::ranges::any_of(
        members_, [](const pool_member& one) { return one.dialled && one.works_directly(); });
  }

  /// Whether a connection, working or not, has bytes or its own end still to be read.
  bool has_unread() const {
    return std::ranges::any_of(members_, [](const pool_member& one) {
      pollfd asked{one.socket().descriptor(), POLLIN, 0};
      return one.socket().has_input() || ::poll(&asked, 1, 0) > 0;
    });
  }

  /// Whether it has connections, and none gets through. If they had broken, it would have none.
  bool is_dark() const { return size() > 0 && working_directly() == 0; }

  /// One connection may fail alone, but hardly two while nothing comes on the others.
  bool has_gone_dark() {
    const bool alive = std::ranges::any_of(members_, [](const pool_member& one) {
      return !one.is_detour() && one.seen.since_acknowledged < io::seconds(1);
    });
    int timing_out = 0;
    bool silent = false;
    for (pool_member& one : members_) {
      one.excused = one.silent && (one.excused || alive);
      if (one.is_detour() || one.shunned || one.excused) continue;
      timing_out += one.seen.timeouts > 0 ? 1 : 0;
      silent |= one.silent;
    }
    return silent && timing_out >= 2;
  }

 private:
  void count_descriptors() {
    const std::ptrdiff_t extra = std::max<std::ptrdiff_t>(std::ssize(members_) - 1, 0);
    spare_ += std::exchange(extra_, extra) - extra;
  }

  std::list<pool_member> members_;
  std::ptrdiff_t& spare_;
  std::ptrdiff_t extra_ = 0;  // what it has taken from those
};

}  // namespace coppice::detail::tcp
