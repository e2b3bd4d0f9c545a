// One reliable libfabric endpoint, as a fabric.
#pragma once

#include <coppice/detail/fabric/fabric.hpp>
#include <coppice/detail/fabric/ofi_provider.hpp>

#include <chrono>
#include <optional>
#include <utility>
#include <vector>

#ifdef COPPICE_DETAIL_OFI

namespace coppice::detail::ofi {

static_assert(sizeof(fabric_transfer::scratch) >= sizeof(fi_context2));

class endpoint final : public fabric {
 public:
  ~endpoint() override { close(); }

  /// Apart from construction, so that a failure halfway is cleaned up.
  void open(fi_info& info, const fabric_wishes& wishes) {
    provider_ = info.fabric_attr->prov_name;
    description_ = concat({"ofi: ", provider_, " on ", info.domain_attr->name});
    learn(info);
    peers_.assign(wishes.size, FI_ADDR_NOTAVAIL);

    check("fi_fabric", api_.fi_fabric(info.fabric_attr, &fabric_, nullptr));
    check("fi_domain", fi_domain(fabric_, &info, &domain_, nullptr));
    // net's descriptor is always ready, and psm's would bring a thread.
    if (is_one_of(info, " net psm2 psm3 ") || open_queue(FI_WAIT_FD) != 0) {
      check("fi_cq_open", open_queue(FI_WAIT_NONE));
    }
    fi_av_attr table{};
    table.type = info.domain_attr->av_type;
    table.count = wishes.size;
    check("fi_av_open", fi_av_open(domain_, &table, &table_, nullptr));
    std::optional<without_remote_reads> direct;
    if (provider_ == "tcp;ofi_rxm") direct.emplace(limits_.longest_piece);
    check("fi_endpoint", fi_endpoint(domain_, &info, &endpoint_, nullptr));
    check("fi_ep_bind", fi_ep_bind(endpoint_, &table_->fid, 0));
    check("fi_ep_bind", fi_ep_bind(endpoint_, &queue_->fid, FI_TRANSMIT | FI_RECV));
    check("fi_enable", fi_enable(endpoint_));

    name_size_ = name_.size();
    check("fi_getname", fi_getname(&endpoint_->fid, name_.data(), &name_size_));
    limits_.caches = registers_ && has_cache();
    drains_ = is_one_of(info, " verbs ");
    disconnects_ = api_.closes_connections && provider_.ends_with("ofi_rxm") &&
                   api_.fi_version() >= FI_VERSION(1, 17);
  }

  std::string address() override {
    return concat({provider_, " ", std::string_view(name_.data(), name_size_)});
  }
  std::string describe() override { return description_; }
  int descriptor() override { return descriptor_; }

  void connect(std::string_view address, fabric_transfer& alarm) override {
    alignas(8) decltype(name_) name{};
    if (!address.starts_with(concat({provider_, " "})) ||
        address.size() > provider_.size() + name.size()) {
      finish(alarm, "it uses another provider");
      return;
    }
    address.copy(name.data(), name.size(), provider_.size() + 1);
    const char* text = name.data();
    const void* const where = lists_names_ ? static_cast<const void*>(&text) : text;
    if (fi_av_insert(table_, where, 1, &peers_[alarm.peer], 0, nullptr) != 1) {
      finish(alarm, "its address cannot be used here");
    }
  }

  /// Where the provider has a cache, as verbs does, memory that it has seen costs no system call.
  bool pin(fabric_transfer& memory) override {
    if (!registers_) return true;
    const bool sends = memory.purpose == fabric_transfer::role::bulk_out;
    if (memory.size > pinnable_ || add_region(memory, memory.size, sends ? FI_SEND : FI_RECV) != 0)
      return false;
    pinnable_ -= memory.size;
    return true;
  }

  void unpin(fabric_transfer& memory) override {
    if (memory.region) pinnable_ += memory.size;
    release(memory);
  }

  outcome send(std::uint64_t tag, fabric_transfer& message) override {
    const fi_addr_t to = peers_[message.peer];
    if (message.size <= inject_size_) {
      const ssize_t code = fi_tinject(endpoint_, message.data, message.size, to, tag);
      return code == 0 ? outcome::done : posted(message, code);
    }
    if (!register_buffer(message)) return refuse_buffer(message);
    void* key = key_of(message);
    const iovec bytes{message.data, message.size};
    const fi_msg_tagged whole{&bytes, &key, 1, to, tag, 0, &message, 0};
    return posted(message, fi_tsendmsg(endpoint_, &whole, send_flags_));
  }

  outcome receive(std::uint64_t tag, fabric_transfer& message) override {
    if (!register_buffer(message)) return refuse_buffer(message);
    return posted(message, fi_trecv(endpoint_, message.data, message.size, key_of(message),
                                    FI_ADDR_UNSPEC, tag, 0, &message));
  }

  void cancel(fabric_transfer& message) override { fi_cancel(&endpoint_->fid, &message); }

  bool disconnect(int peer) override {
    if (!disconnects_ || peers_[peer] == FI_ADDR_NOTAVAIL) return false;
    fi_addr_t removed = std::exchange(peers_[peer], FI_ADDR_NOTAVAIL);
    return fi_av_remove(table_, &removed, 1, 0) == 0;
  }

  bool progress() override {
    std::array<fi_cq_msg_entry, 16> entries;  // NOLINT(*-member-init): filled by the call
    const ssize_t count = fi_cq_read(queue_, entries.data(), entries.size());
    if (count == -FI_EAGAIN) return false;
    if (count < 0) take_error(count);
    for (ssize_t i = 0; i < count; ++i) {
      fabric_transfer& done = *static_cast<fabric_transfer*>(entries[i].op_context);
      if (done.purpose == fabric_transfer::role::eager_in ||
          done.purpose == fabric_transfer::role::bulk_in) {
        done.size = entries[i].len;
      }
      finish(done, nullptr);
    }
    return count != 0;
  }

  bool arm() override {
    if (descriptor_ < 0) return true;
    fid* waited = &queue_->fid;
    const int code = fi_trywait(fabric_, &waited, 1);
    limits_.wakes = code == 0;
    return code != -FI_EAGAIN;
  }

  void close() override {
    if (std::exchange(drains_, false)) drain();
    shut(endpoint_);
    for (fabric_transfer& each : transfers_) release(each);
    shut(table_);
    shut(queue_);
    shut(domain_);
    shut(fabric_);
    descriptor_ = -1;
  }

 private:
  void check(const char* call, int code) const {
    if (code != 0) fail(errc::system, {description_, ": ", call, ": ", api_.fi_strerror(-code)});
  }

  template <class Object>
  static void shut(Object*& object) {
    if (object) fi_close(&std::exchange(object, nullptr)->fid);
  }

  void learn(const fi_info& info) {
    registers_ = (info.domain_attr->mr_mode & FI_MR_LOCAL) != 0;
    binds_ = (info.domain_attr->mr_mode & FI_MR_ENDPOINT) != 0;
    // The manual asks for a list of pointers to texts, but these two take the text itself.
    lists_names_ = info.addr_format == FI_ADDR_STR && !is_one_of(info, " shm sm2 ");
    limits_.tag_mask = highest_tag(info.ep_attr->mem_tag_format);
    limits_.longest_message = info.ep_attr->max_msg_size;
    // Others retransmit in software, so only a message that has arrived needs no further call.
    if (is_one_of(info, " tcp net verbs shm cxi ") && !provider_.ends_with("ofi_rxd")) {
      inject_size_ = info.tx_attr->inject_size;
    } else {
      send_flags_ |= FI_TRANSMIT_COMPLETE;
    }
    // Others may let a peer on this host read a message of more than a page where it lies.
    const bool only_remote = is_one_of(info, " efa ") && (info.caps & FI_LOCAL_COMM) == 0;
    if (!is_one_of(info, " tcp net verbs udp sockets cxi ") && !only_remote) {
      limits_.outlives_close = true;
      limits_.eager_size = 4096;
    }
    if (limits_.outlives_close || is_one_of(info, " tcp net udp sockets "))
      limits_.longest_piece = short_piece;
    if (is_one_of(info, " shm ")) {
      limits_.bulk_from = 16384;
      limits_.sends_in_turn = true;
    }
    limits_.eager_size = std::min(limits_.eager_size, limits_.longest_message);
  }

  int open_queue(fi_wait_obj wait) {
    fi_cq_attr wanted{};
    wanted.format = FI_CQ_FORMAT_MSG;
    wanted.wait_obj = wait;
    if (const int code = fi_cq_open(domain_, &wanted, &queue_, nullptr)) {
      queue_ = nullptr;
      return code;
    }
    if (wait == FI_WAIT_FD && fi_control(&queue_->fid, FI_GETWAIT, &descriptor_) != 0) {
      descriptor_ = -1;
    }
    return 0;
  }

  /// rxm over verbs crashes in fi_close if a message has arrived that it has not looked at. Peers
  /// soon fall silent, since they get no more credit.
  void drain() {
    using std::chrono::milliseconds;
    const auto began = std::chrono::steady_clock::now();
    for (auto now = began, heard = began; now - began < milliseconds(200);) {
      const bool quiet = now - heard > milliseconds(5);
      const bool moved = progress();
      if (quiet && !moved) return;
      now = std::chrono::steady_clock::now();
      if (moved) heard = now;
    }
  }

  static void* key_of(const fabric_transfer& message) {
    void* const region = (message.within ? *message.within : message).region;
    return region ? fi_mr_desc(static_cast<fid_mr*>(region)) : nullptr;
  }

  /// A cache gives the same key twice.
  bool has_cache() {
    fabric_transfer& first = make(fabric_transfer::role::alarm, -1);
    fabric_transfer& second = make(fabric_transfer::role::alarm, -1);
    first.buffer.reserve(1);
    first.data = second.data = first.buffer.data();
    const auto key = [](const fabric_transfer& each) {
      return fi_mr_key(static_cast<fid_mr*>(each.region));
    };
    return add_region(first, 1, FI_SEND) == 0 && add_region(second, 1, FI_SEND) == 0 &&
           key(first) == key(second) && key(first) != FI_KEY_NOTAVAIL;
  }

  /// An eager message's buffer is registered once.
  bool register_buffer(fabric_transfer& message) {
    return !registers_ || message.within != nullptr || message.region != nullptr ||
           add_region(message, message.buffer.size(), FI_SEND | FI_RECV) == 0;
  }

  /// Bulk data that holds locked memory will soon give it back.
  outcome refuse_buffer(fabric_transfer& message) {
    if (pinnable_ < most_pinned_) return outcome::try_again;
    return finish(message, "a buffer cannot be registered; raise `ulimit -l`");
  }

  int add_region(fabric_transfer& message, std::size_t size, std::uint64_t access) {
    fid_mr* region = nullptr;
    int code = fi_mr_reg(domain_, message.data, size, access, 0, ++last_key_, 0, &region, nullptr);
    if (code != 0) return code;
    if (binds_) code = fi_mr_bind(region, &endpoint_->fid, 0);
    if (binds_ && code == 0) code = fi_mr_enable(region);
    if (code != 0) shut(region);
    message.region = region;
    return code;
  }

  static void release(fabric_transfer& message) {
    auto* region = static_cast<fid_mr*>(std::exchange(message.region, nullptr));
    shut(region);
  }

  outcome posted(fabric_transfer& message, ssize_t code) {
    if (code == 0) return outcome::pending;
    if (code == -FI_EAGAIN) return outcome::try_again;
    return finish(message, api_.fi_strerror(static_cast<int>(-code)));
  }

  /// An injected message has no context, so its failure names no peer, and goes unreported.
  void take_error(ssize_t code) {
    fi_cq_err_entry entry{};
    if (code == -FI_EAVAIL) code = fi_cq_readerr(queue_, &entry, 0);
    if (code < 0 && code != -FI_EAGAIN) fault_ = api_.fi_strerror(static_cast<int>(-code));
    for (fabric_transfer& each : transfers_) {
      if (code > 0 && &each == entry.op_context)
        finish(each, api_.fi_strerror(std::abs(entry.err)));
    }
  }

  const functions api_;
  fid_fabric* fabric_ = nullptr;
  fid_domain* domain_ = nullptr;
  fid_cq* queue_ = nullptr;
  fid_av* table_ = nullptr;
  fid_ep* endpoint_ = nullptr;
  int descriptor_ = -1;
  std::vector<fi_addr_t> peers_;

  std::size_t inject_size_ = 0;
  std::uint64_t send_flags_ = FI_COMPLETION;
  std::uint64_t last_key_ = 0;
  const std::size_t most_pinned_ = pinning_budget();
  std::size_t pinnable_ = most_pinned_;
  bool lists_names_ = false;
  bool registers_ = false;
  bool binds_ = false;
  bool drains_ = false;
  bool disconnects_ = false;

  std::string provider_;
  std::string description_;
  alignas(8) std::array<char, 1024> name_{};
  std::size_t name_size_ = 0;
};

}  // namespace coppice::detail::ofi

#endif
