// Loads UCX, and tells it which devices and transports to use.
#pragma once

#include <coppice/detail/fabric/devices.hpp>
#include <coppice/detail/fabric/library.hpp>
#include <coppice/detail/fabric/nics.hpp>
#include <coppice/detail/io/variable.hpp>

#include <set>
#include <sstream>
#include <utility>
#include <vector>

#ifdef COPPICE_DETAIL_UCX

namespace coppice::detail::ucx {

struct functions {
  loaded_library library{"libucp.so.0"};
  COPPICE_DETAIL_IMPORT(ucs_status_string);
  COPPICE_DETAIL_IMPORT(ucp_get_version);
  COPPICE_DETAIL_IMPORT(ucp_config_read);
  COPPICE_DETAIL_IMPORT(ucp_config_modify);
  COPPICE_DETAIL_IMPORT(ucp_config_release);
  COPPICE_DETAIL_IMPORT(ucp_init_version);
  COPPICE_DETAIL_IMPORT(ucp_context_print_info);
  COPPICE_DETAIL_IMPORT(ucp_cleanup);
  COPPICE_DETAIL_IMPORT(ucp_mem_map);
  COPPICE_DETAIL_IMPORT(ucp_mem_unmap);
  COPPICE_DETAIL_IMPORT(ucp_worker_create);
  COPPICE_DETAIL_IMPORT(ucp_worker_query);
  COPPICE_DETAIL_IMPORT(ucp_worker_release_address);
  COPPICE_DETAIL_IMPORT(ucp_worker_get_efd);
  COPPICE_DETAIL_IMPORT(ucp_worker_progress);
  COPPICE_DETAIL_IMPORT(ucp_worker_arm);
  COPPICE_DETAIL_IMPORT(ucp_worker_destroy);
  COPPICE_DETAIL_IMPORT(ucp_ep_create);
  COPPICE_DETAIL_IMPORT(ucp_ep_close_nbx);
  COPPICE_DETAIL_IMPORT(ucp_tag_send_nbx);
  COPPICE_DETAIL_IMPORT(ucp_tag_recv_nbx);
  COPPICE_DETAIL_IMPORT(ucp_request_cancel);
  COPPICE_DETAIL_IMPORT(ucp_request_free);
};

/// The transports that the user has named, if any.
inline std::string transports_for(const fabric_wishes& wishes) {
  return wishes.provider.empty() ? variable("UCX_TLS").text() : wishes.provider;
}

/// UCX spreads a long message over its devices by itself, but does not know which are near.
inline std::vector<std::string> device_names(const fabric_wishes& wishes) {
  if (!wishes.device.empty()) return device_choice(wishes.device).names();
  if (std::getenv("UCX_NET_DEVICES")) return {};
  if (wishes.loopback) return {"lo"};
  const std::vector<std::string> all = rdma_devices();
  if (all.size() < 2 || transports_for(wishes).find("tcp") != std::string::npos) return {};
  if (wishes.nearest) return nearest_nics(all, wishes.local_rank);
  return {std::ranges::max(all, {}, [](const std::string& name) { return speed_of_nic(name); })};
}

/// The value for UCX_NET_DEVICES, or nothing to leave it as it is.
inline std::string devices_for(const fabric_wishes& wishes) {
  std::string all;
  for (const std::string& name : device_names(wishes)) {
    const std::vector<std::string> ports =
        paths_like(concat({"/sys/class/infiniband/", name, "/ports/*"}));
    if (ports.empty()) all += concat({",", name});
    for (const std::string& port : ports) {
      all += concat({",", name, ":", port.c_str() + port.rfind('/') + 1});
    }
  }
  return all.erase(0, 1);
}

class context {
 public:
  explicit context(const functions& api) : api_(api) {}
  context(const context&) = delete;
  context& operator=(const context&) = delete;
  ~context() { close(); }

  void open(const fabric_wishes& wishes) {
    const std::string devices = devices_for(wishes);
    const std::string asked =
        concat({wishes.provider.empty() ? "" : " for ", wishes.provider,
                devices.empty() ? "" : " on ", wishes.device.empty() ? devices : wishes.device});
    // Asking to be woken rules out srd.
    const std::string named = transports_for(wishes);
    can_wake_ = named.starts_with('^') || named.find("srd") == std::string::npos;
    ucs_status_t status = start(wishes, devices);
    // UCX warns of a setting that no transport takes, so it must first say which it has.
    if (status == UCS_OK &&
        (has_rings() || has_fragile_tcp() || (has_rdma() && locking_limit() != no_locking_limit))) {
      close();
      status = start(wishes, devices);
    }
    if (status != UCS_OK) {
      fail(errc::unsupported,
           {"UCX has no usable transport", asked, ": ", api_.ucs_status_string(status)});
    }
    // Left to itself, it takes only connected RDMA. Datagrams are slow, and libfabric serves efa.
    const bool suits = wishes.rdma_only && named.empty() ? has(" rc_") || has(" dc_") : has_rdma();
    if (!suits && (wishes.rdma_only || (!wishes.device.empty() && !has(" tcp/")))) {
      fail(errc::unsupported, {"UCX has no ", wishes.rdma_only ? "RDMA" : "network", " transport",
                               asked, ", only", resources_});
    }
    // Without the memory for its queues, making a worker never returns.
    constexpr std::size_t mebibytes_for_each = 128;
    if (const std::size_t needed = mebibytes_for_each * rdma_ports();
        locking_limit() >> 20U < needed) {
      fail(errc::unsupported, {"UCX needs ", needed, " MiB of locked memory (raise `ulimit -l`)"});
    }
  }

  void close() {
    if (handle_) api_.ucp_cleanup(std::exchange(handle_, nullptr));
  }

  ucp_context_h handle() const { return handle_; }

  /// Such as " posix/memory tcp/lo".
  const std::string& resources() const { return resources_; }

  bool has(const char* resource) const { return resources_.find(resource) != std::string::npos; }

  bool can_wake() const { return can_wake_; }

  /// What one segment carries with no rendezvous, if all goes over a fragile TCP; or else 0.
  std::size_t segment_payload() const { return segment_payload_; }

  bool reads_peers() const { return has(" cma/") || has(" knem/") || has(" xpmem/"); }

  bool has_rdma() const {
    return has(" rc_") || has(" dc_") || has(" ud_") || has(" srd/") || has(" ugni_");
  }

 private:
  /// Resources name them as in "rc_verbs/mlx5_0:1".
  std::size_t rdma_ports() const {
    std::set<std::string> ports;
    std::istringstream list(resources_);
    for (std::string each; list >> each;) {
      if (each.find(':') != std::string::npos && !each.starts_with("tcp/"))
        ports.insert(each.substr(each.find('/') + 1));
    }
    return ports.size();
  }

  bool has_rings() const { return has(" posix/") || has(" sysv/"); }

  /// It completes a zero-copy send twice if the peer dies halfway, and aborts. 1.13 does, and 1.22
  /// does not.
  bool has_fragile_tcp() const { return has(" tcp/") && !has_rdma() && is_older_than(22); }

  bool is_older_than(unsigned minor_of_one) const {
    unsigned major = 0;
    unsigned minor = 0;
    unsigned release = 0;
    api_.ucp_get_version(&major, &minor, &release);
    return major == 1 && minor < minor_of_one;
  }

  ucs_status_t start(const fabric_wishes& wishes, const std::string& devices) {
    ucp_config_t* config = nullptr;
    ucs_status_t status = api_.ucp_config_read(nullptr, nullptr, &config);
    if (status != UCS_OK) return status;
    const auto set = [&](const char* name, const char* value) {
      if (status == UCS_OK && *value != '\0') status = api_.ucp_config_modify(config, name, value);
    };
    const auto suggest = [&](const char* variable, const char* value) {
      if (!std::getenv(variable)) set(variable + std::strlen("UCX_"), value);
    };
    suggest("UCX_WARN_INVALID_CONFIG", "n");
    if (wishes.rdma_only) suggest("UCX_TLS", "ib");
    set("TLS", wishes.provider.c_str());
    set("NET_DEVICES", devices.c_str());
    // Without it, handling a peer's errors would silently replace shared memory with TCP.
    if (has_rings()) suggest("UCX_MM_ERROR_HANDLING", "y");
    if (has_rdma() && locking_limit() != no_locking_limit)
      suggest("UCX_RCACHE_MAX_SIZE", std::to_string(pinning_budget()).c_str());
    // A receive that an eager message in fragments has met cannot be ended if its sender freezes.
    const char* rendezvous_from = "32K";
    segment_payload_ = 0;
    if (has_fragile_tcp()) {
      suggest("UCX_ZCOPY_THRESH", "inf");
      // Each segment that is copied costs its own system calls at both ends. Later versions may
      // know these settings by other names.
      if (is_older_than(14) && !std::getenv("UCX_TCP_TX_SEG_SIZE") &&
          !std::getenv("UCX_TCP_RX_SEG_SIZE")) {
        set("TX_SEG_SIZE", "256K");
        set("RX_SEG_SIZE", "256K");
        if (!has_rings()) rendezvous_from = "255K";
        if (!has_rings() && !reads_peers() && !std::getenv("UCX_RNDV_THRESH"))
          segment_payload_ = 254U << 10U;
      }
    }
    suggest("UCX_RNDV_THRESH", rendezvous_from);

    ucp_params_t wanted{};
    wanted.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS;
    wanted.features = UCP_FEATURE_TAG;
    if (can_wake_) wanted.features |= UCP_FEATURE_WAKEUP;
    wanted.estimated_num_eps = wishes.size;
    if (status == UCS_OK) {
      status = api_.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wanted, config, &handle_);
    }
    api_.ucp_config_release(config);
    if (status == UCS_OK) read_resources();
    return status;
  }

  /// UCX tells them only as text, each at the end of a line.
  void read_resources() {
    char* text = nullptr;
    std::size_t size = 0;
    std::FILE* const stream = ::open_memstream(&text, &size);
    if (!stream) throw std::bad_alloc();
    api_.ucp_context_print_info(handle_, stream);
    std::fclose(stream);
    resources_.clear();
    for (const char* at = text; (at = std::strstr(at, " resource ")) != nullptr;) {
      const std::string_view line(at, std::strcspn(at, "\n"));
      resources_ += line.substr(line.rfind(' '));
      at += line.size();
    }
    std::free(text);
  }

  const functions& api_;
  ucp_context_h handle_ = nullptr;
  std::string resources_;
  bool can_wake_ = true;
  std::size_t segment_payload_ = 0;
};

}  // namespace coppice::detail::ucx

#endif
