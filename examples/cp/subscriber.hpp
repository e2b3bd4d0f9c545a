#pragma once

#include <future>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "agent.hpp"
#include "chair.hpp"
#include "intake.hpp"
#include "report.hpp"
#include "settings.hpp"
#include "writer_choice.hpp"

namespace cp {

/// A receiver's part: it takes one edition, or if the job stands, each that comes.
class subscriber final : public agent {
 public:
  /// `number` is the one with which it was launched, if it came too late for that.
  subscriber(coppice::communicator comm, const settings& asked, std::optional<int> number,
             joiner join);
  ~subscriber() override { stop(); }

  /// How it went here if this copy is complete, or else for all. With --stay it never returns.
  outcome run();

 private:
  // On the main thread.
  std::shared_ptr<intake> await_edition();
  void take(intake& coming);
  chair_line line_for(const intake& coming);
  outcome copy(intake& coming, rank_report& report);
  std::optional<outcome> await_writer(intake& coming, int writer);
  void await_lock(intake& coming, const locked_out& why, instant since);
  void retry_once_unlocked();
  bool await_unlocking(lock& held, const descriptor& file, const std::function<bool()>& gives_up);
  answer ask(const intake& coming, const question& asked);
  void reach(const intake& coming, stage step, outcome result);
  outcome conclude();

  // With the lock.
  void settle_in() override;
  void hear(const letter& came) override;
  void work() override;
  void give_up(const std::string& cause) override;
  void greet();
  void adopt(const edition& head);
  void hear_status(const letter& came);
  void look_for_claim(const letter& came);
  void tell_chair(letter message);
  int chair_rank() const;
  bool has_source() const;
  std::string source_lost() const;

  const settings& asked_;
  rank_report report_;                       // of the last edition that was taken
  std::string source_;                       // its argument
  std::shared_ptr<descriptor> lock_in_way_;  // if that was given up for it

  std::shared_ptr<intake> latest_;
  bool is_due_ = false;           // it is yet to be taken
  bool was_cut_off_ = false;      // so another job may have the rest
  std::string loss_;              // why the source is gone
  std::map<topic, letter> told_;  // what another chair would need to hear
  int told_to_ = -1;
  bool has_greeted_ = false;
  std::uint64_t questions_ = 0;
  std::optional<answer> answer_;
  instant repeat_at_{};
  std::shared_ptr<const seat> seat_;
  std::list<std::pair<letter, std::future<sighting>>> looks_;
  std::optional<std::pair<outcome, outcome>> verdict_;  // here, and for all
  std::unique_ptr<chair> deputy_;  // for when this rank leads, and the publisher has gone
  std::map<int, status> others_;
};

}  // namespace cp
