// Loads a library without letting it take over the process's signals.
#pragma once

#include <coppice/detail/fabric/headers.hpp>
#include <coppice/error.hpp>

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

/// It is never unloaded: both libraries leave threads and hooks behind.
class loaded_library {
 public:
  explicit loaded_library(const char* name)
      : name_(name), handle_(::dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
    if (!handle_) fail(errc::unsupported, {name, " cannot be loaded: ", ::dlerror()});
  }

  void* find(const char* symbol) const {
    void* const found = ::dlsym(handle_, symbol);
    if (!found) fail(errc::unsupported, {name_, " is too old: it has no ", symbol});
    return found;
  }

 private:
  const char* name_;
  void* handle_;
};

/// Declares a member that stands for the C function of that name, in a struct with a `library`.
#define COPPICE_DETAIL_IMPORT(name) \
  decltype(&::name) const name = reinterpret_cast<decltype(&::name)>(library.find(#name))

}  // namespace coppice::detail
