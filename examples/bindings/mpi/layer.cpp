#include "layer.hpp"

#include "meeting.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <utility>
#include <vector>

namespace coppice_mpi {
namespace {

/// MPI_UNDEFINED stands for a process of another world, such as one that was spawned.
std::vector<int> world_ranks_of(MPI_Comm comm) {
  std::vector<int> own(size_of(comm));
  std::iota(own.begin(), own.end(), 0);
  std::vector<int> ranks(own.size());
  MPI_Group members = MPI_GROUP_NULL;
  MPI_Group world = MPI_GROUP_NULL;
  check(PMPI_Comm_group(comm, &members));
  check(PMPI_Comm_group(MPI_COMM_WORLD, &world));
  check(PMPI_Group_translate_ranks(members, size_of(comm), own.data(), world, ranks.data()));
  check(PMPI_Group_free(&members));
  check(PMPI_Group_free(&world));
  return ranks;
}

/// Between calls, the thread must not be in a library whose static objects are being destroyed. It
/// still moves MPI during a call, since an exit handler may yet make one.
void stop_answering_at_exit() {
  static const pid_t owner = getpid();
  std::atexit([] {
    if (getpid() == owner && layer::running()) layer::running()->helper().answer_for(nullptr);
  });
}

}  // namespace

int layer::start(int* argc, char*** argv, int required, int* provided) {
  const int level = std::max<int>(required, MPI_THREAD_SERIALIZED);
  if (const int code = PMPI_Init_thread(argc, argv, level, provided); code != MPI_SUCCESS)
    return code;
  required_level = std::max<int>(required, MPI_THREAD_SINGLE);
  *provided = as_told(*provided);
  try {
    if (size_of(MPI_COMM_WORLD) == 1) return MPI_SUCCESS;
    check(PMPI_Comm_dup(MPI_COMM_WORLD, &private_comm));
    check(PMPI_Comm_set_errhandler(private_comm, MPI_ERRORS_RETURN));
    current = new layer;
    stop_answering_at_exit();
    return MPI_SUCCESS;
  } catch (const left_to_mpi&) {
    if (rank_in(MPI_COMM_WORLD) == 0)
      std::fputs("coppice-mpi: warning: coppice could not start, so MPI runs alone\n", stderr);
    return PMPI_Comm_free(&private_comm);
  } catch (...) {
    print_failure("MPI_Init");
  }
  return PMPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

// MPI_Finalize first deletes the attributes of MPI_COMM_SELF, from last to first. So the job
// outlasts the collectives that other libraries make when theirs are deleted.
layer::layer() : world_(meet(helper_)) {
  int last_words = MPI_KEYVAL_INVALID;
  check(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_free, &keyval_, nullptr));
  check(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &last_words, nullptr));
  check(PMPI_Comm_set_attr(MPI_COMM_SELF, last_words, nullptr));
  check(PMPI_Comm_free_keyval(&last_words));
  helper_.answer_for(&world_);
}

coppice::communicator* layer::group_for(MPI_Comm comm) {
  if (comm == MPI_COMM_WORLD) return &world_;
  if (comm == MPI_COMM_NULL || comm == MPI_COMM_SELF) return nullptr;
  void* value = nullptr;
  int found = 0;
  if (PMPI_Comm_get_attr(comm, keyval_, static_cast<void*>(&value), &found) != MPI_SUCCESS)
    return nullptr;
  auto& group = (found != 0 ? *static_cast<attachment*>(value) : attach(comm)).group;
  return group ? &*group : nullptr;
}

layer::attachment& layer::attach(MPI_Comm comm) {
  std::list<attachment> made(1);
  attachment& mine = made.front();
  mine.group = make_group(comm);
  check(PMPI_Comm_set_attr(comm, keyval_, &mine));
  const std::scoped_lock held(mutex_);
  attachments_.remove_if([](const attachment& each) { return each.is_freed.load(); });
  attachments_.splice(attachments_.end(), made);
  return mine;
}

// Threads may first use two communicators of the same ranks in either order, so the first rank
// gives each a key of its own.
std::optional<coppice::communicator> layer::make_group(MPI_Comm comm) {
  int is_inter = 0;
  check(PMPI_Comm_test_inter(comm, &is_inter));
  if (is_inter != 0 || size_of(comm) == 1) return std::nullopt;
  const std::vector<int> ranks = world_ranks_of(comm);
  if (std::ranges::count(ranks, MPI_UNDEFINED) > 0) return std::nullopt;
  std::uint32_t key = groups_made_++;
  check(PMPI_Bcast(&key, 1, MPI_UINT32_T, 0, comm));
  return world_.group(ranks, key);
}

void layer::close() {
  helper_.answer_for(nullptr);
  const caretaker::visit inside(helper_);
  attachments_.clear();
  world_.close();
}

// MPI may call this while it moves its traffic, when waiting for coppice's lock could deadlock. So
// the group goes later.
int layer::on_free(MPI_Comm /*comm*/, int /*keyval*/, void* value, void* /*unused*/) {
  if (current) static_cast<attachment*>(value)->is_freed = true;
  return MPI_SUCCESS;
}

int layer::on_finalize(MPI_Comm /*self*/, int /*keyval*/, void* /*value*/, void* /*unused*/) {
  std::unique_ptr<layer> ending(std::exchange(current, nullptr));
  bool has_failed = false;
  try {
    ending->close();
  } catch (...) {
    print_failure("MPI_Finalize");
    has_failed = true;
  }
  PMPI_Comm_free_keyval(&ending->keyval_);
  ending.reset();
  PMPI_Comm_free(&private_comm);
  if (has_failed) PMPI_Comm_call_errhandler(MPI_COMM_WORLD, MPI_ERR_OTHER);
  return MPI_SUCCESS;
}

}  // namespace coppice_mpi
