#pragma once

#include <cstdint>
#include <mutex>

namespace cp {

enum class phase : std::uint8_t { preparing, comparing, sending, receiving, finishing, hook, done };

inline const char* name_of(phase step) {
  switch (step) {
    case phase::preparing:
      return "preparing";
    case phase::comparing:
      return "comparing";
    case phase::sending:
      return "sending";
    case phase::receiving:
      return "receiving";
    case phase::finishing:
      return "finishing";
    case phase::hook:
      return "hook";
    default:
      return "done";
  }
}

/// How far this rank has come. Another thread may read it.
class meter {
 public:
  struct reading {
    std::uint64_t bytes = 0;
    std::uint64_t total = 0;
    std::uint64_t step = 0;  // a phase, widened so that no padding is sent

    bool operator==(const reading&) const = default;
  };

  void begin(phase step, std::uint64_t total) {
    const std::scoped_lock lock(mutex_);
    now_ = {0, total, static_cast<std::uint64_t>(step)};
  }

  /// For a phase with no bytes of its own. The last counts stay.
  void enter(phase step) {
    const std::scoped_lock lock(mutex_);
    now_.step = static_cast<std::uint64_t>(step);
  }

  void advance(std::uint64_t bytes) {
    const std::scoped_lock lock(mutex_);
    now_.bytes += bytes;
  }

  void reach(std::uint64_t bytes) {
    const std::scoped_lock lock(mutex_);
    now_.bytes = bytes;
  }

  reading read() const {
    const std::scoped_lock lock(mutex_);
    return now_;
  }

 private:
  mutable std::mutex mutex_;
  reading now_;
};

}  // namespace cp
