// Rank 0 publishes a version of a blob for each line of its input. Subscribers come, go and skip
// versions, and fetch only the chunks in which a version differs from theirs.
//
//   export MASTER_ADDR=localhost MASTER_PORT=29500
//   RANK=1 WORLD_SIZE=2 publish &    # takes every version
//   COPPICE_JOIN=on publish 2 3 &    # joins, takes every second version, and leaves after three
//   RANK=0 WORLD_SIZE=2 publish
#include <coppice/connect.hpp>
#include <coppice/runtime/replication.hpp>

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace {

constexpr std::uint64_t chunk_size = 65536;
constexpr std::uint64_t chunks = 32;
constexpr std::uint64_t blob_size = chunks * chunk_size;

struct edition {
  int version = 0;  // 0 for none
  std::vector<coppice::chunk_digest> digests = std::vector<coppice::chunk_digest>(chunks);
};

/// Each version writes its line into another chunk.
char* line_of(std::vector<char>& blob, int version) { return &blob[version % chunks * chunk_size]; }

edition publish(std::vector<char>& blob, int version) {
  std::string line;
  if (!std::getline(std::cin, line)) return {};
  line_of(blob, version)[line.copy(line_of(blob, version), chunk_size - 1)] = '\0';
  return {version, coppice::manifest_of(coppice::replica_in(blob), blob_size, chunk_size).digests};
}

/// Tells all ranks of the publisher's edition, and sheds those that have gone. Returns the group
/// of those who choose as this rank does.
coppice::communicator announce(coppice::communicator& comm, edition& latest, int stride) {
  std::optional<coppice::communicator> alike;
  comm.run_step([&] {
    if (comm.job_rank(0) != 0) throw std::runtime_error("the publisher has gone");
    comm.broadcast(latest.version, 0);
    comm.broadcast(latest.digests, 0);
    alike = comm.split(latest.version % stride == 0 ? 1 : 0, 0);
  });
  return std::move(alike).value();  // NOLINT(bugprone-unchecked-optional-access): the step has run
}

/// Returns how many bytes had to come.
std::uint64_t catch_up(coppice::communicator& takers, std::vector<char>& blob, const edition& mine,
                       const edition& latest) {
  coppice::replica copy = coppice::replica_in(blob);
  for (std::uint64_t chunk = 0; chunk < chunks; ++chunk) {
    if (mine.digests[chunk] == latest.digests[chunk])
      copy.held.push_back({chunk * chunk_size, chunk_size});
  }
  coppice::replication spread(takers, {blob_size, chunk_size, latest.digests}, copy);
  spread.wait();
  std::uint64_t fetched = 0;
  for (int rank = 0; rank < takers.size(); ++rank) fetched += spread.progress(rank).received;
  return fetched;
}

}  // namespace

int main(int argc, char** argv) try {
  coppice::communicator comm = coppice::connect();
  comm.use_progress_thread();  // which answers the others while the publisher waits for a line
  const int me = comm.job_rank(comm.rank());
  const int stride = argc > 1 && me != 0 ? std::max(std::stoi(argv[1]), 1) : 1;
  const int wanted = argc > 2 && me != 0 ? std::stoi(argv[2]) : -1;

  std::vector<char> blob(blob_size);
  edition mine = me == 0 ? publish(blob, 1) : edition{};
  for (int taken = 0;;) {
    edition latest = mine;
    coppice::communicator alike = announce(comm, latest, stride);
    if (latest.version == 0) return 0;
    if (latest.version % stride == 0) {
      const std::uint64_t fetched = catch_up(alike, blob, mine, latest);
      mine = latest;
      std::cout << "rank " << me << " fetched " << fetched << " bytes of version " << mine.version
                << ": " << line_of(blob, mine.version) << '\n'
                << std::flush;
      if (++taken == wanted) return 0;
    }
    if (me == 0) mine = publish(blob, mine.version + 1);
    try {
      comm = comm.grow();
    } catch (const coppice::error&) {  // NOLINT(bugprone-empty-catch): `announce` recovers
    }
  }
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
