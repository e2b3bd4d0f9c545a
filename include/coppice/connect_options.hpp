#pragma once

#include <coppice/log.hpp>
#include <coppice/network/description.hpp>
#include <coppice/runtime/transport.hpp>
#include <coppice/store.hpp>
#include <coppice/units.hpp>

#include <cstddef>
#include <functional>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <string>

namespace coppice {

/// Fills `all` with every rank's `mine`, by rank. All are of one size. It is called once.
using allgather_function =
    std::function<void(std::span<const std::byte> mine, std::span<std::byte> all)>;

/// What is set here wins, and what is left empty comes from its variable.
/// docs/reference/options.md lists them.
struct connect_options {
  /// Both or neither. With them, nothing that a launcher has set is read, nor `MASTER_ADDR`.
  std::optional<int> rank{};
  std::optional<int> size{};
  /// Instead of those: wait until a running job lets this process in with `grow()`.
  std::optional<bool> join{};
  /// A rank that finds its job running without it joins that, and so gets a new number.
  bool join_if_late = false;

  // Where to meet: at most one of these four.
  std::string address{};            ///< Where rank 0 is to listen: "node0:29500", "[::1]:29500".
  std::string meeting_file{};       ///< A path that all ranks share. It is removed afterwards.
  coppice::store* store = nullptr;  ///< Used only inside `connect` and `grow`.
  allgather_function allgather{};

  std::string job_name{};  ///< Tells this job from others that use the same address or store.

  std::string network_file{};                    ///< Or "measure".
  std::optional<network_description> network{};  ///< Instead of a file.
  std::string place{};

  std::optional<duration> timeout{};      ///< `forever` for none.
  std::optional<duration> start_after{};  ///< The job then starts with the ranks that have come.
  std::string key{};

  std::string transport{};  ///< Inside a site: "auto", "shm", "ofi", "ucx" or "tcp".
  /// Instead of `transport`, one's own. It is called once, and again when the job grows.
  std::function<std::unique_ptr<coppice::transport>()> make_transport{};
  std::string interface{};  ///< For TCP: a name, or a subnet.
  std::string ports{};      ///< On which ranks may listen: "50000-50099".

  std::pmr::memory_resource* memory = nullptr;  ///< For scratch. It outlives the communicator.
  log_sink log{};
  std::optional<bool> progress_thread{};
  std::optional<bool> checked{};
  std::string trace_file{};
};

}  // namespace coppice
