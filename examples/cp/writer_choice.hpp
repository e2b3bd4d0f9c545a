// Picks one writer among the ranks that share a destination.
#pragma once

#include <coppice/communicator.hpp>

#include <cstdint>

#include "destination.hpp"
#include "digest.hpp"
#include "report.hpp"
#include "surplus.hpp"

namespace cp {

struct candidate {
  const destination* place = nullptr;  // null if this rank will not write
  surplus* extra = nullptr;            // in which other ranks' destinations get refused
  bool replaces_top = false;           // so its claim lies beside that
  digest terms{};                      // of deleting, on which those who share must agree
};

/// Sets the report's `written_by`, or else its `error`. Every rank calls it.
void choose_writer(coppice::communicator& comm, const candidate& me, std::uint64_t token,
                   rank_report& report);

}  // namespace cp
