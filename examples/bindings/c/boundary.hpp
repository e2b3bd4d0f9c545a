// What every function of the C interface does: it checks its pointers, and lets no exception out.
#pragma once

#include "coppice.h"

#include <coppice/communicator.hpp>

#include <algorithm>
#include <chrono>
#include <optional>
#include <span>
#include <string>

struct coppice_comm {
  std::optional<coppice::communicator> inner;  // the handle is made first, as that too may fail
};

struct coppice_request {
  coppice::request inner;
};

namespace coppice_c {

/// Keeps the exception that is being handled as this thread's last error, and returns its code.
int note_error() noexcept;

template <class Work>
int guarded(Work work) noexcept {
  try {
    work();
    return COPPICE_OK;
  } catch (...) {
    return note_error();
  }
}

[[noreturn]] inline void reject(const std::string& cause) {
  throw coppice::error(coppice::errc::invalid_argument, cause);
}

template <class T>
T& required(T* pointer, const char* name) {
  if (!pointer) reject(std::string(name) + " is null");
  return *pointer;
}

template <class T>
std::span<T> array_of(T* first, std::size_t count, const char* name) {
  if (count == 0) return {};
  return {&required(first, name), count};
}

template <class Handle>
auto& communicator_of(Handle* comm) {
  return *required(comm, "the communicator").inner;  // NOLINT(bugprone-unchecked-optional-access)
}

inline coppice::duration duration_of(double seconds, const char* name) {
  if (!(seconds >= 0)) reject(std::string(name) + " is negative, or is not a number");
  const std::chrono::duration<double> given(seconds);
  return given < coppice::forever ? std::chrono::ceil<coppice::duration>(given) : coppice::forever;
}

inline void report(const coppice::received& message, coppice_status* status) {
  if (status) *status = {message.rank, message.key, message.count};
}

}  // namespace coppice_c
