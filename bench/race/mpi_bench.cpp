// Any MPI.
#define OMPI_SKIP_MPICXX 1
#define MPICH_SKIP_MPICXX 1
#include <mpi.h>

#include <exception>

#include "harness.hpp"

namespace race {
namespace {

class mpi_library final : public library {
 public:
  mpi_library() {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(world_, &rank_);
    MPI_Comm_size(world_, &size_);
  }

  ~mpi_library() override {
    alarm(10);  // MPICH 4.0 sometimes hangs here, with the results already printed
    if (std::uncaught_exceptions() == 0) MPI_Finalize();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void progress() override {
    int found = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, world_, &found, MPI_STATUS_IGNORE);
  }

  void barrier() override { MPI_Barrier(world_); }
  void broadcast(words& data) override { MPI_Bcast(data.data(), count(data), word_, 0, world_); }

  void scatter(words& in, words& out) override {
    MPI_Scatter(in.data(), count(out), word_, out.data(), count(out), word_, 0, world_);
  }

  void gather(words& in, words& out) override {
    MPI_Gather(in.data(), count(in), word_, out.data(), count(in), word_, 0, world_);
  }

  void allgather(words& in, words& out) override {
    MPI_Allgather(in.data(), count(in), word_, out.data(), count(in), word_, world_);
  }

  void alltoall(words& in, words& out) override {
    const int block = count(in) / size_;
    MPI_Alltoall(in.data(), block, word_, out.data(), block, word_, world_);
  }

  void reduce(words& in, words& out) override {
    MPI_Reduce(in.data(), out.data(), count(in), word_, MPI_SUM, 0, world_);
  }

  void allreduce(words& in, words& out) override {
    MPI_Allreduce(in.data(), out.data(), count(in), word_, MPI_SUM, world_);
  }

  void iallreduce(words& in, words& out) override {
    MPI_Request started = MPI_REQUEST_NULL;
    MPI_Iallreduce(in.data(), out.data(), count(in), word_, MPI_SUM, world_, &started);
    MPI_Wait(&started, MPI_STATUS_IGNORE);
  }

  void send(words& data, int to) override {
    MPI_Send(data.data(), count(data), word_, to, 1, world_);
  }

  void receive(words& data, int from) override {
    MPI_Recv(data.data(), count(data), word_, from, 1, world_, MPI_STATUS_IGNORE);
  }

 private:
  static int count(const words& data) { return static_cast<int>(data.size()); }

  MPI_Comm world_ = MPI_COMM_WORLD;
  MPI_Datatype word_ = MPI_UINT32_T;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace
}  // namespace race

int main(int argc, char** argv) { return race::main_for<race::mpi_library>(argc, argv); }
