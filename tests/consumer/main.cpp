// A user's program of two files that both include the whole library. .ci/run builds it, header-only
// and linked, against an installed copy and as the parent of a Meson subproject.
#include <coppice/connect.hpp>

#include <cstdio>
#include <exception>

int sum_of_ranks(coppice::communicator& comm);

int main() try {
  coppice::communicator comm = coppice::connect();
  return sum_of_ranks(comm) == comm.size() * (comm.size() - 1) / 2 ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
