#pragma once

#include <coppice/detail/engine/group.hpp>
#include <coppice/detail/engine/operation.hpp>
#include <coppice/request.hpp>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <string_view>
#include <system_error>
#include <thread>

namespace coppice::detail {

/// One call of the user's, which is one or more of the engine's operations.
struct ticket {
  std::string_view name{};
  std::size_t unfinished = 0;
  std::exception_ptr thrown{};
  std::error_code code{};
  received message{};
  bool dismissed = false;  // a receive that has ended unmatched, in a group that goes on

  // A request's.
  std::shared_ptr<group> among{};
  std::uint64_t handle = 0;
  operation* last_part = nullptr;  // while it runs: the receive, if there is one
  std::unique_ptr<callback> next{};
  std::thread::id calling{};         // the thread that is in the callback
  std::shared_ptr<ticket> itself{};  // until it has ended
  std::shared_ptr<ticket> behind{};  // in the queue of callbacks
};

}  // namespace coppice::detail
