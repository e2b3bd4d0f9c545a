// Picks the rank that serves the rendezvous, for a job that may start without rank 0.
#pragma once

#include <coppice/detail/bootstrap/join.hpp>
#include <coppice/detail/io/backoff.hpp>
#include <coppice/store.hpp>

#include <charconv>
#include <string>
#include <utility>

namespace coppice::detail::bootstrap {

/// Rank 0 claims the rendezvous at once, and any other rank when its time is up. Each claims before
/// it looks, so of two claimants at least one sees the other: the higher one then yields, and the
/// lower one waits to see whether it has. No two can win, and the store needs no atomic operation.
class election {
 public:
  election(store& table, std::string prefix, const participant& me)
      : table_(table), prefix_(std::move(prefix)), me_(me) {}

  int winner() {
    const instant due =
        clock::now() + (me_.rank == 0 ? duration{0} : me_.start_after.value_or(forever));
    for (io::backoff pause; !decided() && pause.sleep(due);) {
    }
    if (winner_ >= 0) return winner_;
    table_.set(key("claim/", me_.rank), "1");
    for (int other = 0; other < me_.size && winner_ < 0; ++other) {
      if (other == me_.rank || !table_.get(key("claim/", other))) continue;
      if (other < me_.rank) table_.set(key("yield/", me_.rank), "1");
      await(other);
    }
    if (winner_ >= 0) return winner_;
    table_.set(prefix_ + "leader", std::to_string(me_.rank));
    return me_.rank;
  }

 private:
  std::string key(const char* kind, int rank) const { return concat({prefix_, kind, rank}); }

  bool decided() {
    const std::optional<std::string> text = table_.get(prefix_ + "leader");
    if (!text) return false;
    std::from_chars(text->data(), text->data() + text->size(), winner_);
    if (winner_ < 0) fail(errc::protocol, {"the store names no rank as the root"});
    return true;
  }

  void await(int other) {
    const instant deadline = clock::now() + me_.timeout;
    for (io::backoff pause;
         !decided() && (other < me_.rank || !table_.get(key("yield/", other)));) {
      if (pause.sleep(deadline)) continue;
      throw error(errc::timed_out, concat({"rank ", other, " fell silent during start-up"}), other);
    }
  }

  store& table_;
  std::string prefix_;
  const participant& me_;
  int winner_ = -1;
};

}  // namespace coppice::detail::bootstrap
