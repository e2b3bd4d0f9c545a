// What is behind a prepared call.
#pragma once

#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/job/group_plans.hpp>
#include <coppice/detail/job/started_call.hpp>

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

/// A call that owns all that it refers to, but for its buffers.
struct repeated_call {
  repeated_call(const invocation& given, options chosen)
      : made(given),
        how(std::move(chosen)),
        operator_state(keep_operator(made)),
        members_(given.members.begin(), given.members.end()) {
    made.members = members_;
    std::vector<std::uint64_t>* kept = lists_.data();
    for (std::span<const std::uint64_t>* list :
         {&made.counts, &made.receive_counts, &made.displacements, &made.receive_displacements}) {
      kept->assign(list->begin(), list->end());
      *list = *kept++;
    }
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
  std::array<std::vector<std::uint64_t>, 4> lists_;
};

}  // namespace coppice::detail
