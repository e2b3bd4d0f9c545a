// Loads libfabric, and chooses among its providers.
#pragma once

#include <coppice/detail/fabric/bulk.hpp>
#include <coppice/detail/fabric/devices.hpp>
#include <coppice/detail/fabric/library.hpp>
#include <coppice/detail/fabric/nics.hpp>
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

/// By default the cache of registrations keeps memory locked until none is left. This variable is
/// read once too.
inline bool bound_cache() {
  static const bool bounded =
      locking_limit() != no_locking_limit &&
      ::setenv("FI_MR_CACHE_MAX_SIZE", std::to_string(pinning_budget()).c_str(), 0) == 0;
  return bounded;
}

/// While it lives, rxm over TCP makes endpoints that send a message of up to `size` bytes straight
/// to its receive. Otherwise the receiver reads a long one remotely, and libfabric 1.17 crashes if
/// the connection is closed in mid-read. Both ends must agree, so MPI's endpoints are left as they
/// are.
class without_remote_reads {
 public:
  explicit without_remote_reads(std::size_t size)
      : is_ours_(!variable(name) && ::setenv(name, std::to_string(size).c_str(), 1) == 0) {}

  without_remote_reads(const without_remote_reads&) = delete;
  without_remote_reads& operator=(const without_remote_reads&) = delete;

  ~without_remote_reads() {
    if (is_ours_) ::unsetenv(name);
  }

 private:
  static constexpr const char* name = "FI_OFI_RXM_EAGER_LIMIT";
  bool is_ours_;
};

struct functions {
  bool has_bounded_cache = bound_cache();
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

/// What `auto` may take when no provider is named. psm3 aborts the process if a peer stays silent,
/// it and opx finish sends that still need a call, and rxd is experimental.
inline bool suits_auto(std::string_view provider, bool tested) {
  return tested ? provider == "verbs;ofi_rxm" : provider == "efa" || provider == "cxi";
}

/// What libfabric offers for reliable tagged messages.
class providers {
 public:
  /// efa turns its cache of registrations off if we offer to register, and has no descriptor to
  /// sleep on unless its shared memory is off. So it is asked in another way.
  providers(const functions& api, const fabric_wishes& wishes)
      : api_(api), wishes_(wishes), all_(ask(wishes.provider, 0, FI_MR_LOCAL)) {
    std::ptrdiff_t tested = 0;
    for (fi_info* each = all_; each; each = each->next) {
      if (suits_auto(each->fabric_attr->prov_name, true)) {
        offers_.insert(offers_.begin() + tested++, each);
      } else if (!is_one_of(*each, " efa ")) {
        offers_.push_back(each);
      } else if (!efa_) {
        efa_ = ask("efa", FI_REMOTE_COMM, 0);
        for (fi_info* one = efa_; one; one = one->next) offers_.push_back(one);
      }
    }
  }

  providers(const providers&) = delete;
  providers& operator=(const providers&) = delete;

  ~providers() {
    api_.fi_freeinfo(all_);
    api_.fi_freeinfo(efa_);
  }

  /// One for each NIC that is to be used, all of one provider.
  std::vector<fi_info*> choose() const {
    const std::vector<fi_info*> usable = acceptable();
    const fi_info& first = *usable.front();
    if (!wishes_.nearest || is_imitation(first)) return {usable.front()};
    std::vector<fi_info*> alike;
    std::vector<std::string> names;
    for (fi_info* const each : usable) {
      std::string name = each->domain_attr->name;
      if (name.ends_with("-rdm")) name.resize(name.size() - 4);
      if (std::strcmp(each->fabric_attr->prov_name, first.fabric_attr->prov_name) != 0 ||
          each->addr_format != first.addr_format || std::ranges::count(names, name) > 0) {
        continue;
      }
      alike.push_back(each);
      names.push_back(name);
    }
    std::vector<fi_info*> chosen;
    for (const std::string& name : nearest_nics(names, wishes_.local_rank))
      chosen.push_back(alike[std::ranges::find(names, name) - names.begin()]);
    chosen.resize(std::min(chosen.size(), affordable(first)));
    return chosen;
  }

 private:
  fi_info* ask(const std::string& provider, std::uint64_t caps, int mr_mode) const {
    fi_info* const hints = api_.fi_dupinfo(nullptr);
    if (!hints) throw std::bad_alloc();
    hints->caps = FI_TAGGED | caps;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode =
        mr_mode | FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR;
    if (!provider.empty()) hints->fabric_attr->prov_name = ::strdup(provider.c_str());
    const std::uint32_t version =
        std::min<std::uint32_t>(api_.fi_version(), FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION));
    fi_info* found = nullptr;
    if (api_.fi_getinfo(version, nullptr, nullptr, 0, hints, &found) != 0) found = nullptr;
    api_.fi_freeinfo(hints);
    return found;
  }

  /// There is at least one.
  std::vector<fi_info*> acceptable() const {
    const char* const asked =
        wishes_.provider.empty() ? std::getenv("FI_PROVIDER") : wishes_.provider.c_str();
    const bool named = asked != nullptr && *asked != '^';
    const device_choice device(wishes_.device.empty() ? "lo" : wishes_.device);
    std::string refused;
    std::vector<fi_info*> usable;
    for (fi_info* const each : offers_) {
      const char* const why = objection(*each, device, named);
      if (!why) usable.push_back(each);
      const bool of_interest =
          wishes_.tested ? !is_imitation(*each) : suits_auto(each->fabric_attr->prov_name, false);
      if (!why || (wishes_.rdma_only && !named && !of_interest)) continue;
      const std::string entry =
          concat({"; ", each->fabric_attr->prov_name, " on ", each->domain_attr->name, " ", why});
      if (refused.find(entry) == std::string::npos) refused += entry;
    }
    if (!usable.empty()) return usable;
    if (!wishes_.tested && refused.empty())
      fail(errc::unsupported, {"libfabric has neither efa nor cxi"});
    fail(errc::unsupported,
         {"libfabric has no usable provider", asked ? " for \"" : "", asked ? asked : "",
          asked ? "\"" : "", wishes_.device.empty() ? "" : " on ", wishes_.device, refused});
  }

  /// For how many NICs there is locked memory. rxm registers two pools of 1,024 buffers when it
  /// first needs them, and asks for a send to be tried again for ever if it cannot.
  std::size_t affordable(const fi_info& info) const {
    const bool has_pools = std::string_view(info.fabric_attr->prov_name) == "verbs;ofi_rxm" &&
                           !variable("FI_OFI_RXM_BUFFER_SIZE");
    return has_pools ? locking_limit_ / (64U << 20U) : most_rails;
  }

  /// psm3 falls back to sockets, and then has an interface for its domain.
  static bool is_imitation(const fi_info& info) {
    return is_one_of(info, " tcp net udp sockets shm sm2 ") ||
           !paths_like(concat({"/sys/class/net/", info.domain_attr->name})).empty();
  }

  const char* objection(const fi_info& info, const device_choice& device, bool named) const {
    const bool has_ip = info.addr_format == FI_SOCKADDR || info.addr_format == FI_SOCKADDR_IN ||
                        info.addr_format == FI_SOCKADDR_IN6;
    const std::string_view ip = has_ip ? ip_of(info.src_addr) : std::string_view();
    const bool on_device = !ip.empty() && device.knows_ips()
                               ? device.has_ip(ip)
                               : device.has_name(info.domain_attr->name);
    const bool one_host = is_one_of(info, " shm sm2 ");
    const bool imitation = is_imitation(info);
    if (wishes_.rdma_only && imitation) return "is not RDMA";
    if (wishes_.rdma_only && !named && !suits_auto(info.fabric_attr->prov_name, wishes_.tested))
      return "is used only when it is named";
    if (affordable(info) == 0) return "needs 64 MiB of locked memory (raise `ulimit -l`)";
    if (highest_tag(info.ep_attr->mem_tag_format) < bulk_transfer::most_parts * wishes_.size) {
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
  const std::size_t locking_limit_ = locking_limit();
  fi_info* all_;
  fi_info* efa_ = nullptr;
  std::vector<fi_info*> offers_;  // the tested ones first
};

}  // namespace coppice::detail::ofi

#endif
