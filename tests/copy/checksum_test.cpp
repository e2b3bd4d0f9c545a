#include "../../examples/cp/checksum.hpp"

#include <doctest/doctest.h>

#include <cstddef>
#include <set>
#include <span>
#include <vector>

namespace checksum_test {

TEST_CASE("a checksum tells each changed byte by its place, and each length") {
  std::vector<std::byte> data(2 * 4096 + 21);
  std::set<cp::checksum> all{cp::checksum_of(data)};
  for (std::size_t at = 0; at < data.size(); ++at) {
    all.insert(cp::checksum_of(std::span(data).first(at)));
    data[at] = std::byte{0x80};
    all.insert(cp::checksum_of(data));
    data[at] = std::byte{0};
  }
  CHECK(all.size() == 2 * data.size() + 1);
  CHECK(all.contains(cp::checksum_of(data)));
}

}  // namespace checksum_test
