#pragma once

#include <coppice/communicator.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "deleter.hpp"
#include "destination.hpp"
#include "filter.hpp"
#include "holdings.hpp"
#include "manifest.hpp"
#include "meter.hpp"
#include "report.hpp"
#include "settings.hpp"
#include "staging.hpp"
#include "surplus.hpp"

namespace cp {

/// What rank 0 tells all others, beside the tree.
struct offer {
  shared_options options;
  std::string source;  // its argument
  filter rules;
  bool is_whole = false;  // all that is not excluded was listed, and may be read
  std::uint64_t overlap_token = 0;
  std::uint64_t writer_token = 0;
};

/// One attempt at a rank other than 0. Whatever goes wrong on its disk goes into the report, and it
/// still takes each step with the others.
class receiver {
 public:
  receiver(coppice::communicator& comm, const settings& asked, const offer& given,
           const manifest& tree, rank_report& report, meter& progress);

  /// Returns whether this rank wrote a whole copy.
  bool run(std::uint64_t& bytes_received);

 private:
  template <class Step>
  void unless_given_up(Step step);

  void check_offer() const;
  void examine();
  void find_lender();
  void spare_source();
  void pick_writer();
  const destination* prepare();
  bool write(const destination& place, std::uint64_t& bytes_received);

  coppice::communicator& comm_;
  const settings& asked_;
  const offer& given_;
  const manifest& tree_;
  rank_report& report_;
  meter& progress_;
  shared_options options_;
  std::vector<filter> filters_;
  std::optional<destination> place_;
  std::unique_ptr<destination> lender_;
  std::optional<surplus> extra_;
  std::optional<staging> stage_;
  std::optional<deleter> deleter_;
};

}  // namespace cp
