#include "scout.hpp"

#include <algorithm>

#include "own_files.hpp"

namespace cp {
namespace {

/// It grows to half a minute, and varies, so that two halves do not always try together.
std::chrono::milliseconds pause_after(int tries) {
  const std::uint64_t least = 1000U << std::min(tries, 4);
  return std::chrono::milliseconds(least + new_token() % least);
}

}  // namespace

void scout::note_loss(bool may_live) {
  ++losses_;
  never_tires_ = never_tires_ || may_live;
  tries_ = 0;
  next_try_ = now() + pause_after(tries_);
}

void scout::count(std::size_t receivers) {
  receivers_ = receivers;
  if (losses_ > 0) most_receivers_ = std::max(most_receivers_, receivers + losses_);
  losses_ = 0;
  if (receivers >= most_receivers_) never_tires_ = has_waited_ = false;
}

bool scout::give_up_waiting() {
  has_waited_ = never_tires_ && 2 * receivers_ <= most_receivers_;
  next_try_ = now() + pause_after(tries_);
  return has_waited_;
}

bool scout::is_due() const {
  constexpr int most_tries = 2;
  return most_receivers_ > 0 && 2 * receivers_ <= most_receivers_ &&
         (never_tires_ || tries_ < most_tries) && now() >= next_try_;
}

void scout::set_out(const joiner& join) {
  finding_ = detached([join] {
    try {
      // A publisher may have to wait that long. It is too short a timeout to stay with.
      join(std::chrono::seconds(3));
      return true;
    } catch (const coppice::error&) {
      return false;
    }
  });
}

bool scout::has_found() {
  if (!is_out() || !is_ready(finding_)) return false;
  next_try_ = now() + pause_after(++tries_);
  return finding_.get();
}

}  // namespace cp
