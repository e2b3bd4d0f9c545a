// Loads a library without letting it take over the process's signals.
#pragma once

#include <coppice/detail/fabric/headers.hpp>
#include <coppice/formats/detail/loaded_library.hpp>

#include <array>
#include <mutex>

namespace coppice::detail {

/// Undoes whatever is done to the dispositions of signals while it lives.
class signal_keeper {
 public:
  signal_keeper() {
    for (int number = 1; number < count; ++number) ::sigaction(number, nullptr, &before_[number]);
  }

  signal_keeper(const signal_keeper&) = delete;
  signal_keeper& operator=(const signal_keeper&) = delete;

  ~signal_keeper() {
    for (int number = 1; number < count; ++number) {
      struct sigaction now{};
      if (::sigaction(number, nullptr, &now) == 0 && now.sa_handler != before_[number].sa_handler) {
        ::sigaction(number, &before_[number], nullptr);
      }
    }
  }

 private:
  static constexpr int count = NSIG;

  // Or one thread could take the handlers that another's library has just set for the user's own.
  static std::mutex& turns() {
    static std::mutex instance;
    return instance;
  }

  std::lock_guard<std::mutex> turn_{turns()};
  std::array<struct sigaction, count> before_{};
};

}  // namespace coppice::detail
