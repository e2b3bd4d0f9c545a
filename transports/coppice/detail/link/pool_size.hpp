#pragma once

#include <coppice/detail/engine/transport_set.hpp>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace coppice::detail::tcp {

/// How many connections a link should write to. Loss, a cap on each flow and a long fat path all
/// limit a connection and not the route. So under a backlog the number grows for as long as TCP
/// shows such a limit, or as a trial raises the rate. It shrinks while the route has a queue, since
/// connections that overflow one only make each other lose packets. Gateways hide the queue, so
/// behind them it shrinks by trials too, since each connection there costs three processes' time.
class pool_size {
 public:
  static constexpr std::size_t most = 32;

  /// Counts are running totals.
  struct reading {
    instant now{};
    std::uint64_t sent = 0;    // steadier than what is acknowledged, which waits for each gap
    bool has_backlog = false;  // bytes wait to be sent
    bool is_relayed = false;   // so TCP knows only the first leg, and shows nothing
    rate stated{};             // for a relayed route, which has no other measure of being full
    bool has_full_windows = false;
    duration queueing{0};  // on the way there
    duration least_round_trip{0};
    std::uint64_t packets = 0;
    std::uint64_t resent = 0;

    bool queues_under(int percent) const { return 100 * queueing < percent * least_round_trip; }

    bool exceeds(double share, double bytes_per_second) const {
      return 8 * bytes_per_second > share * static_cast<double>(stated.bits_per_second);
    }

    bool is_full_at(double bytes_per_second) const { return exceeds(0.75, bytes_per_second); }
  };

  std::size_t wanted() const { return wanted_; }

  /// From a hint, which may be wrong.
  void start_with(std::size_t connections) {
    *this = {};
    wanted_ = connections;
  }

  /// More cannot be had just now.
  void settle_for(std::size_t connections, instant now) {
    end_trial(connections, now);
    refused_until_ = next_trial_;
  }

  /// `open` connections work now, and there may be up to `allowed`.
  void observe(const reading& latest, duration round_trip, std::size_t open, std::size_t allowed) {
    wanted_ = std::min(wanted_, allowed);
    note_loss(latest);
    follow_signs(latest, round_trip, open, allowed);
    ++period_.looks;
    period_.backlogs += latest.has_backlog ? 1 : 0;
    period_.queues +=
        !latest.is_relayed && latest.queueing > duration{0} && !latest.queues_under(30) ? 1 : 0;

    const duration length = std::max<duration>(3 * round_trip, std::chrono::milliseconds(30));
    const duration elapsed = latest.now - period_.began;
    if (elapsed < length) return;
    const period last = std::exchange(period_, {latest.now, latest.sent});
    const bool has_sent = elapsed < 4 * length && latest.sent > last.sent;
    if (has_sent && before_ == 0 && 3 * last.queues > 2 * last.looks && wanted_ > fewest(latest))
      wanted_ -= ceil_div(wanted_, 6);
    // The first period after a change or a pause is slow start's.
    const bool saturated = has_sent && 3 * last.backlogs > 2 * last.looks && open >= wanted_;
    const double rate = static_cast<double>(latest.sent - last.sent) / seconds(elapsed);
    const double earlier = std::exchange(last_rate_, rate);
    if (saturated && before_ <= wanted_ && latest.stated.limited()) {
      const duration before = std::min(shortfall_, longest_start);
      shortfall_ = std::max(before + (latest.exceeds(0.5, rate) ? -elapsed : elapsed), duration{0});
    }
    if (is_far_short()) next_cut_ = latest.now + std::chrono::minutes(1);
    if (latest.is_full_at(std::min(rate, earlier))) {
      // What holds it back next is more likely the hosts, which more connections only burden.
      if (before_ < wanted_) before_ = 0;
      next_trial_ = std::max(next_trial_, latest.now + std::chrono::seconds(10));
    }
    if (!std::exchange(warm_, saturated) || !warm_) return;
    if (before_ <= wanted_) try_more(rate, earlier, latest, allowed);
    if (before_ == 0 || before_ > wanted_) try_fewer(rate, earlier, latest);
  }

 private:
  static constexpr std::size_t least_window = 16000;
  static constexpr duration longest_start = std::chrono::seconds(1);

  struct period {
    instant began{};
    std::uint64_t sent = 0;  // before it
    int looks = 0;
    int backlogs = 0;
    int queues = 0;
  };

  /// Loss with no queue is the route's own, and not of the pool's making.
  void note_loss(const reading& latest) {
    const reading before = std::exchange(previous_, latest);
    if (!before.queues_under(15) || !latest.queues_under(15) || before.now == instant{}) return;
    const double kept = std::pow(1 - 1e-4, static_cast<double>(latest.packets - before.packets));
    packets_ = kept * packets_ + static_cast<double>(latest.packets - before.packets);
    resent_ = kept * resent_ + static_cast<double>(latest.resent - before.resent);
  }

  bool is_lossy() const { return resent_ > 2 && resent_ > 0.002 * packets_; }

  /// Of the stated rate, and for longer than handshakes and slow start explain.
  bool is_far_short() const { return shortfall_ > longest_start; }

  /// What a route of that length is likely to need.
  std::size_t likely(const reading& latest) const {
    const bool doubtful = is_lossy() || latest.is_relayed;
    return 1 + latest.least_round_trip / std::chrono::milliseconds(doubtful ? 4 : 16);
  }

  /// What a trial has proved holds only for a while, since the route's rate may have risen just
  /// then.
  std::size_t fewest(const reading& latest) const {
    return std::max(likely(latest), latest.now < proven_until_ ? proven_ : 0);
  }

  /// Without a trial, it grows only to as many as would each have a few packets in flight.
  void follow_signs(const reading& latest, duration round_trip, std::size_t open,
                    std::size_t allowed) {
    if (const duration elapsed = latest.now - mark_.now; elapsed >= round_trip) {
      in_flight_ = mul_div(latest.sent - mark_.sent, round_trip.count(), elapsed.count() + 1);
      mark_ = latest;
    }
    const bool tcp_shows_limit =
        is_lossy() ? latest.queues_under(20) : latest.has_full_windows && latest.queues_under(12);
    const bool limited =
        latest.is_relayed ? !latest.stated.limited() || is_far_short() : tcp_shows_limit;
    signs_ = latest.has_backlog && limited && 4 * open >= 3 * wanted_ ? signs_ + 1 : 0;
    if (signs_ < 2 || latest.now < refused_until_) return;
    const std::size_t justified = std::min(2 * wanted_, in_flight_ / least_window);
    const std::size_t more = std::min(std::max(likely(latest), justified), allowed);
    if (more <= wanted_) return;
    wanted_ = more;
    before_ = 0;
    warm_ = false;
  }

  void try_more(double rate, double earlier, const reading& latest, std::size_t allowed) {
    const instant now = latest.now;
    // The new connections must each add a share of what an old one carried. Where only trials
    // size a pool, chance must not pass for a gain.
    const double share = latest.stated.limited() ? 0.6 : 0.3;
    const double added = static_cast<double>(wanted_) - static_cast<double>(before_);
    if (before_ > 0 && !latest.is_full_at(rate) &&
        rate < rate_before_ * (1 + share * added / static_cast<double>(before_))) {
      // One period may have been unlucky.
      if (std::exchange(doubtful_, true)) end_trial(before_, now);
      return;
    }
    if (std::exchange(before_, 0) > 0) {
      proven_ = wanted_;
      proven_until_ = now + std::chrono::seconds(10);
    }
    if (now < next_trial_ || wanted_ >= allowed) return;
    // With so little in flight no window is the limit, and busy gateways pass for a backlog.
    const double in_flight = rate * seconds(latest.least_round_trip);
    const bool is_thin = 4 * in_flight < static_cast<double>(wanted_ * least_window);
    if (latest.is_relayed && is_thin && !is_far_short()) return;
    // Where the rate is known to be higher, one that still rises is on its way there.
    if (latest.is_full_at(rate) || (latest.stated.limited() && rate > 1.25 * earlier)) return;
    begin_trial(std::min(2 * wanted_, allowed),
                latest.stated.limited() ? std::max(rate, earlier) : rate);
  }

  /// Without a stated rate, the signs would at once bring back what the trial had taken.
  void try_fewer(double rate, double earlier, const reading& latest) {
    if (before_ > 0 && rate < 0.9 * rate_before_) {
      if (!std::exchange(doubtful_, true)) return;
      wanted_ = std::exchange(before_, 0);
      cut_rest_ = longer(cut_rest_);
      next_cut_ = latest.now + cut_rest_;
      return;
    }
    before_ = 0;
    if (!latest.stated.limited() || wanted_ == 1 || !latest.exceeds(0.5, rate) ||
        latest.now < next_cut_)
      return;
    begin_trial(wanted_ / 2, std::max(rate, earlier));
  }

  void begin_trial(std::size_t connections, double rate) {
    before_ = std::exchange(wanted_, connections);
    rate_before_ = rate;
    warm_ = doubtful_ = false;
  }

  static duration longer(duration rest) {
    return std::min<duration>(2 * rest, std::chrono::minutes(1));
  }

  /// The next trial comes later each time.
  void end_trial(std::size_t connections, instant now) {
    wanted_ = connections;
    before_ = 0;
    if (now >= next_trial_) rest_ = longer(rest_);
    next_trial_ = now + rest_;
  }

  std::size_t wanted_ = 1;
  period period_;
  instant refused_until_{};

  reading previous_;
  double packets_ = 0;  // of the last ten thousand or so that met no queue
  double resent_ = 0;
  int signs_ = 0;  // looks in a row
  reading mark_;
  std::size_t in_flight_ = 0;  // what was sent in the round trip before that

  duration shortfall_{0};  // time under half the stated rate, less time above it
  bool warm_ = false;
  bool doubtful_ = false;
  std::size_t before_ = 0;  // the number before a trial; 0 if there is none
  double rate_before_ = 0;
  double last_rate_ = 0;  // of the last period
  std::size_t proven_ = 0;
  instant proven_until_{};
  duration rest_ = std::chrono::seconds(1);  // after a trial that failed
  instant next_trial_{};
  duration cut_rest_ = std::chrono::seconds(1);  // likewise, for trials of fewer
  instant next_cut_{};
};

}  // namespace coppice::detail::tcp
