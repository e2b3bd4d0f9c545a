#include "meeting.hpp"

#include "host.hpp"

#include <coppice/connect.hpp>

#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <utility>

namespace coppice_mpi {
namespace {

/// Jobs that meet through gateways are told apart by their names alone, and COPPICE_JOB may be that
/// of one which the program makes itself.
std::string name_for_job() {
  std::random_device source;
  std::uint64_t number = std::uniform_int_distribution<std::uint64_t>()(source);
  check(PMPI_Bcast(&number, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD));
  return "mpi-" + std::to_string(number);
}

/// A rank that has failed votes once, and that meets whichever vote the others come to next.
bool all_vote(bool is_well) {
  int vote = is_well ? 1 : 0;
  check(PMPI_Allreduce(MPI_IN_PLACE, &vote, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD));
  return vote != 0;
}

/// Rank 0 makes the job's key, and it goes round with its address.
coppice::communicator connect_through_mpi(caretaker& helper, const std::string& name) {
  int level = 0;
  check(PMPI_Query_thread(&level));
  if (level < MPI_THREAD_SERIALIZED)
    throw std::runtime_error("this MPI was built without MPI_THREAD_SERIALIZED");
  const auto allgather = [&helper](std::span<const std::byte> mine, std::span<std::byte> all) {
    const auto held = helper.keep_out();
    if (!all_vote(true)) throw left_to_mpi{};
    const auto size = static_cast<int>(mine.size());
    check(PMPI_Allgather(mine.data(), size, MPI_BYTE, all.data(), size, MPI_BYTE, MPI_COMM_WORLD));
  };
  const coppice::connect_options how{.rank = rank_in(MPI_COMM_WORLD),
                                     .size = size_of(MPI_COMM_WORLD),
                                     .join = false,
                                     .allgather = allgather,
                                     .job_name = name,
                                     .start_after = coppice::forever,
                                     .progress_thread = false};
  const caretaker::visit inside(helper);
  return coppice::connect(how);
}

}  // namespace

coppice::communicator meet(caretaker& helper) {
  const std::string name = name_for_job();
  std::optional<coppice::communicator> job;
  try {
    job = connect_through_mpi(helper, name);
    helper.answer_for(&*job);  // others may still be connecting
  } catch (const left_to_mpi&) {
    throw;
  } catch (...) {
    print_failure("MPI_Init");
  }
  const bool have_all = all_vote(job.has_value());
  helper.answer_for(nullptr);
  if (!job || !have_all) throw left_to_mpi{};
  return std::move(*job);
}

}  // namespace coppice_mpi
