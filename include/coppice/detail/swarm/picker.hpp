// Chooses whom one rank asks for chunks, and when. It has no I/O and no clock.
//
// What a neighbour has comes from there. For the rest, a rank takes on a duty, and asks another
// site for the chunk that the fewest sites have.
#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/swarm/census.hpp>
#include <coppice/detail/swarm/chunk_set.hpp>
#include <coppice/detail/swarm/duties.hpp>
#include <coppice/detail/swarm/notes.hpp>
#include <coppice/detail/swarm/request_window.hpp>
#include <coppice/detail/swarm/wish_list.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

namespace coppice::detail::swarm {

struct picker_settings {
  struct site {
    duration round_trip{0};
    duration first_wait{0};  // what its first chunk may be expected to take
  };

  chunk_id chunks = 0;
  int me = 0;
  std::vector<int> site_of{};
  std::vector<site> sites{};
  std::size_t most_requests = 1;  // but for those that have stalled
  duration patience{0};
  duration introduction = forever;
  bool on_demand = false;
  bool is_sparse = false;  // see `mesh`
  bool is_outer = false;
  std::vector<int> reticence{};  // by rank, or else 1
};

struct decision {
  using verb = note::verb;

  verb what = verb::request;  // any other is for the journal
  chunk_id chunk = 0;
  int source = -1;  // of a request
};

class picker {
 public:
  explicit picker(picker_settings given)
      : how_(std::move(given)),
        census_(how_.chunks, how_.me, how_.site_of),
        duties_(census_, how_.me, how_.site_of.size()),
        wishes_(census_, duties_, how_.me, how_.site_of.size(), how_.on_demand) {
    how_.reticence.resize(how_.site_of.size(), 1);
    for (const picker_settings::site& each : how_.sites)
      routes_.push_back({{2, each.round_trip}, each.first_wait});
    for (const int site : how_.site_of) sources_.push_back({{1, how_.sites[site].round_trip}});
  }

  const chunk_set& held(int rank) const { return census_.held(rank); }
  const chunk_set& mine() const { return held(how_.me); }
  bool is_near(int rank) const { return census_.is_near(rank); }
  duration round_trip_to(int rank) const { return how_.sites[census_.site_of(rank)].round_trip; }

  /// How long it and this rank may be silent to each other.
  duration silence_of(int rank) const { return how_.reticence[rank] * how_.patience; }

  /// All that follows happens at this time, which starts at 0.
  void set_time(duration now) { now_ = now; }

  // What ranks say. The first two are for this rank as well.

  void gain(int rank, chunk_id chunk) {
    census_.gain(rank, chunk);
    if (rank == how_.me) last_gain_ = now_;
    wishes_.note_gain(rank, chunk);
  }

  void drop(int rank, chunk_id chunk) {
    census_.drop(rank, chunk);
    wishes_.look_again(chunk);
  }

  /// These two are of this rank, and count only if it fetches on demand.
  void want(chunk_id chunk) {
    if (wishes_.lacking() == 0) began_wanting_ = now_;
    wishes_.want(chunk);
  }

  void forgo(chunk_id chunk) { wishes_.forgo(chunk); }

  /// It means to fetch the only copy, so the source had better give out something else.
  /// What goes to a neighbour of the source has not left their site, so the two count apart.
  void seek(int rank, chunk_id chunk, bool near) { wishes_.note_seeker(rank, chunk, near); }

  /// It may be this rank.
  void rest(int rank, bool rests) {
    census_.set_fetching(rank, !rests && !sources_[rank].retired && !sources_[rank].lost);
  }

  /// A claim may follow the word that its rank has failed, and would then never be released.
  void claim(int rank, chunk_id chunk) {
    if (!sources_[rank].retired) census_.claim(rank, chunk);
  }

  void release(int rank, chunk_id chunk) {
    if (census_.release(rank, chunk) && !census_.covered().contains(chunk))
      wishes_.look_again(chunk);
  }

  /// It has heard so many of this rank's claims.
  void confirm(int rank, std::uint32_t claims) { duties_.confirm(rank, claims); }

  void hear(int rank) { sources_[rank].heard = now_; }

  /// It has named all that it began with. It may be this rank.
  void introduce(int rank) { sources_[rank].introduced = true; }

  /// It fetches no more, but still serves. It may be this rank.
  void retire(int rank) {
    census_.set_fetching(rank, false);
    if (std::exchange(sources_[rank].retired, true) || !is_near(rank)) return;
    const chunk_set& claims = census_.claims(rank);
    for (chunk_id chunk = claims.next(0); chunk < claims.size(); chunk = claims.next(chunk))
      release(rank, chunk);
  }

  void lose(int rank) {
    source& from = sources_[rank];
    from.lost = true;
    census_.set_fetching(rank, false);
    for (const asked& each : std::exchange(from.requests, {})) {
      if (each.counted_on) give_up(each.chunk);
    }
    judge(rank);
  }

  // What becomes of requests, which each source answers in order.

  /// The answer is here, so any further delay is this rank's own.
  void excuse(int rank) { sources_[rank].excused = now_; }

  /// The oldest request is answered. If that was of use, `gain` has come first.
  void deliver(int rank) {
    source& from = sources_[rank];
    route& way = routes_[census_.site_of(rank)];
    const asked oldest = from.requests.front();
    from.requests.pop_front();
    if (oldest.counted_on) give_up(oldest.chunk);
    from.window.note_delivery(now_);
    way.window.note_delivery(now_);
    // One that was frozen says nothing about its route.
    const duration waited = std::min(now_ - from.waits_since, limit_of(way));
    way.usual_wait += (waited - way.usual_wait) / 4;
    from.waits_since = from.heard = now_;
    if (is_near(rank)) last_near_delivery_ = now_;
    for (asked& each : from.requests) {
      if (each.counted_on || !wishes_.is_wanted(each.chunk)) continue;
      each.counted_on = true;
      take_on(rank, each.chunk);
    }
  }

  /// What to tell other ranks now, in this order.
  std::vector<decision> decide() {
    take_stock();
    for (int rank = 0; rank < std::ssize(sources_); ++rank) {
      if (rank != how_.me && !sources_[rank].lost) judge(rank);
    }
    settle_bids();
    if (census_.fetches(how_.me)) fill_windows();
    return std::exchange(decisions_, {});
  }

  /// When a bid stops waiting for its confirmations.
  duration next_decision() const { return duties_.next_due(); }

  /// Whether nothing is under way, and no rank is known to have anything that this one lacks.
  bool is_exhausted() const {
    // What it lacks may be on its way from ranks that it cannot ask.
    if (how_.is_sparse && now_ - last_gain_ < 10 * how_.patience) return false;
    for (int rank = 0; rank < std::ssize(sources_); ++rank) {
      const source& from = sources_[rank];
      if (rank == how_.me || from.lost) continue;
      if (!from.introduced || from.load() > 0) return false;
      if (!how_.on_demand && held(rank).count() > mine().count()) return false;
    }
    for (int rank = 0; rank < std::ssize(sources_); ++rank) {
      for (chunk_id word = 0; !sources_[rank].lost && word < mine().words(); ++word) {
        if ((held(rank).word(word) & wishes_.lacking_in(word)) != 0) return false;
      }
    }
    return true;
  }

  /// Whether it is silent, or has less than most ranks had a while ago.
  bool lags(int rank) const {
    return census_.fetches(rank) && (is_silent(rank) || held(rank).count() < usual_count_);
  }

 private:
  struct asked {
    chunk_id chunk;
    bool counted_on = true;  // or else it is sought elsewhere too
  };

  struct source {
    request_window window;
    std::deque<asked> requests{};
    std::size_t bids = 0;
    duration heard{0};
    duration waits_since{0};
    duration excused{0};
    chunk_id last_count = 0;  // of its chunks, when stock was last taken
    bool introduced = false;
    bool retired = false;
    bool lost = false;

    std::size_t load() const { return requests.size() + bids; }
  };

  /// The ranks of a site share a route, so they share a window too.
  struct route {
    request_window window;
    duration usual_wait;
    std::size_t load = 0;
    std::size_t topped_up = 0;  // the load after its last request
    duration last_served{0};    // when a partner was busy, or the site had nothing to give
    bool is_draining = false;
  };

  int own_site() const { return census_.site_of(how_.me); }
  const std::vector<int>& locals() const { return census_.members(own_site()); }
  duration limit_of(const route& way) const { return how_.patience + 4 * way.usual_wait; }

  bool is_silent(int rank) const {
    return rank != how_.me && now_ - sources_[rank].heard > silence_of(rank) + round_trip_to(rank);
  }

  // Ranks that lag.

  /// Ranks are compared with what others had one to two patiences ago.
  void take_stock() {
    if (now_ < next_stock_) return;
    next_stock_ = now_ + how_.patience;
    std::vector<chunk_id> counts;
    chunk_id best_local = 0;
    for (int rank = 0; rank < std::ssize(sources_); ++rank) {
      const chunk_id then = std::exchange(sources_[rank].last_count, held(rank).count());
      if (sources_[rank].lost) continue;
      counts.push_back(then);
      if (is_near(rank)) best_local = std::max(best_local, then);
    }
    duties_.set_pace(best_local);
    const auto middle = counts.begin() + (std::ssize(counts) - 1) / 2;
    std::nth_element(counts.begin(), middle, counts.end());
    usual_count_ = *middle;
  }

  void judge(int rank) {
    source& from = sources_[rank];
    const duration waited = now_ - std::max(from.waits_since, from.excused);
    const bool stalled =
        !from.requests.empty() && waited > limit_of(routes_[census_.site_of(rank)]);
    const bool usable = !from.lost && !stalled && !is_silent(rank);
    if (usable != census_.is_usable(rank)) {
      census_.set_usable(rank, usable);
      for (chunk_id word = 0; !usable && is_near(rank) && word < mine().words(); ++word)
        wishes_.look_again(word * chunk_set::word_size);
    }
    if (!stalled) return;
    for (asked& each : from.requests) {
      const bool elsewhere =
          census_.spread(each.chunk) > 0 || census_.covered().contains(each.chunk);
      if (elsewhere && std::exchange(each.counted_on, false)) give_up(each.chunk);
    }
  }

  // Duties.

  /// If the usual ones bring nothing for long, anyone may try.
  bool is_fetcher() const {
    if (how_.is_outer)
      return now_ - std::max(last_near_delivery_, began_wanting_) > 5 * how_.patience;
    return duties_.is_fetcher() || now_ - last_gain_ > 10 * how_.patience;
  }

  /// A rank that is busy catching up with its neighbours would keep them waiting.
  bool may_take_duties() const {
    if (!is_fetcher()) return false;
    if (duties_.is_behind(how_.me) && routes_[own_site()].load > 0) return false;
    if (now_ > how_.introduction) return true;
    // Its neighbours may need the same before they can tell what they have.
    if (how_.on_demand && !sources_[how_.me].introduced) return true;
    return std::all_of(locals().begin(), locals().end(), [&](int rank) {
      return rank == how_.me || sources_[rank].introduced || !census_.is_usable(rank);
    });
  }

  void take_on(int rank, chunk_id chunk) {
    wishes_.begin(chunk);
    if (is_near(rank) || sources_[how_.me].retired || !duties_.has_rivals()) return;
    census_.claim(how_.me, chunk);
    decisions_.push_back({decision::verb::claim, chunk});
    duties_.note_claim();
  }

  void give_up(chunk_id chunk) {
    wishes_.end(chunk);
    if (census_.release(how_.me, chunk)) decisions_.push_back({decision::verb::release, chunk});
  }

  void settle_bids() {
    const auto is_of_use = [&](const duties::bid& made) {
      return census_.fetches(how_.me) && wishes_.is_lacking(made.chunk) &&
             census_.is_usable(made.source) && held(made.source).contains(made.chunk);
    };
    duties_.settle(now_, is_of_use, [&](const duties::bid& made, bool is_won) {
      --sources_[made.source].bids;
      is_won ? request(made.source, made.chunk) : give_up(made.chunk);
    });
  }

  // Requests.

  void request(int rank, chunk_id chunk) {
    source& from = sources_[rank];
    if (from.requests.empty()) from.waits_since = now_;
    from.requests.push_back({chunk});
    decisions_.push_back({decision::verb::request, chunk, rank});
  }

  void fill_windows() {
    std::size_t total = 0;
    for (int site = 0; site < census_.sites(); ++site) {
      route& way = routes_[site];
      way.load = 0;
      for (const int rank : census_.members(site)) {
        if (census_.is_usable(rank)) way.load += sources_[rank].load();
      }
      // Each message wakes threads at both ends, so a long queue is topped up several at a time.
      way.is_draining = way.load >= 32 && 8 * way.load > 7 * way.topped_up;
      total += way.load;
    }
    const std::size_t most = how_.most_requests;
    const std::size_t most_near = census_.sites() > 1 ? ceil_div(most, 2) : most;
    while (total < most && routes_[own_site()].load < most_near && ask(own_site())) ++total;
    if (!may_take_duties()) return;
    for (int in_vain = 0; total < most && in_vain < census_.sites();) {
      turn_ = (turn_ + 1) % census_.sites();
      const bool went = turn_ != own_site() && ask(turn_);
      in_vain = went ? 0 : in_vain + 1;
      total += went ? 1 : 0;
    }
  }

  /// Asks the site for one more chunk, if it can.
  bool ask(int site) {
    route& way = routes_[site];
    if (way.is_draining || way.window.fullness(way.load, now_) > 1 || would_come_last(site))
      return false;
    const std::vector<int> choice = sources_in(site);
    for (int rank = least_busy(choice); rank >= 0; rank = least_busy(choice)) {
      const std::optional<chunk_id> chunk =
          wishes_.next_at(rank, sources_[rank].load(), [&](chunk_id sought) {
            decisions_.push_back(
                {is_near(rank) ? decision::verb::seek_near : decision::verb::seek, sought});
          });
      if (!chunk) continue;
      way.topped_up = ++way.load;
      take_on(rank, *chunk);
      if (site == own_site() || duties_.is_home_of(*chunk) || !duties_.has_rivals()) {
        request(rank, *chunk);
      } else {
        ++sources_[rank].bids;
        duties_.add_bid(rank, *chunk, now_ + how_.patience / 4);
      }
      return true;
    }
    return false;
  }

  /// Whether one more chunk from that site would come after all else that this rank lacks.
  bool would_come_last(int site) const {
    const route& way = routes_[site];
    const double own = way.window.rate(now_);
    if (site == own_site() || way.load == 0 || own == 0) return false;
    double all = 0;
    for (const route& each : routes_) all += each.window.rate(now_);
    return static_cast<double>(way.load + 1) / own > wishes_.lacking() / all;
  }

  /// Of another site, the partners; or all, once only the others have had anything for a while.
  std::vector<int> sources_in(int site) {
    const std::vector<int>& all = census_.members(site);
    if (site == own_site()) return all;
    const std::vector<int> partners = duties_.partners_in(site);
    const auto is_busy = [&](int rank) { return sources_[rank].load() > 0; };
    const auto has_some = [&](int rank) {
      return census_.is_usable(rank) && wishes_.has_some(rank);
    };
    duration& served = routes_[site].last_served;
    const auto are_of_no_use = [&] { return now_ - served > how_.patience / 2; };
    if (std::ranges::any_of(partners, is_busy) ||
        (!are_of_no_use() && std::ranges::none_of(all, has_some)))
      served = now_;
    return are_of_no_use() ? all : partners;
  }

  /// Of those with room and leads, or -1. Ranks break ties differently, which spreads their load.
  int least_busy(std::span<const int> ranks) const {
    std::tuple<double, std::uint64_t, int> best{1, 0, -1};
    for (const int rank : ranks) {
      const source& from = sources_[rank];
      if (rank == how_.me || !wishes_.has_leads(rank) || !census_.is_usable(rank)) continue;
      best = std::min(best, {from.window.fullness(from.load(), now_), mix(how_.me, rank), rank});
    }
    return std::get<2>(best);
  }

  picker_settings how_;
  census census_;
  duties duties_;
  wish_list wishes_;
  std::vector<source> sources_;
  std::vector<route> routes_;
  std::vector<decision> decisions_;
  int turn_ = 0;
  duration now_{0};
  duration last_gain_{0};
  duration last_near_delivery_{0};
  duration began_wanting_{0};
  duration next_stock_{0};
  chunk_id usual_count_ = 0;
};

}  // namespace coppice::detail::swarm
