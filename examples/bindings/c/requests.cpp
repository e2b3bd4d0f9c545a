#include "boundary.hpp"

#include <memory>
#include <utility>
#include <vector>

using namespace coppice_c;

namespace {

coppice_request*& handle_at(coppice_request** request) { return required(request, "the handle"); }

std::span<coppice_request*> handles_of(coppice_request** requests, int count) {
  if (count < 0) reject("the number of requests is negative");
  return array_of(requests, count, "the list of requests");
}

void finish(coppice_request*& handle, coppice_status* status) {
  const std::unique_ptr<coppice_request> ending(std::exchange(handle, nullptr));
  report({}, status);
  if (!ending) return;
  ending->inner.wait();
  report(ending->inner.status(), status);
}

/// The handles' requests, side by side for a while.
class borrowed_requests {
 public:
  explicit borrowed_requests(std::span<coppice_request*> handles)
      : handles_(handles), all_(handles.size()) {
    exchange();
  }
  borrowed_requests(const borrowed_requests&) = delete;
  borrowed_requests& operator=(const borrowed_requests&) = delete;
  ~borrowed_requests() { exchange(); }

  std::span<coppice::request> all() { return all_; }

 private:
  void exchange() {
    for (std::size_t at = 0; at < all_.size(); ++at) {
      if (handles_[at]) std::swap(handles_[at]->inner, all_[at]);
    }
  }

  std::span<coppice_request*> handles_;
  std::vector<coppice::request> all_;
};

}  // namespace

int coppice_wait(coppice_request** request, coppice_status* status) {
  return guarded([&] { finish(handle_at(request), status); });
}

int coppice_test(coppice_request** request, int* has_ended, coppice_status* status) {
  return guarded([&] {
    coppice_request*& handle = handle_at(request);
    required(has_ended, "the place for the answer") = 0;
    try {
      if (handle && !handle->inner.test()) return;
    } catch (...) {  // NOLINT(bugprone-empty-catch): it has ended, and `finish` throws that again
    }
    *has_ended = 1;
    finish(handle, status);
  });
}

int coppice_wait_any(coppice_request** requests, int count, double seconds, int* index,
                     coppice_status* status) {
  return guarded([&] {
    required(index, "the place for the index") = -1;
    const std::span<coppice_request*> handles = handles_of(requests, count);
    const coppice::duration limit = duration_of(seconds, "the time");
    const std::size_t ended =
        coppice::wait_any_for(borrowed_requests(handles).all(), limit).value_or(handles.size());
    if (ended == handles.size()) return report({}, status);
    *index = static_cast<int>(ended);
    finish(handles[ended], status);
  });
}

int coppice_wait_all(coppice_request** requests, int count, coppice_status* statuses) {
  return guarded([&] {
    std::exception_ptr first;
    for (coppice_request*& handle : handles_of(requests, count)) {
      try {
        finish(handle, statuses ? statuses++ : nullptr);
      } catch (...) {
        if (!first) first = std::current_exception();
      }
    }
    if (first) std::rethrow_exception(first);
  });
}

int coppice_withdraw(coppice_request** request, int* is_withdrawn) {
  return guarded([&] {
    coppice_request*& handle = handle_at(request);
    required(is_withdrawn, "the place for the answer") = 0;
    if (!handle || !handle->inner.withdraw()) return;
    *is_withdrawn = 1;
    delete std::exchange(handle, nullptr);
  });
}

int coppice_cancel(coppice_request** request) {
  return guarded([&] {
    const std::unique_ptr<coppice_request> ending(std::exchange(handle_at(request), nullptr));
    if (ending) ending->inner.cancel();
  });
}
