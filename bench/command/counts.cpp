#include "counts.hpp"

#include <coppice/detail/base/quantities.hpp>
#include <coppice/error.hpp>

#include <algorithm>
#include <charconv>

namespace coppice::command {

std::vector<std::uint64_t> parse_shares(std::string_view text) {
  if (text.empty()) return {1, 2, 3};
  std::vector<std::uint64_t> shares;
  for (std::size_t at = 0; at <= text.size();) {
    const std::string_view item = text.substr(at, text.find(',', at) - at);
    std::uint32_t share = 0;
    const auto [end, problem] = std::from_chars(item.data(), item.data() + item.size(), share);
    if (problem != std::errc{} || end != item.data() + item.size()) {
      detail::fail(errc::invalid_argument,
                   {"the share ", detail::in_quotes(item), " is no whole number below 2^32"});
    }
    shares.push_back(share);
    at += item.size() + 1;
  }
  return shares;
}

std::vector<std::uint64_t> counts_by_shares(std::uint64_t elements, int ranks,
                                            std::span<const std::uint64_t> shares, int turned) {
  const std::size_t n = ranks;
  if (shares.size() > n) shares = shares.first(n);
  std::uint64_t total = 0;
  for (std::size_t rank = 0; rank < n; ++rank) total += shares[rank % shares.size()];
  if (total == 0) detail::fail(errc::invalid_argument, {"the shares of all ranks are 0"});
  std::vector<std::uint64_t> counts(n);
  for (std::size_t rank = 0; rank < n && elements > 0; ++rank) {
    const std::uint64_t share = shares[(rank + turned) % n % shares.size()];
    if (share > 0)
      counts[rank] = std::max<std::uint64_t>(1, detail::mul_div(elements, share, total));
  }
  return counts;
}

}  // namespace coppice::command
