// A quick hash, to tell whether a block still reads the same in this process. Each byte that is
// copied goes through it five times, so it has to be nearly as fast as reading.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <random>
#include <span>
#include <string_view>

namespace cp {

/// It is never 0.
using checksum = std::uint64_t;

/// Each whole page is first reduced by NH, the inner hash of UMAC and VMAC. With a random key, two
/// pages that differ get the same result with a chance of 2^-64, whatever they hold.
inline checksum checksum_of(std::span<const std::byte> data) {
  __extension__ using wide = unsigned __int128;
  using page = std::array<std::uint64_t, 512>;
  static const page key = [] {
    std::mt19937_64 random(std::random_device{}());
    page made{};
    for (std::uint64_t& word : made) word = random();
    return made;
  }();
  const auto plain_hash = [](std::span<const std::byte> bytes) -> std::uint64_t {
    return std::hash<std::string_view>{}(
        {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  };

  const std::size_t whole = data.size() - data.size() % sizeof(page);
  std::uint64_t result = plain_hash(data.subspan(whole));
  for (std::size_t start = 0; start < whole; start += sizeof(page)) {
    const auto product = [&](std::size_t word) {
      std::array<std::uint64_t, 2> pair{};
      std::memcpy(pair.data(), &data[start + word * sizeof(std::uint64_t)], sizeof pair);
      return wide{pair[0] + key[word]} * (pair[1] + key[word + 1]);
    };
    wide sum = 0;
    for (std::size_t word = 0; word < key.size(); word += 4)
      sum += product(word) + product(word + 2);
    const std::array chain{result, static_cast<std::uint64_t>(sum),
                           static_cast<std::uint64_t>(sum >> 64U)};
    result = plain_hash(std::as_bytes(std::span(chain)));
  }
  return result | 1U;
}

}  // namespace cp
