// Who this rank is, by the word of the innermost launcher.
#pragma once

#include <coppice/connect_options.hpp>
#include <coppice/detail/bootstrap/ancestry.hpp>
#include <coppice/detail/bootstrap/join.hpp>
#include <coppice/detail/bootstrap/launcher_link.hpp>
#include <coppice/detail/io/variable.hpp>
#include <coppice/detail/model/placement.hpp>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail::bootstrap {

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

/// A launcher whose variables this process has.
struct candidate {
  launcher by;
  std::vector<const char*> variables;
  std::vector<std::string_view> daemons{};  // the programs that start its ranks
  std::string size{};
};

/// Of the launchers that are known by their own variables, the one that most often runs inside the
/// others comes first: mpirun and mpiexec start their daemons with srun.
inline std::vector<candidate> candidates() {
  std::vector<candidate> all;
  const bool slurm = is_in_slurm_step();
  if (variable::overridable("RANK") || variable::overridable("WORLD_SIZE")) {
    all.push_back({launcher::plain,
                   {"RANK", "WORLD_SIZE", "COPPICE_RANK", "COPPICE_WORLD_SIZE",
                    "TORCHELASTIC_RUN_ID", "COPPICE_RUN_ID"}});
  }
  if (variable("OMPI_COMM_WORLD_RANK")) {
    all.push_back({launcher::open_mpi,
                   {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_MCA_ess_base_jobid"},
                   {"orted", "orterun", "prted", "prterun", "mpirun.openmpi", "mpiexec.openmpi"},
                   variable("OMPI_COMM_WORLD_SIZE").text()});
  }
  if ((variable("PMI_RANK") && (variable("PMI_FD") || !(slurm || variable("PMIX_RANK")))) ||
      (variable("PMI_PORT") && variable("PMI_ID"))) {
    all.push_back({launcher::pmi,
                   {"PMI_RANK", "PMI_SIZE", "PMI_FD", "PMI_ID", "MPI_LOCALNRANKS"},
                   {"hydra_pmi_proxy", "pmi_proxy", "flux-shell"},
                   variable("PMI_SIZE").text()});
  }
  if (slurm) {
    all.push_back({launcher::slurm,
                   {"SLURM_PROCID", "SLURM_STEP_ID", "SLURM_JOB_ID"},
                   {"slurmstepd"},
                   variable("SLURM_STEP_NUM_TASKS").text()});
  }
  if (variable("PMIX_RANK")) all.push_back({launcher::pmix, {"PMIX_RANK", "PMIX_NAMESPACE"}});
  return all;
}

/// Whether the process began with other values of these variables than this one has.
inline bool differs(const process_facts& process, const candidate& one) {
  return std::ranges::any_of(one.variables, [&](const char* name) {
    const auto found = process.environment.find(name);
    return (found == process.environment.end() ? "" : found->second) != variable(name).text();
  });
}

/// RANK and WORLD_SIZE came together with the variables of `other`, from `starter`. Either the
/// launcher has carried them over from its own environment, or a script has set them on the way.
/// Where both are plausible they count, since ranks that have inherited one RANK fail, whereas
/// ignoring a script would silently make other jobs than were meant.
inline bool plain_rank_counts(const candidate& plain, const candidate& other,
                              const process_facts& starter, bool by_daemon) {
  if (variable("COPPICE_RANK") || variable("COPPICE_WORLD_SIZE")) return true;
  const std::string size = variable("WORLD_SIZE").text();
  if (size.empty() || (size == other.size && !variable("RANK"))) return false;
  // On the host where the launch was made, the launcher's own environment tells.
  for (const process_facts& one : {starter, process_facts(starter.parent)}) {
    if (one.name.starts_with("mpiexec") || one.name.starts_with("mpirun"))
      return differs(one, plain);
  }
  // These launchers stay as their ranks' parents, so they would have been found first.
  if (variable("TORCHELASTIC_RUN_ID") || variable("COPPICE_RUN_ID")) return !by_daemon;
  return size != "1";
}

/// Variables are inherited, so the innermost launcher is the one whose values the nearest ancestor
/// did not have yet.
inline launcher innermost(const std::vector<candidate>& all) {
  if (all.size() == 1) return all.front().by;
  for (process_facts ancestor("self");; ancestor = process_facts(ancestor.parent)) {
    std::vector<candidate> fresh = all;
    std::erase_if(fresh, [&](const candidate& one) { return !differs(ancestor, one); });
    const auto daemon = std::ranges::find_if(all, [&](const candidate& one) {
      return std::ranges::count(one.daemons, ancestor.name) > 0;
    });
    const bool by_daemon = daemon != all.end();
    if (fresh.empty() && !by_daemon) continue;
    const bool has_plain = !fresh.empty() && fresh.front().by == launcher::plain;
    if (!by_daemon && fresh.size() == 1) return fresh.front().by;
    const candidate& other = by_daemon ? *daemon : fresh[has_plain ? 1 : 0];
    const bool counts = has_plain && plain_rank_counts(fresh.front(), other, ancestor, by_daemon);
    return counts ? launcher::plain : other.by;
  }
}

inline launch launch_from_environment() {
  const std::vector<candidate> all = candidates();
  if (all.empty()) return {};
  switch (const launcher by = innermost(all)) {
    case launcher::open_mpi:
      return launch_from(by, variable("OMPI_COMM_WORLD_RANK"), variable("OMPI_COMM_WORLD_SIZE"),
                         "OMPI_COMM_WORLD_LOCAL_SIZE");
    case launcher::pmi:
      if (const variable port("PMI_PORT"); port && !variable("PMI_FD") && variable("PMI_ID"))
        port.reject({"only PMI_FD is spoken, so start the job without -pmi-port"});
      return launch_from(by, variable("PMI_RANK"), variable("PMI_SIZE"), "MPI_LOCALNRANKS");
    case launcher::slurm:
      return launch_from(by, variable("SLURM_PROCID"), variable("SLURM_STEP_NUM_TASKS"),
                         "SLURM_STEP_TASKS_PER_NODE");
    case launcher::pmix: {
      launcher_link& link = launcher_link::of_process();
      link.open_pmix();
      if (link.pmix_size == 1) link.close_pmix();  // there will be no rendezvous to do that
      return {by, variable("PMIX_RANK").integer(0, link.pmix_size - 1), link.pmix_size};
    }
    default:
      return launch_from(by, variable::overridable("RANK"), variable::overridable("WORLD_SIZE"),
                         "LOCAL_WORLD_SIZE");
  }
}

inline launch read_launch(const connect_options& given) {
  const int ways = int{!given.address.empty()} + int{!given.meeting_file.empty()} +
                   int{given.store != nullptr} + int{given.allgather != nullptr};
  if (ways > 1) {
    fail(errc::invalid_argument,
         {"the options address, meeting_file, store and allgather exclude each other"});
  }
  const bool has_rank = given.rank || given.size;
  if (has_rank && given.join.value_or(false))
    fail(errc::invalid_argument, {"the option join excludes rank and size"});
  if (has_rank) return launch_from(given);
  if (given.join ? *given.join : variable("COPPICE_JOIN").flag(false))
    return {launcher::plain, no_rank, 0};
  return launch_from_environment();
}

}  // namespace coppice::detail::bootstrap
