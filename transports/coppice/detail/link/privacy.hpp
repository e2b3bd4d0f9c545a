// Which links of a job with a key stay encrypted after their handshake.
#pragma once

#include <coppice/detail/io/connection.hpp>
#include <coppice/error.hpp>
#include <coppice/network/network.hpp>

#include <span>
#include <vector>

namespace coppice::detail::tcp {

/// A connection never changes, though the network may. So two hosts talk in the clear only if they
/// were known to share a site from the start, and no later network may say otherwise.
class privacy {
 public:
  privacy(const io::context& with, int rank, std::span<const location> ranks, const network& net,
          bool sites_known)
      : rank_(rank), keyed_(with.keys != nullptr), all_(with.encrypt_all) {
    if (!keyed_ || all_) return;
    const auto share_host = [&](int a, int b) {
      return ranks[a].machine == ranks[b].machine && ranks[a].host == ranks[b].host;
    };
    const topology& model = topology_of(net);
    std::vector<int> first_of_site(model.places().size(), -1);
    ranks_.resize(net.size());
    for (int other = 0; other < net.size(); ++other) {
      int& first = first_of_site[model.site_of(other)];
      if (first < 0) first = other;
      ranks_[other].first_of_site = first;
      ranks_[other].trusted =
          share_host(rank, other) || (sites_known && model.site_of(other) == model.site_of(rank));
      ranks_[first].site_has_clear_wires |= sites_known && !share_host(first, other);
    }
  }

  bool encrypts(int peer, const network& net) const {
    if (!keyed_ || all_) return keyed_;
    const topology& model = topology_of(net);
    return !ranks_[peer].trusted || model.site_of(peer) != model.site_of(rank_);
  }

  /// Fails, alike at all ranks, if the network divides a site whose hosts talk in the clear.
  void check(const network& net) const {
    const topology& model = topology_of(net);
    for (int other = 0; other < std::ssize(ranks_); ++other) {
      const int first = ranks_[other].first_of_site;
      if (!ranks_[first].site_has_clear_wires || model.site_of(other) == model.site_of(first))
        continue;
      fail(errc::unsupported,
           {"the new network puts rank ", first, " and rank ", other, " in different sites, but ",
            "they started in one, unencrypted: start with it, or with COPPICE_ENCRYPT=all"});
    }
  }

 private:
  struct standing {
    int first_of_site = 0;
    bool trusted = false;               // by this rank
    bool site_has_clear_wires = false;  // kept with a site's first rank
  };

  int rank_;
  bool keyed_;
  bool all_;
  std::vector<standing> ranks_;
};

}  // namespace coppice::detail::tcp
