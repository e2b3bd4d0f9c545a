// How processes get into a job that is running. Start-up supplies it.
#pragma once

#include <memory>

namespace coppice::detail {

class job_group;

/// A job's engine and transports have a fixed number of ranks, so a group grows into a new job.
/// Neither function is called with a lock held.
class entrance {
 public:
  virtual ~entrance() = default;

  /// All members ask, but only rank 0 knows.
  virtual bool has_callers(job_group& among) = 0;

  /// All members call it. It returns their job with the callers, or null if that did not start at
  /// this rank. It throws only if the group itself cannot go on.
  virtual std::shared_ptr<job_group> admit(job_group& among) = 0;
};

}  // namespace coppice::detail
