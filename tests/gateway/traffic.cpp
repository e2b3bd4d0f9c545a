// Each rank of the first half sends its twin in the second a stream, which that checks:
// traffic KIB [MILLISECONDS]. The senders then compute for so long.
#include <coppice/connect.hpp>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <thread>
#include <vector>

int main(int argc, char** argv) try {
  const auto argument = [&](int at) { return at < argc ? std::strtol(argv[at], nullptr, 10) : 0; };
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  coppice::communicator comm = coppice::connect();
  const bool sends = comm.rank() < comm.size() / 2;
  const int twin = (comm.rank() + comm.size() / 2) % comm.size();
  std::printf("by %s\n", comm.transport_to(twin).description.c_str());

  std::vector<std::uint64_t> expected(argument(1) * 128);
  std::iota(expected.begin(), expected.end(), std::uint64_t{0x6d61726b} << 32U);  // "kram"
  if (sends) {
    comm.send(expected, twin);
    std::this_thread::sleep_for(std::chrono::milliseconds(argument(2)));
  } else {
    std::vector<std::uint64_t> data(expected.size());
    comm.receive(data, twin);
    if (data != expected) return 1;
  }
  std::puts("done");
  comm.close();
} catch (const coppice::error& failure) {
  std::printf("error %d about %d: %s\n", failure.code().value(), failure.rank(), failure.what());
  return 3;
}
