// Reads another process's memory, by cross memory attach. Nothing is ever written there: a rank
// that froze just before such a write could wake long after the buffer had been freed.
#pragma once

#include <sys/prctl.h>
#include <sys/types.h>
#include <sys/uio.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace coppice::detail::shm {

/// A word that only the peer has at that address.
struct landmark {
  std::uint64_t address = 0;
  std::uint64_t value = 0;
};

/// A seccomp filter may answer a read by killing the process, and cannot be asked beforehand.
class seccomp_check {
 public:
  bool is_filtered() {
    if (!answer_) answer_ = ::prctl(PR_GET_SECCOMP) > 0;
    return *answer_;
  }

  /// The program has run since, and may have set one.
  void expire() { answer_.reset(); }

 private:
  std::optional<bool> answer_;
};

class peer_memory {
 public:
  peer_memory() = default;

  /// `process` is its number in this process's namespace, or 0 if it has none there.
  peer_memory(pid_t process, seccomp_check& filter) : process_(process), filter_(&filter) {}

  bool may_be_read() const { return process_ > 0; }

  /// One system call reads from one address space, so the landmark proves whose bytes came with it,
  /// even if the peer has died and another process has its number. Without that proof, as when Yama
  /// forbids the call, the peer is never read again. After a failure `to` may hold anything.
  bool read(std::span<std::byte> to, std::uint64_t from, const landmark& proof) {
    if (filter_->is_filtered()) process_ = 0;
    if (!may_be_read()) return false;
    std::uint64_t found = ~proof.value;
    const std::array here{iovec{&found, sizeof found}, iovec{to.data(), to.size()}};
    const std::array there{remote(proof.address, sizeof found), remote(from, to.size())};
    const ssize_t count =
        ::process_vm_readv(process_, here.data(), here.size(), there.data(), there.size(), 0);
    if (found != proof.value) process_ = 0;
    return may_be_read() && count == static_cast<ssize_t>(sizeof found + to.size());
  }

 private:
  static iovec remote(std::uint64_t address, std::size_t size) {
    return {reinterpret_cast<void*>(address), size};  // NOLINT(performance-no-int-to-ptr)
  }

  pid_t process_ = 0;
  seccomp_check* filter_ = nullptr;
};

}  // namespace coppice::detail::shm
