// coppice run -n 4 multicast
#include <coppice/connect.hpp>

#include <cstdio>
#include <vector>

int main() try {
  coppice::communicator comm = coppice::connect();
  const int last = comm.size() - 1;
  std::vector<int> even;
  std::vector<int> odd;
  for (int rank = 0; rank <= last; ++rank) (rank % 2 == 0 ? even : odd).push_back(rank);

  // Ranks outside the set keep what they have, and need not call at all.
  int news = comm.rank() == 0 ? 42 : 0;
  comm.multicast(news, 0, even);

  // Several at once, each on its own tree. A root need not be among its members.
  int from_first = comm.rank() == 0 ? 100 : 0;
  int from_last = comm.rank() == last ? 200 : 0;
  comm.multicast({{from_first, 0, odd}, {from_last, last, even}});

  std::printf("rank %d: %d, then %d and %d\n", comm.rank(), news, from_first, from_last);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
