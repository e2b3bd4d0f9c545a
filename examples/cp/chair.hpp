#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "post.hpp"
#include "progress_view.hpp"
#include "questions.hpp"
#include "report.hpp"

namespace cp {

/// Answers the receivers of one edition, and collects their reports. It waits only briefly for any
/// one of them. Ranks go by their job ranks here.
class chair {
 public:
  using sender = std::function<void(int rank, letter)>;

  /// Looks for the claims of these ranks in the source, on another thread.
  using searcher = std::function<std::future<std::string>(std::uint64_t token,
                                                          std::vector<std::int64_t> numbers)>;

  explicit chair(sender send) : send_(std::move(send)) {}

  /// The source does this. Until then, and at a rank that stands in for it, all ranks are late.
  void open(searcher look_in_source, std::uint64_t token);

  void admit(int rank);
  void dismiss(int rank);
  void note_missed(int number, std::string host, std::string cause);

  /// By the letter in which the post says so.
  void lose(const letter& came);

  void hear(int rank, const letter& came);
  void note_heard(int rank);
  bool has_heard(int rank) const {
    return ranks_.contains(rank) && ranks_.at(rank).said.process != 0;
  }

  /// Does what has become due.
  void work();

  bool has_all_reports() const;

  /// Whether the reports have changed since the last time.
  bool has_news() { return std::exchange(has_news_, false); }

  /// Adds the destinations to a summary that has the source, and judges them all.
  void sum_up(summary& all) const;
  std::vector<progress_view::row> rows() const;

  /// Tells each rank how it went for it and for all.
  void send_verdicts(const summary& all);

 private:
  struct attendee {
    status said{};
    rank_report report{};
    instant heard = now();
    bool is_late = false;
    bool has_reported = false;
    bool may_wake = false;    // it was lost only by its silence
    bool had_seat = false;    // when it was lost
    std::uint64_t asked = 0;  // the number of its last question
    std::optional<question> waits{};
    std::optional<letter> answered{};

    bool is_present() const { return report.attendance == rank_report::presence::present; }
  };

  struct search {
    std::map<int, std::uint64_t> askers;
    std::future<std::string> found;
  };

  /// Of one late rank's claim.
  struct inquiry {
    int asker = 0;
    std::uint64_t id = 0;
    surroundings around{};
    instant began = now();
    std::set<int> awaited{};
    std::set<int> unheard{};  // those, and the writers that were not even asked
    answer result{};

    void weigh(sighting seen, const status& writer, const status& late);
  };

  void hear_status(int rank, const letter& came);
  bool is_silent(const attendee& one) const;
  bool is_replaced(int rank) const;
  void hear_sighting(int rank, const letter& came);
  void reply(int rank, const answer& given);
  void tend_gate();
  void open_gate(const std::vector<int>& there);
  void start_search(const std::vector<int>& askers, std::uint64_t token);
  void answer_alone(int rank, const question& asked);
  void begin_inquiry(int rank, const question& asked);
  answer conclude(inquiry& over) const;
  void tend_inquiry();

  sender send_;
  searcher search_;
  std::uint64_t token_ = 0;
  std::map<int, attendee> ranks_;
  std::set<std::pair<int, int>> numbered_;  // each of those, after its number
  std::map<int, rank_report> missed_;       // by their numbers
  query gate_ = query::search;              // the next to open, or past them all
  std::optional<instant> first_at_gate_;
  instant waits_since_{};  // then, or since the last of a crowd came
  std::size_t at_gate_ = 0;
  std::list<search> searches_;
  std::optional<inquiry> inquiry_;
  std::uint64_t inquiries_ = 0;
  bool has_news_ = true;
};

}  // namespace cp
