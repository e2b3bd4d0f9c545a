// Joins a job, and says what it found: attend [TIMES [hold | compute | leave | overlap | global]]
//
// Every rank sends to every other, unless a word is given. With `hold` the job makes a broadcast
// and an allreduce, and each rank stays until it has input. With `compute` it then polls once for
// each line, and does not enter the library otherwise. With `leave` it only connects. With
// `overlap` it stays in each job while it joins the next. With `global` it uses OpenSSL first, and
// makes its calls from the destructor of a global. If MPI_LIBRARY names an MPI or a PMI-2 library,
// it is loaded as Python would load it, and runs around the job.
#include <coppice/connect.hpp>

#include <dlfcn.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

namespace {

long sum_by_every_pair(coppice::communicator& comm) {
  long sum = comm.rank();
  for (int from = 0; from < comm.size(); ++from) {
    for (int to = 0; to < comm.size(); ++to) {
      int value = from == comm.rank() ? from : 0;
      if (from == to) continue;
      if (from == comm.rank()) comm.send(value, to);
      if (to != comm.rank()) continue;
      comm.receive(value, from);
      sum += value;
    }
  }
  return sum;
}

long sum_by_collectives(coppice::communicator& comm) {
  std::vector<char> data(65536);
  comm.broadcast(data, 0);
  long sum = comm.rank();
  comm.allreduce(sum, std::plus{});
  return sum;
}

void report(const coppice::communicator& comm, long sum) {
  std::printf("rank %d of %d sum %ld\n", comm.rank(), comm.size(), sum);
  std::fflush(stdout);
}

/// Returns the name of the function that ends it.
const char* initialize(void* library) {
  if (void* const init = ::dlsym(library, "MPI_Init")) {
    reinterpret_cast<int (*)(int*, char***)>(init)(nullptr, nullptr);
    return "MPI_Finalize";
  }
  int unused = 0;
  reinterpret_cast<int (*)(int*, int*, int*, int*)>(::dlsym(library, "PMI2_Init"))(
      &unused, &unused, &unused, &unused);
  return "PMI2_Finalize";
}

struct last_words {
  ~last_words() {  // NOLINT(bugprone-exception-escape): a crash fails the test
    for (coppice::communicator& comm : jobs) report(comm, sum_by_every_pair(comm));
  }

  std::vector<coppice::communicator> jobs;
} at_exit;  // NOLINT(*-non-const-global-variables)

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view mode = argc > 2 ? argv[2] : "";
  const char* const library = std::getenv("MPI_LIBRARY");
  void* const mpi = library ? ::dlopen(library, RTLD_NOW | RTLD_LOCAL) : nullptr;
  if (library && !mpi) return 4;
  const char* const finalize = mpi ? initialize(mpi) : nullptr;
  std::vector<coppice::communicator> kept;
  const bool holds = mode == "hold";
  if (mode == "global") SSL_CTX_free(SSL_CTX_new(TLS_method()));
  for (long left = argc > 1 ? std::strtol(argv[1], nullptr, 10) : 1; left > 0; --left) {
    coppice::communicator comm = coppice::connect();
    if (mode == "global") {
      at_exit.jobs.push_back(std::move(comm));
      continue;
    }
    if (mode == "leave") continue;
    const bool computes = mode == "compute";
    report(comm, holds || computes ? sum_by_collectives(comm) : sum_by_every_pair(comm));
    for (; computes && std::getchar() != EOF; report(comm, 0)) comm.poll();
    for (pollfd input{STDIN_FILENO, POLLIN, 0}; holds && ::poll(&input, 1, 200) <= 0;) comm.poll();
    if (mode == "overlap") kept.push_back(std::move(comm));
  }
  return mpi ? reinterpret_cast<int (*)()>(::dlsym(mpi, finalize))() : 0;
} catch (const coppice::error& failure) {
  std::printf("error %d about %d: %s\n", failure.code().value(), failure.rank(), failure.what());
  return 3;
}
