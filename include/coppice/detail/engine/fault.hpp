#pragma once

#include <coppice/error.hpp>

#include <string>

namespace coppice::detail {

/// Why a communicator ended.
struct fault {
  errc code = errc::peer_failed;
  int rank = -1;  // in the job
  std::string cause{};
  bool fatal = false;  // to that rank, and so to every group that has it
  bool second_hand = false;

  /// The rank may be alive, on the other side of a cut.
  bool is_silence() const { return fatal && code == errc::timed_out; }
};

}  // namespace coppice::detail
