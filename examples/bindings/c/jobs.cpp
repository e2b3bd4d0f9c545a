// Joining a job, groups, and recovery.
#include "boundary.hpp"

#include <coppice/connect.hpp>

#include <cmath>
#include <memory>
#include <utility>

using namespace coppice_c;

namespace {

coppice::connect_options translated(const coppice_connect_options& given) {
  const auto text = [](const char* value) { return std::string(value ? value : ""); };
  const auto flag = [](int value) { return value != 0 ? std::optional(true) : std::nullopt; };
  const auto time = [](double seconds, const char* name) {
    return seconds != 0 ? std::optional(duration_of(seconds, name)) : std::nullopt;
  };
  coppice::connect_options how{.join = flag(given.join),
                               .address = text(given.address),
                               .meeting_file = text(given.meeting_file),
                               .job_name = text(given.job_name),
                               .network_file = text(given.network_file),
                               .place = text(given.place),
                               .timeout = time(given.timeout, "the timeout"),
                               .start_after = time(given.start_after, "start_after"),
                               .key = text(given.key),
                               .transport = text(given.transport),
                               .interface = text(given.network_interface),
                               .ports = text(given.ports),
                               .progress_thread = flag(given.progress_thread),
                               .checked = flag(given.checked),
                               .trace_file = text(given.trace_file)};
  if (given.size != 0 || given.rank != 0) how.rank = given.rank;
  if (given.size != 0) how.size = given.size;
  if (given.allgather) {
    how.allgather = [given](std::span<const std::byte> mine, std::span<std::byte> all) {
      if (given.allgather(mine.data(), all.data(), mine.size(), given.context) != 0)
        throw coppice::error(coppice::errc::system, "the program's allgather failed");
    };
  }
  if (given.log) {
    how.log = [given](coppice::log_level level, std::string_view line) {
      given.log(static_cast<int>(level), std::string(line).c_str(), given.context);
    };
  }
  return how;
}

coppice::recovery_options recovery_by(int quorum) {
  if (quorum != COPPICE_QUORUM_MAJORITY && quorum != COPPICE_QUORUM_NONE)
    reject(std::to_string(quorum) + " is no quorum");
  return {quorum == COPPICE_QUORUM_NONE ? coppice::quorum::none : coppice::quorum::majority};
}

/// The result is written only on success, so it may be the variable that holds the parent.
template <class Make>
int hand_out(coppice_comm** result, Make make) {
  return guarded([&] {
    coppice_comm*& place = required(result, "the place for the communicator");
    auto made = std::make_unique<coppice_comm>();
    made->inner = make();
    place = made.release();
  });
}

template <class Ask>
int number_from(const coppice_comm* comm, Ask ask) {
  int number = -1;
  guarded([&] { number = ask(communicator_of(comm)); });
  return number;
}

void throw_if_any(const std::optional<coppice::error>& failure) {
  if (failure) throw coppice::error(*failure);
}

}  // namespace

int coppice_connect(const coppice_connect_options* options, coppice_comm** comm) {
  if (comm) *comm = nullptr;
  return hand_out(comm, [&] {
    return coppice::connect(translated(options ? *options : coppice_connect_options{}));
  });
}

int coppice_close(coppice_comm** comm) {
  return guarded([&] {
    const std::unique_ptr<coppice_comm> last(std::exchange(required(comm, "the handle"), nullptr));
    if (last) communicator_of(last.get()).close();
  });
}

int coppice_rank(const coppice_comm* comm) {
  return number_from(comm, [](const auto& group) { return group.rank(); });
}

int coppice_size(const coppice_comm* comm) {
  return number_from(comm, [](const auto& group) { return group.size(); });
}

int coppice_job_rank(const coppice_comm* comm, int rank) {
  return number_from(comm, [&](const auto& group) { return group.job_rank(rank); });
}

int coppice_job_size(const coppice_comm* comm) {
  return number_from(comm, [](const auto& group) { return group.job_size(); });
}

int coppice_split(coppice_comm* comm, int color, int order, coppice_comm** group) {
  return hand_out(group, [&] { return communicator_of(comm).split(color, order); });
}

int coppice_group(coppice_comm* comm, const int* ranks, size_t count, uint32_t key,
                  coppice_comm** group) {
  return hand_out(
      group, [&] { return communicator_of(comm).group(array_of(ranks, count, "the list"), key); });
}

int coppice_poll(coppice_comm* comm) {
  return guarded([&] { communicator_of(comm).poll(); });
}

int coppice_use_progress_thread(coppice_comm* comm, int on) {
  return guarded([&] { communicator_of(comm).use_progress_thread(on != 0); });
}

int coppice_arm(coppice_comm* comm, int* descriptor, double* seconds) {
  return guarded([&] {
    using clock = std::chrono::steady_clock;
    coppice::communicator& group = communicator_of(comm);
    required(descriptor, "the place for the descriptor") = group.descriptor();
    required(seconds, "the place for the time") = 0;
    if (!group.arm()) return;
    const clock::time_point next = group.next_deadline();
    const std::chrono::duration<double> left = next - std::min(next, clock::now());
    *seconds = next == clock::time_point::max() ? HUGE_VAL : left.count();
  });
}

int coppice_agree(coppice_comm* comm, int quorum, uint32_t* flags) {
  return guarded([&] {
    uint32_t& mine = required(flags, "the place of the flags");
    mine = communicator_of(comm).agree(mine, recovery_by(quorum));
  });
}

int coppice_shrink(coppice_comm* comm, int quorum, coppice_comm** survivors) {
  return hand_out(survivors, [&] { return communicator_of(comm).shrink(recovery_by(quorum)); });
}

int coppice_grow(coppice_comm* comm, int quorum, coppice_comm** grown) {
  return hand_out(grown, [&] { return communicator_of(comm).grow(recovery_by(quorum)); });
}

int coppice_revoke(coppice_comm* comm) {
  return guarded([&] { communicator_of(comm).revoke(); });
}

int coppice_failure(const coppice_comm* comm) {
  return guarded([&] { throw_if_any(communicator_of(comm).failure()); });
}

int coppice_loss_of(const coppice_comm* comm, int rank) {
  return guarded([&] { throw_if_any(communicator_of(comm).loss_of(rank)); });
}
