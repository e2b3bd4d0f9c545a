// What is behind a prepared call.
#pragma once

#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/job/group_plans.hpp>
#include <coppice/detail/job/started_call.hpp>

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace coppice::detail {

/// A call that owns all that it refers to, but for its buffers.
struct repeated_call {
  repeated_call(const invocation& given, options chosen)
      : made(given),
        how(std::move(chosen)),
        operator_state(keep_operator(made)),
        members_(given.members.begin(), given.members.end()),
        counts_(given.counts.begin(), given.counts.end()),
        receive_counts_(given.receive_counts.begin(), given.receive_counts.end()) {
    made.members = members_;
    made.counts = counts_;
    made.receive_counts = receive_counts_;
  }

  repeated_call(const repeated_call&) = delete;
  repeated_call& operator=(const repeated_call&) = delete;

  invocation made;
  options how;
  std::shared_ptr<void> operator_state;
  kept_plan plan;
  std::shared_ptr<started_call> last;

 private:
  std::vector<int> members_;
  std::vector<std::uint64_t> counts_;
  std::vector<std::uint64_t> receive_counts_;
};

}  // namespace coppice::detail
