// Rank 0 publishes versions of a blob. Subscribers take the latest, and fetch only the chunks in
// which it differs from theirs. One that is given a number leaves after so many versions.
//
// coppice run -n 4 --keep-going publish
#include <coppice/connect.hpp>
#include <coppice/runtime/replication.hpp>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

constexpr std::uint64_t blob_size = 2U << 20U;
constexpr std::uint64_t chunk_size = 64U << 10U;
constexpr std::uint64_t chunks = blob_size / chunk_size;

struct edition {
  int version = 0;  // 0: there are no more
  std::vector<coppice::chunk_digest> digests = std::vector<coppice::chunk_digest>(chunks);
};

/// Each version changes one chunk.
edition publish(std::vector<char>& blob, int version) {
  if (version == 1) std::ranges::fill(blob, '.');
  std::fill_n(&blob[version % chunks * chunk_size], chunk_size, static_cast<char>(version));
  return {version, coppice::manifest_of(coppice::replica_in(blob), blob_size, chunk_size).digests};
}

/// All ranks hear of it or none, and `comm` sheds those that have gone.
void announce(coppice::communicator& comm, edition& latest) {
  comm.run_step([&] {
    if (comm.job_rank(0) != 0) throw std::runtime_error("the publisher has gone");
    comm.broadcast(latest.version, 0);
    comm.broadcast(latest.digests, 0);
  });
}

/// Returns how many bytes had to come.
std::uint64_t catch_up(coppice::communicator& comm, std::vector<char>& blob, const edition& mine,
                       const edition& latest) {
  coppice::replica copy = coppice::replica_in(blob);
  for (std::uint64_t chunk = 0; chunk < chunks; ++chunk) {
    if (mine.digests[chunk] == latest.digests[chunk])
      copy.held.push_back({chunk * chunk_size, chunk_size});
  }
  coppice::replication spread(comm, {blob_size, chunk_size, latest.digests}, copy);
  spread.wait();
  std::uint64_t fetched = 0;
  for (int rank = 0; rank < comm.size(); ++rank) fetched += spread.progress(rank).received;
  return fetched;
}

int main(int argc, char** argv) try {
  coppice::communicator comm = coppice::connect();
  const bool publishes = comm.job_rank(comm.rank()) == 0;
  const int wanted = argc > 1 ? std::stoi(argv[1]) : 5;
  std::vector<char> blob(blob_size);
  edition mine;
  for (int taken = 0; publishes || taken < wanted; ++taken) {
    if (publishes) mine = taken < wanted ? publish(blob, taken + 1) : edition{};
    edition latest = mine;
    announce(comm, latest);
    if (latest.version == 0) break;
    const std::uint64_t fetched = catch_up(comm, blob, mine, latest);
    mine = latest;
    std::printf("rank %d has version %d, and fetched %s bytes\n", comm.job_rank(comm.rank()),
                mine.version, std::to_string(fetched).c_str());
    std::fflush(stdout);
  }
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
