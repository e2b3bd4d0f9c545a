// Decides what carries the bytes between two ranks. Both work it out alike, from what every rank
// has said of itself.
#pragma once

#include <coppice/detail/model/gateways.hpp>
#include <coppice/error.hpp>
#include <coppice/network/description.hpp>
#include <coppice/network/network.hpp>

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace coppice::detail {

enum class transport_kind : std::uint8_t { automatic, shm, ofi, ucx, tcp, gateway, user };

inline const char* name_of(transport_kind kind) {
  constexpr std::array names{"auto", "shm", "ofi", "ucx", "tcp", "gateway", "user"};
  return names[static_cast<std::size_t>(kind)];
}

inline bool is_fabric(transport_kind kind) {
  return kind == transport_kind::ofi || kind == transport_kind::ucx || kind == transport_kind::user;
}

/// What a rank tells the others about its transports.
struct capabilities {
  transport_kind wish = transport_kind::automatic;  // COPPICE_TRANSPORT
  transport_kind fabric = transport_kind::tcp;      // ofi or ucx, once it has opened one
  bool has_rdma = false;
  std::uint64_t user = 0;
  std::string shm_address{};  // empty if it has none
  std::string fabric_address{};
  std::string obstacle{};         // why it has no fabric, or no shared memory if it asked for that
  std::string gateway_address{};  // empty unless it has attached to a gateway
  bool several_nics = false;      // with RDMA

  bool may_use_rdma() const {
    return has_rdma || wish == transport_kind::ofi || wish == transport_kind::ucx;
  }
};

struct route_choice {
  transport_kind kind = transport_kind::tcp;
  const char* reason = "";
};

class router {
 public:
  static constexpr const char* between_sites = "the ranks are in different sites";

  /// It refers to all three.
  router(const network& net, std::span<const location> ranks, std::span<const capabilities> offers)
      : net_(topology_of(net)), ranks_(ranks), offers_(offers) {}

  /// Fails, alike at all ranks, unless every site can have what it asks for.
  void check_wishes() const {
    std::vector<int> first_of_site(net_.places().size(), -1);
    for (int rank = 0; rank < net_.size(); ++rank) {
      int& first = first_of_site[net_.site_of(rank)];
      if (first < 0) first = rank;
      const transport_kind wish = offers_[rank].wish;
      if (wish != offers_[first].wish) {
        refuse(errc::invalid_environment, rank,
               {"differs from rank ", first, " of the same site, which has ",
                name_of(offers_[first].wish)});
      }
      if (wish != transport_kind::automatic && !offers_[rank].obstacle.empty())
        refuse(errc::unsupported, rank, {"cannot use it: ", offers_[rank].obstacle});
      if (wish == transport_kind::shm && !can_share_memory(rank, first)) {
        refuse(errc::unsupported, rank,
               {"is in the site of rank ", first, ", but has another ",
                share_host(rank, first) ? "user" : "host"});
      }
    }
  }

  /// By place: whether the ranks of that site should load libfabric or UCX.
  std::vector<bool> sites_with_fabric() const {
    std::vector<bool> wanted(net_.places().size(), false);
    std::vector<int> first_with_rdma(wanted.size(), -1);
    for (int rank = 0; rank < net_.size(); ++rank) {
      const int site = net_.site_of(rank);
      if (is_fabric(offers_[rank].wish)) wanted[site] = true;
      if (offers_[rank].wish != transport_kind::automatic || !offers_[rank].has_rdma) continue;
      if (first_with_rdma[site] < 0) first_with_rdma[site] = rank;
      if (!share_host(rank, first_with_rdma[site])) wanted[site] = true;
    }
    return wanted;
  }

  route_choice between(int a, int b) const {
    const capabilities& ours = offers_[a];
    const transport_kind fabric =
        ours.fabric == offers_[b].fabric ? ours.fabric : transport_kind::tcp;
    if (net_.site_of(a) != net_.site_of(b)) {
      if (!is_behind_gateway(a) && !is_behind_gateway(b))
        return {transport_kind::tcp, between_sites};
      return {transport_kind::gateway,
              "the ranks are in different sites, and a gateway lies between"};
    }
    if (ours.wish != transport_kind::automatic) {
      // Until a fabric is open, TCP serves the start-up.
      return {is_fabric(ours.wish) ? fabric : ours.wish, "COPPICE_TRANSPORT asks for it"};
    }
    if (can_share_memory(a, b)) return {transport_kind::shm, "the ranks share a host"};
    if (share_host(a, b))
      return {transport_kind::tcp, "the ranks share a host, but cannot share memory"};
    if (is_fabric(fabric)) return {fabric, "the ranks share a site, and both have RDMA"};
    if (ours.has_rdma && offers_[b].has_rdma)
      return {transport_kind::tcp, "the ranks share a site, but no fabric works between them"};
    return {transport_kind::tcp, "the ranks share a site, but do not both have RDMA"};
  }

  bool share_host(int a, int b) const {
    return ranks_[a].machine == ranks_[b].machine && ranks_[a].host == ranks_[b].host;
  }

 private:
  bool is_behind_gateway(int rank) const {
    return !offers_[rank].gateway_address.empty() && has_gateway(net_.places()[net_.site_of(rank)]);
  }

  bool can_share_memory(int a, int b) const {
    return share_host(a, b) && offers_[a].user == offers_[b].user &&
           !offers_[a].shm_address.empty() && !offers_[b].shm_address.empty();
  }

  [[noreturn]] void refuse(errc code, int rank, std::initializer_list<text_piece> cause) const {
    throw error(code,
                concat({"COPPICE_TRANSPORT=", name_of(offers_[rank].wish), ": rank ", rank,
                        " (host ", ranks_[rank].host, ") ", concat(cause)}),
                rank);
  }

  const topology& net_;
  std::span<const location> ranks_;
  std::span<const capabilities> offers_;
};

}  // namespace coppice::detail
