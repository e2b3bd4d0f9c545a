// Any bytes, in any of the formats, are either refused as an invalid network or read into one that
// can be handed to other ranks, written again, and filled with a job.
#include <coppice/formats/any_network.hpp>
#include <coppice/network/network.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "require.hpp"

namespace {

using namespace coppice;

template <class Work>
bool is_accepted(const Work& work) try {
  work();
  return true;
} catch (const error& refusal) {
  fuzz::require(refusal.code() == errc::invalid_network, refusal.what());
  return false;
}

/// A few bytes may name millions of ranks, which is allowed, but starves the search.
bool is_small(const network_description& net) {
  std::size_t count = 0;
  for (const place& entry : net.places) {
    count += entry.ranks.size() + entry.hosts.size() + 1;
    for (const int slots : entry.slots) count += slots;
  }
  return count < 300;
}

void check(const imported_network& imported) {
  const std::string written = write_network(imported.description);
  fuzz::require(write_network(parse_network(imported.text, "text")) == written,
                "the text that other ranks are given is the same network");
  fuzz::require(write_network(parse_network(written, "written")) == written,
                "a written network reads back the same");
  is_accepted([&] {
    const network net(imported.description);
    for (int rank = 0; rank < std::min(net.size(), 8); ++rank) {
      const int other = net.size() - 1 - rank;
      fuzz::require(net.latency(rank, other) >= duration{0}, "no latency is negative");
      static_cast<void>(net.bandwidth(other, rank));
    }
  });
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  const char* const name = std::array{"in.csv", "in.toml", "in.yaml", "in"}[size % 4];
  imported_network imported;
  if (!is_accepted([&] { imported = parse_any_network(text, name); })) return 0;
  if (!is_small(imported.description)) return -1;
  check(imported);
  return 0;
}
