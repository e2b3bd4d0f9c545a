// One try at the whole copy, among the ranks that are there. A rank's failure ends it with a
// coppice::error, and the next one finds on the disks how far it got.
#pragma once

#include <coppice/communicator.hpp>

#include <atomic>
#include <cstdint>
#include <string>

#include "meter.hpp"
#include "report.hpp"
#include "settings.hpp"
#include "source.hpp"

namespace cp {

/// Rank 0's part. With no source, it passes on the report's error.
void give(coppice::communicator& comm, const settings& asked, source* from, rank_report& report,
          std::atomic<std::uint64_t>& bytes_sent, meter& progress);

struct taken {
  std::string source{};  // rank 0's argument
  bool dry_run = false;
  bool in_place = false;  // as this rank knows if it wrote the copy itself
};

/// Every other rank's part.
taken take(coppice::communicator& comm, const settings& asked, rank_report& report,
           std::uint64_t& bytes_received, meter& progress);

}  // namespace cp
