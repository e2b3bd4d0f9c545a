// A ring's memory. It has no name, so only those who are handed its descriptor can map it, and it
// goes with the last of them, however they end.
#pragma once

#include <coppice/detail/io/owned_descriptor.hpp>
#include <coppice/detail/shm/ring.hpp>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>
#include <cstring>
#include <span>

namespace coppice::detail::shm {

/// Failures leave their cause in errno.
class segment {
 public:
  static constexpr std::size_t least_bulk = 32768;
  static constexpr std::size_t most_bulk = 524288;

  segment() = default;
  segment(const segment&) = delete;
  segment& operator=(const segment&) = delete;

  ~segment() {
    if (start_) ::munmap(start_, size_);
  }

  /// Sealed, since a reader would crash on memory that shrank.
  static owned_descriptor create(std::size_t bulk) {
    owned_descriptor file(::memfd_create("coppice", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    const bool made = file &&
                      ::ftruncate(file.get(), static_cast<off_t>(sizeof(ring_head) + bulk)) == 0 &&
                      ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) == 0;
    return made ? std::move(file) : owned_descriptor();
  }

  bool map(const owned_descriptor& file) {
    struct stat facts{};
    if (::fstat(file.get(), &facts) != 0) return false;
    size_ = facts.st_size;
    errno = EPROTO;
    if (size_ < sizeof(ring_head) + least_bulk || !std::has_single_bit(size_ - sizeof(ring_head)))
      return false;
    void* const start = ::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (start == MAP_FAILED) return false;
    start_ = static_cast<std::byte*>(start);
    // A forked child must not pass for its parent: see peer_memory.hpp.
    return ::madvise(start_, size_, MADV_DONTFORK) == 0;
  }

  bool mapped() const { return start_ != nullptr; }
  std::span<std::byte> memory() const { return {start_, size_}; }

 private:
  std::byte* start_ = nullptr;
  std::size_t size_ = 0;
};

/// The one message that hands a segment over a Unix socket.
class handover {
 public:
  std::uint64_t token = 0;  // the receiver's, in case its socket's name has passed to another
  std::int64_t rank = -1;   // the sender's

  bool send(int socket, const owned_descriptor& file) {
    envelope outer(*this);
    cmsghdr& rights = *CMSG_FIRSTHDR(&outer.message);
    rights.cmsg_len = CMSG_LEN(sizeof(int));
    rights.cmsg_level = SOL_SOCKET;
    rights.cmsg_type = SCM_RIGHTS;
    const int number = file.get();
    std::memcpy(CMSG_DATA(&rights), &number, sizeof number);
    return ::sendmsg(socket, &outer.message, MSG_NOSIGNAL) > 0;
  }

  /// Without a descriptor, errno is EAGAIN if nothing has come, and EMFILE if it found no place.
  owned_descriptor receive(int socket) {
    envelope outer(*this);
    if (::recvmsg(socket, &outer.message, MSG_CMSG_CLOEXEC) < 0) return {};
    int number = -1;
    const cmsghdr* rights = CMSG_FIRSTHDR(&outer.message);
    if (rights && rights->cmsg_type == SCM_RIGHTS)
      std::memcpy(&number, CMSG_DATA(rights), sizeof number);
    errno = (outer.message.msg_flags & MSG_CTRUNC) != 0 ? EMFILE : EPROTO;
    return owned_descriptor(number);
  }

 private:
  struct envelope {
    explicit envelope(handover& body) : content{&body, sizeof body} {
      message.msg_iov = &content;
      message.msg_iovlen = 1;
      message.msg_control = control.data();
      message.msg_controllen = CMSG_LEN(sizeof(int));
    }

    iovec content;
    msghdr message{};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  };
};

}  // namespace coppice::detail::shm
