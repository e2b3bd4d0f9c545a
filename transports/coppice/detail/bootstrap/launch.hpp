// Who this rank is, by the word of the innermost launcher.
#pragma once

#include <coppice/connect_options.hpp>
#include <coppice/detail/bootstrap/launcher_link.hpp>
#include <coppice/detail/io/variable.hpp>
#include <coppice/detail/model/placement.hpp>

#include <cstdint>

namespace coppice::detail::meeting {

enum class launcher : std::uint8_t { options, plain, open_mpi, pmi, slurm, pmix };

struct launch {
  launcher by = launcher::plain;
  int rank = 0;
  int size = 1;
  bool one_host = false;  // the launcher says so
};

inline void require(const variable& missing, const variable& present) {
  if (!missing) present.reject({missing.name(), " must be set too"});
}

/// `on_this_host` names the variable that counts this host's ranks.
inline launch launch_from(launcher by, const variable& rank, const variable& size,
                          const char* on_this_host) {
  require(size, rank);
  launch found{by, 0, size.integer(1, most_ranks)};
  if (found.size > 1) require(rank, size);
  if (rank) found.rank = rank.integer(0, found.size - 1);
  found.one_host = variable(on_this_host).text() == size.text();
  return found;
}

inline launch launch_from(const connect_options& given) {
  if (!given.rank || !given.size)
    fail(errc::invalid_argument, {"the options rank and size must be given together"});
  if (*given.size < 1 || *given.size > most_ranks)
    fail(errc::invalid_argument, {"the size ", *given.size, " is not from 1 to ", most_ranks});
  if (*given.rank < 0 || *given.rank >= *given.size)
    fail(errc::invalid_argument, {"rank ", *given.rank, " is not among ", *given.size, " ranks"});
  return {launcher::options, *given.rank, *given.size};
}

/// A batch script and an allocation's shell have a task's variables too, but are no tasks of a step
/// that srun has started. Their steps have no number, or one of the highest.
inline bool is_in_slurm_step() {
  const std::string step = variable("SLURM_STEP_ID").text();
  constexpr std::size_t digits_of_special = 10;
  return !step.empty() && step.size() < digits_of_special && step.front() != '-' &&
         variable("SLURM_STEP_NUM_TASKS");
}

/// A launcher that another has started inherits its variables, so the order matters: torchrun and
/// `coppice run` may run under any, and mpirun and mpiexec start their helpers with srun.
inline launch launch_from_environment() {
  const variable rank = variable::overridable("RANK");
  const variable size = variable::overridable("WORLD_SIZE");
  if (rank || size) return launch_from(launcher::plain, rank, size, "LOCAL_WORLD_SIZE");
  if (const variable ompi("OMPI_COMM_WORLD_RANK"); ompi) {
    return launch_from(launcher::open_mpi, ompi, variable("OMPI_COMM_WORLD_SIZE"),
                       "OMPI_COMM_WORLD_LOCAL_SIZE");
  }
  const variable pmi("PMI_RANK");
  const variable pmix("PMIX_RANK");
  if (pmi && (variable("PMI_FD") || !(pmix || is_in_slurm_step())))
    return launch_from(launcher::pmi, pmi, variable("PMI_SIZE"), "MPI_LOCALNRANKS");
  if (const variable port("PMI_PORT"); port && variable("PMI_ID"))
    port.reject({"only PMI_FD is spoken, so start the job without -pmi-port"});
  if (is_in_slurm_step()) {
    return launch_from(launcher::slurm, variable("SLURM_PROCID"), variable("SLURM_STEP_NUM_TASKS"),
                       "SLURM_STEP_TASKS_PER_NODE");
  }
  if (!pmix) return {};
  launcher_link& link = launcher_link::of_process();
  link.open_pmix();
  return {launcher::pmix, pmix.integer(0, link.pmix_size - 1), link.pmix_size};
}

inline launch read_launch(const connect_options& given) {
  const int ways = int{!given.address.empty()} + int{!given.meeting_file.empty()} +
                   int{given.store != nullptr} + int{given.allgather != nullptr};
  if (ways > 1) {
    fail(errc::invalid_argument,
         {"the options address, meeting_file, store and allgather exclude each other"});
  }
  return given.rank || given.size ? launch_from(given) : launch_from_environment();
}

}  // namespace coppice::detail::meeting
