// One UCP worker, as a fabric.
#pragma once

#include <coppice/detail/fabric/fabric.hpp>
#include <coppice/detail/fabric/ucx_context.hpp>

#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <vector>

#ifdef COPPICE_DETAIL_UCX

namespace coppice::detail::ucx {

class worker final : public fabric {
 public:
  ~worker() override { close(); }  // NOLINT(*-exception-escape): only if memory runs out

  /// Apart from construction, so that a failure halfway is cleaned up.
  void open(const fabric_wishes& wishes) {
    context_.open(wishes);
    limits_.outlives_close = context_.reads_peers();
    if (limits_.outlives_close || !context_.has_rdma()) limits_.longest_piece = short_piece;
    registers_ = context_.has_rdma();
    endpoints_.assign(wishes.size, nullptr);
    staged_.assign(wishes.size, nullptr);
    holds_receive_.assign(wishes.size, false);
    if (sends_segments()) limits_.longest_message = context_.segment_payload();

    ucp_worker_params_t wanted{};
    wanted.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    wanted.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    check("ucp_worker_create", api_.ucp_worker_create(context_.handle(), &wanted, &worker_));
    if (!context_.can_wake() || api_.ucp_worker_get_efd(worker_, &descriptor_) != UCS_OK)
      descriptor_ = -1;
    ucp_worker_attr_t own{};
    own.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
    check("ucp_worker_query", api_.ucp_worker_query(worker_, &own));
    address_.assign(reinterpret_cast<const char*>(own.address), own.address_length);
    api_.ucp_worker_release_address(worker_, own.address);
  }

  std::string address() override { return address_; }
  std::string describe() override { return concat({"ucx:", context_.resources()}); }
  int descriptor() override { return descriptor_; }

  void connect(std::string_view address, fabric_transfer& alarm) override {
    ucp_ep_params_t wanted{};
    wanted.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                        UCP_EP_PARAM_FIELD_ERR_HANDLER;
    wanted.address = reinterpret_cast<const ucp_address_t*>(address.data());
    wanted.err_mode = UCP_ERR_HANDLING_MODE_PEER;  // or some transports abort when a peer dies
    wanted.err_handler = {on_error, begin(alarm)};
    const ucs_status_t status = address.empty()
                                    ? UCS_ERR_UNREACHABLE
                                    : api_.ucp_ep_create(worker_, &wanted, &endpoints_[alarm.peer]);
    if (status != UCS_OK) on_error(&alarm, nullptr, status);
  }

  /// UCX registers memory by itself, and fails the transfer if it cannot. This finds out first,
  /// and leaves the registration in UCX's cache for all the parts.
  bool pin(fabric_transfer& memory) override {
    if (!registers_) return true;
    ucp_mem_map_params_t wanted{};
    wanted.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    wanted.address = memory.data;
    wanted.length = memory.size;
    ucp_mem_h region = nullptr;
    if (memory.size > pinnable_ || !is_writable(memory) ||
        api_.ucp_mem_map(context_.handle(), &wanted, &region) != UCS_OK) {
      return false;
    }
    memory.region = region;
    pinnable_ -= memory.size;
    return true;
  }

  void unpin(fabric_transfer& memory) override {
    if (!memory.region) return;
    api_.ucp_mem_unmap(context_.handle(),
                       static_cast<ucp_mem_h>(std::exchange(memory.region, nullptr)));
    pinnable_ += memory.size;
  }

  outcome send(std::uint64_t tag, fabric_transfer& message) override {
    if (message.purpose == fabric_transfer::role::bulk_out && sends_segments())
      return send_segment(tag, message);
    ucp_request_param_t how;  // NOLINT(*-member-init): the mask says which fields count
    how.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    how.cb.send = on_sent;
    how.user_data = begin(message);
    return posted(message, api_.ucp_tag_send_nbx(endpoints_[message.peer], message.data,
                                                 message.size, tag, &how));
  }

  outcome receive(std::uint64_t tag, fabric_transfer& message) override {
    ucp_request_param_t how;  // NOLINT(*-member-init)
    how.op_attr_mask =
        UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    how.cb.recv = on_received;
    how.user_data = begin(message);
    return posted(message, api_.ucp_tag_recv_nbx(worker_, message.data, message.size, tag,
                                                 ~ucp_tag_t{0}, &how));
  }

  void cancel(fabric_transfer& message) override {
    if (message.handle) api_.ucp_request_cancel(worker_, message.handle);
    if (message.handle) holds_receive_[message.peer] = true;
  }

  bool disconnect(int peer) override {
    if (!sends_segments() || holds_receive_[peer]) close_endpoint(peer);
    return false;
  }

  bool progress() override { return api_.ucp_worker_progress(worker_) != 0; }

  bool arm() override {
    if (descriptor_ < 0) return true;
    const ucs_status_t status = api_.ucp_worker_arm(worker_);
    if (status != UCS_OK && status != UCS_ERR_BUSY) fault_ = api_.ucs_status_string(status);
    return status == UCS_OK;
  }

  void close() override {
    if (worker_) {
      drop_requests();
      api_.ucp_worker_destroy(std::exchange(worker_, nullptr));
    }
    for (fabric_transfer& each : transfers_) unpin(each);
    context_.close();
    descriptor_ = -1;
  }

 private:
  void check(const char* call, ucs_status_t status) const {
    if (status != UCS_OK) fail(errc::system, {call, ": ", api_.ucs_status_string(status)});
  }

  /// UCX prints an error for memory that it cannot register for writing. This asks the kernel about
  /// the first page, and changes no byte. A kernel that does not know the question refuses it for
  /// an empty range too.
  static bool is_writable(const fabric_transfer& memory) {
    constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, of Linux 5.14
    const auto page = static_cast<std::uintptr_t>(::getpagesize());
    std::byte* const first = memory.data - reinterpret_cast<std::uintptr_t>(memory.data) % page;
    return memory.purpose == fabric_transfer::role::bulk_in ||
           ::madvise(first, 1, populate_write) == 0 || ::madvise(first, 0, populate_write) != 0;
  }

  /// UCX then never holds a caller's buffer, so no endpoint has to be closed to get one back. 1.13
  /// crashes if both ends close one whose socket was full. It also saves the rendezvous.
  bool sends_segments() const { return context_.segment_payload() > 0; }

  /// One that cannot go at once is sent from a copy, and the next waits for that.
  outcome send_segment(std::uint64_t tag, fabric_transfer& part) {
    fabric_transfer*& copy = staged_[part.peer];
    if (copy && copy->handle) return outcome::try_again;
    ucp_request_param_t how{};
    how.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;
    const auto send_from = [&](const std::byte* data) {
      return api_.ucp_tag_send_nbx(endpoints_[part.peer], data, part.size, tag, &how);
    };
    ucs_status_ptr_t request = send_from(part.data);
    if (UCS_PTR_STATUS(request) != UCS_ERR_NO_RESOURCE) return posted(part, request);
    if (!copy) copy = &make(fabric_transfer::role::bulk_out, part.peer);
    copy->buffer.reserve(limits_.longest_message);
    std::memcpy(copy->buffer.data(), part.data, part.size);
    how.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    how.cb.send = on_copy_sent;
    how.user_data = begin(*copy);
    request = send_from(copy->buffer.data());
    if (UCS_PTR_IS_ERR(request)) return posted(part, request);
    copy->handle = request;
    return outcome::done;
  }

  void close_endpoint(int peer) {
    if (!endpoints_[peer]) return;
    fabric_transfer& closing = make(fabric_transfer::role::alarm, peer);
    ucp_request_param_t how{};
    how.op_attr_mask =
        UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_FLAGS;
    how.flags = UCP_EP_CLOSE_FLAG_FORCE;
    how.cb.send = on_sent;
    how.user_data = begin(closing);
    posted(closing, api_.ucp_ep_close_nbx(std::exchange(endpoints_[peer], nullptr), &how));
  }

  void* begin(fabric_transfer& message) {
    message.scratch[0] = this;
    message.pending = true;
    return &message;
  }

  /// The callback may have run already.
  outcome posted(fabric_transfer& message, ucs_status_ptr_t request) {
    if (!request) return outcome::done;
    if (UCS_PTR_IS_ERR(request)) {
      return finish(message, api_.ucs_status_string(UCS_PTR_STATUS(request)));
    }
    if (message.pending) message.handle = request;
    return outcome::pending;
  }

  static void on_sent(void* request, ucs_status_t status, void* data) {
    fabric_transfer& message = *static_cast<fabric_transfer*>(data);
    worker& self = *static_cast<worker*>(message.scratch[0]);
    message.handle = nullptr;
    if (request) self.api_.ucp_request_free(request);
    self.finish(message, status == UCS_OK ? nullptr : self.api_.ucs_status_string(status));
  }

  /// If it failed, so has the endpoint, whose alarm says why.
  static void on_copy_sent(void* request, ucs_status_t /*status*/, void* data) {
    fabric_transfer& copy = *static_cast<fabric_transfer*>(data);
    copy.handle = nullptr;
    static_cast<worker*>(copy.scratch[0])->api_.ucp_request_free(request);
  }

  static void on_received(void* request, ucs_status_t status, const ucp_tag_recv_info_t* what,
                          void* data) {
    if (status == UCS_OK) static_cast<fabric_transfer*>(data)->size = what->length;
    on_sent(request, status, data);
  }

  static void on_error(void* alarm, ucp_ep_h /*endpoint*/, ucs_status_t status) {
    if (static_cast<fabric_transfer*>(alarm)->pending) on_sent(nullptr, status, alarm);
  }

  /// Forced closes need nothing from the peer. The deadline is for requests that UCX never ends.
  void drop_requests() {
    for (int peer = 0; peer < std::ssize(endpoints_); ++peer) close_endpoint(peer);
    for (const fabric_transfer& each : transfers_) {
      if (each.handle) api_.ucp_request_cancel(worker_, each.handle);
    }
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(200);
    for (fabric_transfer& each : transfers_) {
      while (each.handle != nullptr && std::chrono::steady_clock::now() < deadline) progress();
      if (each.handle) api_.ucp_request_free(std::exchange(each.handle, nullptr));
    }
  }

  const functions api_;
  context context_{api_};
  ucp_worker_h worker_ = nullptr;
  int descriptor_ = -1;
  std::vector<ucp_ep_h> endpoints_;
  std::vector<fabric_transfer*> staged_;  // by peer: see send_segment
  std::vector<bool> holds_receive_;       // by peer: its rendezvous has met one that was cancelled
  std::string address_;
  std::size_t pinnable_ = pinning_budget();
  bool registers_ = false;
};

}  // namespace coppice::detail::ucx

#endif
