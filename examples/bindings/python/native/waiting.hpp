// How the binding waits: never with the GIL, and never for long without looking for signals.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <chrono>
#include <future>
#include <thread>
#include <utility>

namespace binding {

namespace nb = nanobind;

/// The longest that a signal's handler has to wait.
inline constexpr std::chrono::milliseconds slice{50};

class without_gil {
 public:
  without_gil() = default;
  without_gil(const without_gil&) = delete;
  without_gil& operator=(const without_gil&) = delete;

  /// Before version 3.14, an interpreter that is exiting ends a daemon thread by unwinding its
  /// stack, which would abort the process here. Later ones put it to sleep, as this does.
  ~without_gil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) ::pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

/// For a call that has no non-blocking form. If a signal's handler raises, the work goes on in the
/// background, so it must own all that it uses.
template <class Work>
auto interruptibly(Work work) {
  std::packaged_task task(std::move(work));
  std::future result = task.get_future();
  std::thread(std::move(task)).detach();
  for (;;) {
    if (const without_gil free; result.wait_for(slice) == std::future_status::ready) break;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  return result.get();
}

}  // namespace binding
