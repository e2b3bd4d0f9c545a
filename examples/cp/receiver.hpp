#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "deleter.hpp"
#include "destination.hpp"
#include "filter.hpp"
#include "holdings.hpp"
#include "intake.hpp"
#include "manifest.hpp"
#include "meter.hpp"
#include "questions.hpp"
#include "report.hpp"
#include "settings.hpp"
#include "staging.hpp"
#include "stash.hpp"
#include "surplus.hpp"
#include "writer_choice.hpp"

namespace cp {

/// One attempt at a copy. Whatever goes wrong on its disk goes into the report. Throws cut_off
/// or locked_out.
class receiver {
 public:
  receiver(chair_line& chair, const settings& asked, intake& coming, rank_report& report,
           meter& progress);

  /// The outcome counts only if the report has no error, and no other receiver writes here.
  outcome run();

 private:
  template <class Step>
  void unless_given_up(Step step);

  void check_offer() const;
  void examine();
  void find_lender();
  void spare_source();
  void pick_writer();
  const destination* prepare();
  void compare(const destination& place, holdings& held);
  bool preview(const destination& place);
  bool write(const destination& place);

  chair_line& chair_;
  const settings& asked_;
  intake& coming_;
  const listing& given_;
  const manifest& tree_;
  rank_report& report_;
  meter& progress_;
  shared_options options_;
  std::vector<filter> filters_;
  write_permit permit_;  // which outlasts all that may change the destination
  std::optional<destination> place_;
  std::unique_ptr<destination> lender_;
  std::optional<surplus> extra_;
  std::optional<staging> stage_;
  std::optional<deleter> deleter_;
  std::shared_ptr<stash> signs_ = std::make_shared<stash>();
};

}  // namespace cp
