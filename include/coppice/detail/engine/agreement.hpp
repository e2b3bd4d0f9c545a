// The rounds in which a group's members agree, and whom they have left behind.
#pragma once

#include <coppice/detail/engine/agreement_round.hpp>
#include <coppice/detail/engine/departures.hpp>
#include <coppice/detail/engine/failure_detector.hpp>
#include <coppice/detail/engine/notices.hpp>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <vector>

namespace coppice::detail {

class agreement {
 public:
  agreement(const engine_context& context, peer_table& peers, group_table& groups,
            departures& leaving, failure_detector& detector)
      : context_(context),
        peers_(peers),
        groups_(groups),
        departures_(leaving),
        detector_(detector),
        left_behind_(context.net.size()) {}

  /// The group's `number`-th round.
  std::shared_ptr<const agreement_round> begin(const group& among, std::uint32_t number,
                                               const agreement_terms& terms,
                                               const losses& earlier) {
    const std::shared_ptr<agreement_round> round = round_of({among.id, 0, number});
    open_.push_back(round);
    round->begin(among, terms, earlier);
    detector_.note_activity();
    return round;
  }

  bool idle() const { return open_.empty(); }

  instant next_deadline() const {
    instant next = instant::max();
    for (const auto& round : open_) next = std::min(next, round->next_beat());
    return next;
  }

  /// Returns whether a round has ended.
  bool advance() {
    const bool accused =
        std::any_of(accusations_.begin(), accusations_.end(),
                    [&](const auto& each) { return each.what.rank == context_.rank; });
    const auto ended = std::erase_if(open_, [&](const std::shared_ptr<agreement_round>& round) {
      // Longer than for a call, since giving up on one leader after another moves no data.
      if (detector_.standstill() / 4 >= context_.settings.timeout) round->break_off();
      if (!round->advance(accused)) return false;
      const ballot& result = round->result();
      for (int rank = 0; round->is_decided() && rank < context_.net.size(); ++rank) {
        if (result.lost.silent.has(rank) && !result.held.survivors.has(rank))
          left_behind_.add(rank);
      }
      return true;
    });
    if (ended == 0) return false;
    for (notices::notice& each : std::exchange(accusations_, {})) take_accusation(std::move(each));
    return true;
  }

  void take_ballot(peer& from) {
    const operation_id id = from.in.header.id();
    const auto kind = static_cast<ballot_kind>(from.in.header.stream);
    const auto known = rounds_.find(id);
    if (groups_.has_closed(id.group) && (known == rounds_.end() || !known->second->has_ended()))
      return departures_.turn_away(from, id.group);
    round_of(id)->take(from, kind);
  }

  void note_alive(int rank) {
    for (const auto& round : open_) round->note_alive(rank);
  }

  /// Of a rank that another has found silent. The other side of a cut says so of this one, and its
  /// word may arrive long after. So while a round runs, the round decides whom to believe.
  void take_accusation(notices::notice news) {
    // One that has since ended may have been on the side that went on.
    const fault* const gone = groups_.casualty(news.sender);
    if (left_behind_.has(news.sender) ||
        (gone && (gone->is_silence() || news.what.rank != context_.rank)))
      return;
    const bool waits = std::any_of(open_.begin(), open_.end(), [&](const auto& round) {
      return round->has_member(news.sender) && round->has_member(news.what.rank);
    });
    if (!waits) return groups_.expel(std::move(news.what));
    constexpr std::size_t most_kept = 4096;
    if (accusations_.size() < most_kept) accusations_.push_back(std::move(news));
  }

 private:
  std::shared_ptr<agreement_round> round_of(operation_id id) {
    constexpr std::size_t most_kept = 256;
    if (const auto found = rounds_.find(id); found != rounds_.end()) return found->second;
    if (by_age_.size() >= most_kept) {
      const operation_id oldest = by_age_.front();
      by_age_.pop_front();
      rounds_.at(oldest)->is_under_way() ? by_age_.push_back(oldest) : void(rounds_.erase(oldest));
    }
    auto made = std::make_shared<agreement_round>(context_, peers_, groups_, detector_.epoch(), id);
    rounds_.emplace(id, made);
    by_age_.push_back(id);
    return made;
  }

  const engine_context& context_;
  peer_table& peers_;
  group_table& groups_;
  departures& departures_;
  failure_detector& detector_;
  std::map<operation_id, std::shared_ptr<agreement_round>> rounds_;
  std::deque<operation_id> by_age_;
  std::vector<std::shared_ptr<agreement_round>> open_;
  rank_set left_behind_;
  std::vector<notices::notice> accusations_;  // that wait for a round to end
};

}  // namespace coppice::detail
