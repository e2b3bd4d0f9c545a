#include "boundary.hpp"

#include <array>
#include <exception>
#include <new>

namespace {

static_assert(COPPICE_INVALID_ARGUMENT == static_cast<int>(coppice::errc::invalid_argument) &&
              COPPICE_CANCELLED == static_cast<int>(coppice::errc::cancelled));

struct last_error {
  std::exception_ptr owner{};  // of the message
  const char* message = "";
  int rank = -1;
};

thread_local last_error latest;

}  // namespace

int coppice_c::note_error() noexcept {
  try {
    throw;
  } catch (const coppice::error& why) {
    latest = {std::current_exception(), why.what(), why.rank()};
    return why.code().value();
  } catch (const std::bad_alloc&) {
    latest = {nullptr, coppice_error_name(COPPICE_NO_MEMORY)};
    return COPPICE_NO_MEMORY;
  } catch (const std::exception& why) {
    latest = {std::current_exception(), why.what()};
  } catch (...) {
    latest = {nullptr, coppice_error_name(COPPICE_EXCEPTION)};
  }
  return COPPICE_EXCEPTION;
}

const char* coppice_error_name(int code) {
  if (code == COPPICE_OK) return "no error";
  if (code == COPPICE_NO_MEMORY) return "out of memory";
  if (code == COPPICE_EXCEPTION) return "an exception was thrown";
  const char* name = "unknown error";
  coppice_c::guarded([&] {
    static const auto names = [] {
      std::array<std::string, COPPICE_CANCELLED + 1> all;
      for (int each = 1; each <= COPPICE_CANCELLED; ++each)
        all[each] = coppice::error_category().message(each);
      return all;
    }();
    if (code > 0 && code <= COPPICE_CANCELLED) name = names[code].c_str();
  });
  return name;
}

const char* coppice_error_message() { return latest.message; }
int coppice_error_rank() { return latest.rank; }
