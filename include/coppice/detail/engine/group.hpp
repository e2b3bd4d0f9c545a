// The ranks of one communicator, as the engine knows them. All groups of a job share its pipes.
#pragma once

#include <coppice/detail/engine/ledger.hpp>
#include <coppice/detail/engine/observer.hpp>
#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/error.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace coppice::detail {

/// Why a communicator ended.
struct fault {
  errc code = errc::peer_failed;
  int rank = -1;  // in the job
  std::string cause{};
  bool fatal = false;  // to that rank, and so to every group that has it
  bool second_hand = false;
};

struct group {
  std::uint64_t id = 0;        // the same at all its members. The whole job's is 0
  std::vector<int> members{};  // their ranks in the job
  int rank = 0;                // this one's, in the group
  ledger calls{};
  std::optional<fault> failure{};
  bool disputed = false;  // a mismatch is about to be explained, so nothing completes
  bool told = false;      // other members have been sent the failure
  bool reported = false;  // and so has the user
  std::size_t operations = 0;
  traffic_observer* observer = nullptr;

  /// The rank in the group of a rank in the job, or -1.
  int rank_of(int in_job) const {
    if (in_job >= 0 && in_job < std::ssize(members) && members[in_job] == in_job) return in_job;
    const auto found = std::find(members.begin(), members.end(), in_job);
    return found == members.end() ? -1 : static_cast<int>(found - members.begin());
  }
};

}  // namespace coppice::detail
