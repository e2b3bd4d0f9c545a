// The counts with which the commands make uneven calls.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace coppice::command {

/// "1,0,5": how large the ranks' blocks are beside each other. Empty text gives 1, 2 and 3.
std::vector<std::uint64_t> parse_shares(std::string_view text);

/// Cuts a vector into blocks by the shares, which repeat. Each is rounded down, but not to none.
/// `turned` starts so many ranks further on, as each sender of an alltoallv does.
std::vector<std::uint64_t> counts_by_shares(std::uint64_t elements, int ranks,
                                            std::span<const std::uint64_t> shares, int turned = 0);

}  // namespace coppice::command
