// The ranks of one communicator, as the engine knows them. All groups of a job share its pipes.
#pragma once

#include <coppice/detail/call/observer.hpp>
#include <coppice/detail/engine/fault.hpp>
#include <coppice/detail/engine/ledger.hpp>

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

namespace coppice::detail {

struct group {
  std::uint64_t id = 0;        // the same at all its members. The whole job's is 0
  std::vector<int> members{};  // their ranks in the job
  int rank = 0;                // this one's, in the group
  ledger calls{};
  std::size_t operations = 0;  // that are under way
  std::size_t callbacks = 0;   // of its requests, that are due or running
  traffic_observer* observer = nullptr;

  std::optional<fault> failure{};
  bool disputed = false;  // a mismatch is about to be explained, so nothing completes
  bool reported = false;  // the user has heard of the failure

  /// Members that have closed it, by their ranks in the job, and their calls if those are known.
  std::map<int, std::optional<ledger::totals>> departed{};
  std::set<std::uint64_t> dependents{};   // groups that are to end with it
  std::vector<std::uint64_t> families{};  // of the groups that were made from it

  /// The rank in the group of a rank in the job, or -1.
  int rank_of(int in_job) const {
    if (in_job >= 0 && in_job < std::ssize(members) && members[in_job] == in_job) return in_job;
    const auto found = std::find(members.begin(), members.end(), in_job);
    return found == members.end() ? -1 : static_cast<int>(found - members.begin());
  }
};

}  // namespace coppice::detail
