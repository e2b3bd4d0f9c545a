// Loads libfabric, and chooses among its providers.
#pragma once

#include <coppice/detail/fabric/devices.hpp>
#include <coppice/detail/fabric/library.hpp>
#include <coppice/detail/io/variable.hpp>

#ifdef COPPICE_DETAIL_OFI

namespace coppice::detail::ofi {

/// Asks libfabric to close a peer's connection when its address is removed, and says whether it
/// will. Only a variable does that, which is read once, so this comes before the library is loaded.
inline bool ask_to_close_connections() {
  static const bool asked = variable("FI_AV_REMOVE_CLEANUP")
                                ? variable("FI_AV_REMOVE_CLEANUP").flag(false)
                                : !::dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD) &&
                                      ::setenv("FI_AV_REMOVE_CLEANUP", "1", 1) == 0;
  return asked;
}

struct functions {
  bool closes_connections = ask_to_close_connections();
  loaded_library library{"libfabric.so.1"};
  COPPICE_DETAIL_IMPORT(fi_version);
  COPPICE_DETAIL_IMPORT(fi_getinfo);
  COPPICE_DETAIL_IMPORT(fi_dupinfo);
  COPPICE_DETAIL_IMPORT(fi_freeinfo);
  COPPICE_DETAIL_IMPORT(fi_fabric);
  COPPICE_DETAIL_IMPORT(fi_strerror);
};

/// Whether the provider, or the one under its layers ("verbs;ofi_rxm"), is among " a b c ".
inline bool is_one_of(const fi_info& info, std::string_view names) {
  const std::string_view name = info.fabric_attr->prov_name;
  return names.find(concat({" ", name.substr(0, name.find(';')), " "})) != std::string_view::npos;
}

/// How many tags there are, less one. The format's leading zeros are the bits that are missing.
inline std::uint64_t highest_tag(std::uint64_t format) {
  for (unsigned shift = 1; shift < 64; shift *= 2) format |= format >> shift;
  return format == 0 ? ~format : format;
}

/// What libfabric offers for reliable tagged messages, best first.
class providers {
 public:
  providers(const functions& api, const fabric_wishes& wishes) : api_(api), wishes_(wishes) {
    fi_info* const hints = api.fi_dupinfo(nullptr);
    if (!hints) throw std::bad_alloc();
    hints->caps = FI_TAGGED;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR;
    if (!wishes.provider.empty()) hints->fabric_attr->prov_name = ::strdup(wishes.provider.c_str());
    const std::uint32_t version =
        std::min<std::uint32_t>(api.fi_version(), FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION));
    if (api.fi_getinfo(version, nullptr, nullptr, 0, hints, &all_) != 0) all_ = nullptr;
    api.fi_freeinfo(hints);
  }

  providers(const providers&) = delete;
  providers& operator=(const providers&) = delete;
  ~providers() { api_.fi_freeinfo(all_); }

  fi_info& choose() const {
    const char* const asked =
        wishes_.provider.empty() ? std::getenv("FI_PROVIDER") : wishes_.provider.c_str();
    const bool named = asked != nullptr && *asked != '^';
    const device_choice device(wishes_.device.empty() ? "lo" : wishes_.device);
    std::string refused;
    for (fi_info* each = all_; each; each = each->next) {
      const char* const why = objection(*each, device, named);
      if (!why) return *each;
      const std::string entry =
          concat({"; ", each->fabric_attr->prov_name, " on ", each->domain_attr->name, " ", why});
      if (refused.find(entry) == std::string::npos) refused += entry;
    }
    fail(errc::unsupported,
         {"libfabric has no usable provider", asked ? " for \"" : "", asked ? asked : "",
          asked ? "\"" : "", wishes_.device.empty() ? "" : " on ", wishes_.device, refused});
  }

 private:
  const char* objection(const fi_info& info, const device_choice& device, bool named) const {
    const bool has_ip = info.addr_format == FI_SOCKADDR || info.addr_format == FI_SOCKADDR_IN ||
                        info.addr_format == FI_SOCKADDR_IN6;
    const std::string_view ip = has_ip ? ip_of(info.src_addr) : std::string_view();
    const bool on_device = !ip.empty() && device.knows_ips()
                               ? device.has_ip(ip)
                               : device.has_name(info.domain_attr->name);
    const bool sockets = is_one_of(info, " tcp net udp sockets ");
    const bool one_host = is_one_of(info, " shm sm2 ");
    // psm3 falls back to sockets, and then has an interface for its domain.
    const bool imitation = sockets || one_host ||
                           !paths_like(concat({"/sys/class/net/", info.domain_attr->name})).empty();
    if (wishes_.rdma_only && imitation) return "is not RDMA";
    if (highest_tag(info.ep_attr->mem_tag_format) < static_cast<std::uint64_t>(wishes_.size)) {
      return "has too few tags";
    }
    if (one_host) return named ? nullptr : "is used only when it is named";
    if (!wishes_.device.empty()) return on_device ? nullptr : "is another device";
    if (wishes_.loopback) {
      return on_device || (named && !imitation) ? nullptr : "is not loopback, where the job meets";
    }
    return on_device ? "cannot reach other hosts" : nullptr;
  }

  const functions& api_;
  const fabric_wishes& wishes_;
  fi_info* all_ = nullptr;
};

}  // namespace coppice::detail::ofi

#endif
