// Each site tries one fabric after another, until one is seen to carry data. All ranks of the job
// take part, and reach the same verdicts from what they tell each other.
#pragma once

#include <coppice/detail/io/codec.hpp>
#include <coppice/detail/mux/proof.hpp>
#include <coppice/detail/mux/routes.hpp>

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

/// See fabric_wishes.
struct fabric_choice {
  transport_kind kind = transport_kind::ofi;
  bool tested = true;
  bool nearest = true;

  friend bool operator==(const fabric_choice&, const fabric_choice&) = default;
};

class fabric_trials {
 public:
  struct means {
    std::function<std::unique_ptr<coppice::transport>(const fabric_choice&)> open;
    std::function<std::string(std::string)> share;  // gives every rank's bytes, one after another
    duration patience{};
  };

  struct verdict {
    std::optional<fabric_choice> choice{};
    std::string failures{};  // of the choices before it
  };

  /// It refers to the last three.
  fabric_trials(int rank, const network& net, std::span<const location> ranks,
                std::span<const capabilities> offers)
      : rank_(rank), own_site_(topology_of(net).site_of(rank)), ranks_(ranks), offers_(offers) {
    const std::vector<bool> wanted = router(net, ranks, offers).sites_with_fabric();
    for (int each = 0; each < net.size(); ++each) {
      const int id = topology_of(net).site_of(each);
      const capabilities& offer = offers[each];
      if (!wanted[id] || (offer.wish == transport_kind::automatic && !offer.has_rdma)) continue;
      site& one = undecided_[id];
      one.wish = offer.wish;
      one.several_nics |= offer.several_nics;
      one.ranks.push_back(each);
    }
  }

  /// For this rank. A fabric that is forced is taken in any case, and only its NICs are on trial.
  verdict run(const means& with) && {
    // NICs that are near their ranks may be on networks that do not meet.
    constexpr std::array<fabric_choice, 6> choices{{{transport_kind::ofi, true, true},
                                                    {transport_kind::ofi, true, false},
                                                    {transport_kind::ucx, true, true},
                                                    {transport_kind::ucx, true, false},
                                                    {transport_kind::ofi, false, true},
                                                    {transport_kind::ofi, false, false}}};
    for (const fabric_choice& choice : choices) {
      const auto tries_it = [&](const auto& each) { return each.second.tries(choice); };
      if (std::ranges::any_of(undecided_, tries_it)) try_one(choice, with);
    }
    const transport_kind wish = offers_[rank_].wish;
    if (is_fabric(wish) && !verdict_.choice) verdict_.choice = {wish, true, false};
    return std::move(verdict_);
  }

 private:
  struct site {
    transport_kind wish = transport_kind::automatic;
    bool several_nics = false;
    std::vector<int> ranks{};  // that may have a fabric

    bool tries(const fabric_choice& choice) const {
      if (wish == transport_kind::automatic) return several_nics || !choice.nearest;
      return several_nics && choice == fabric_choice{wish};
    }
  };

  using hosts = std::vector<std::vector<int>>;

  void try_one(const fabric_choice& choice, const means& with) {
    const auto own = undecided_.find(own_site_);
    const bool takes_part = own != undecided_.end() && own->second.tries(choice) &&
                            std::ranges::binary_search(own->second.ranks, rank_);
    std::optional<fabric_proof> proof;  // which stays open until every partner has its verdict
    std::string address;
    std::string description;
    std::string trouble;
    try {
      if (takes_part) {
        std::unique_ptr<coppice::transport> opened = with.open(choice);
        description = opened->describe();
        address = opened->address();
        proof.emplace(std::move(opened));
      }
    } catch (const error& why) {
      trouble = why.what();
    }
    const std::vector<std::string> addresses = gather(address, with);
    if (proof) {
      trouble = proof->run(rank_, addresses, partners_among(hosts_of(own->second, addresses)),
                           with.patience);
      if (!trouble.empty()) trouble = concat({"over ", description, ", ", trouble});
    }
    const std::vector<std::string> troubles = gather(trouble, with);
    std::erase_if(undecided_, [&](const auto& each) {
      if (!each.second.tries(choice)) return false;
      const int culprit = culprit_in(each.second, addresses, troubles);
      if (each.first != own_site_) return culprit < 0;
      if (culprit >= 0) note_failure(culprit, troubles[culprit]);
      if (culprit < 0 && takes_part) verdict_.choice = choice;
      return culprit < 0;
    });
  }

  std::vector<std::string> gather(const std::string& mine, const means& with) const {
    const std::string all = with.share(io::encoder().text(mine).bytes);
    io::decoder in(all);
    std::vector<std::string> each(ranks_.size());
    for (std::string& one : each) one = in.text();
    return each;
  }

  /// The ranks that have opened the fabric.
  hosts hosts_of(const site& one, std::span<const std::string> addresses) const {
    std::map<std::pair<std::string_view, std::string_view>, std::size_t> places;
    hosts all;
    for (const int each : one.ranks) {
      if (addresses[each].empty()) continue;
      const auto [at, is_new] =
          places.try_emplace({ranks_[each].machine, ranks_[each].host}, all.size());
      if (is_new) all.emplace_back();
      all[at->second].push_back(each);
    }
    return all;
  }

  /// Trying all pairs would open connections that the job may never need. So hosts form a ring, in
  /// which a rank meets its counterpart, and the rank after that, who may have another NIC.
  std::vector<int> partners_among(const hosts& all) const {
    std::vector<int> partners;
    for (std::size_t host = 0; host < all.size(); ++host) {
      const std::vector<int>& next = all[(host + 1) % all.size()];
      for (std::size_t at = 0; at < 2 * all[host].size(); ++at) {
        const int from = all[host][at / 2];
        const int to = next[(at / 2 + at % 2) % next.size()];
        if ((from == rank_) != (to == rank_)) partners.push_back(from == rank_ ? to : from);
      }
    }
    return partners;
  }

  /// The first rank at which the fabric failed, or -1. Under `auto`, one that could not open it is
  /// left to TCP, as long as two hosts could.
  int culprit_in(const site& one, std::span<const std::string> addresses,
                 std::span<const std::string> troubles) const {
    const bool enough =
        one.wish == transport_kind::automatic && hosts_of(one, addresses).size() > 1;
    const auto found = std::ranges::find_if(one.ranks, [&](int each) {
      return !troubles[each].empty() && !(enough && addresses[each].empty());
    });
    return found == one.ranks.end() ? -1 : *found;
  }

  void note_failure(int culprit, const std::string& trouble) {
    const std::string entry =
        concat({"at rank ", culprit, " (host ", ranks_[culprit].host, "), ", trouble});
    if (verdict_.failures.find(entry) == std::string::npos)
      verdict_.failures += concat({verdict_.failures.empty() ? "" : "; ", entry});
  }

  int rank_;
  int own_site_;
  std::span<const location> ranks_;
  std::span<const capabilities> offers_;
  std::map<int, site> undecided_;
  verdict verdict_;
};

}  // namespace coppice::detail
