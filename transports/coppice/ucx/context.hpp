// Loads UCX, and tells it which devices and transports to use.
#pragma once

#include <coppice/detail/fabric_devices.hpp>
#include <coppice/detail/fabric_library.hpp>

#ifdef COPPICE_DETAIL_UCX

namespace coppice::detail::ucx {

struct functions {
  loaded_library library{"libucp.so.0"};
  COPPICE_DETAIL_IMPORT(ucs_status_string);
  COPPICE_DETAIL_IMPORT(ucp_config_read);
  COPPICE_DETAIL_IMPORT(ucp_config_modify);
  COPPICE_DETAIL_IMPORT(ucp_config_release);
  COPPICE_DETAIL_IMPORT(ucp_init_version);
  COPPICE_DETAIL_IMPORT(ucp_context_print_info);
  COPPICE_DETAIL_IMPORT(ucp_cleanup);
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

/// The value for UCX_NET_DEVICES, or nothing to leave it as it is.
inline std::string devices_for(const fabric_wishes& wishes) {
  if (wishes.device.empty()) return wishes.loopback && !std::getenv("UCX_NET_DEVICES") ? "lo" : "";
  const device_choice device(wishes.device);
  std::string all;
  for (const std::string& name : device.names()) {
    const list<std::string> ports =
        paths_like(concat({"/sys/class/infiniband/", name, "/ports/*"}));
    if (ports.empty()) all += concat({",", name});
    for (const std::string& port : ports) {
      all += concat({",", name, ":", port.c_str() + port.rfind('/') + 1});
    }
  }
  return all.substr(1);
}

inline ucs_status_t open_context(const functions& api, const fabric_wishes& wishes,
                                 ucp_context_h& context) {
  const std::string devices = devices_for(wishes);
  ucp_config_t* config = nullptr;
  ucs_status_t status = api.ucp_config_read(nullptr, nullptr, &config);
  if (status != UCS_OK) return status;
  const auto set = [&](const char* name, const char* value) {
    if (status == UCS_OK && *value != '\0') status = api.ucp_config_modify(config, name, value);
  };
  set("NET_DEVICES", devices.c_str());
  set("TLS", wishes.provider.c_str());
  if (wishes.rdma_only && wishes.provider.empty() && !std::getenv("UCX_TLS")) set("TLS", "ib");
  set("WARN_INVALID_CONFIG", "n");

  ucp_params_t wanted{};
  wanted.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS;
  wanted.features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP;
  wanted.estimated_num_eps = wishes.size;
  // Without it, handling a peer's errors would silently replace shared memory with TCP.
  if (!std::getenv("UCX_MM_ERROR_HANDLING")) set("MM_ERROR_HANDLING", "y");
  if (status == UCS_OK) {
    status = api.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wanted, config, &context);
  }
  api.ucp_config_release(config);
  return status;
}

/// Such as " posix/memory tcp/lo". UCX tells them only as text, one at the end of a line.
inline std::string resources_of(const functions& api, ucp_context_h context) {
  char* text = nullptr;
  std::size_t size = 0;
  std::FILE* const stream = ::open_memstream(&text, &size);
  if (!stream) throw std::bad_alloc();
  api.ucp_context_print_info(context, stream);
  std::fclose(stream);
  std::string found;
  for (const char* at = text; (at = std::strstr(at, " resource ")) != nullptr;) {
    const std::string_view line(at, std::strcspn(at, "\n"));
    found += line.substr(line.rfind(' '));
    at += line.size();
  }
  std::free(text);
  return found;
}

}  // namespace coppice::detail::ucx

#endif
