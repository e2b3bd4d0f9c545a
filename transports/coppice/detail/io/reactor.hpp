// The one place where the library sleeps.
#pragma once

#include <utility>  // first, or Boost 1.74 does not compile as C++20

#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/io/epoll_descriptor.hpp>
#include <coppice/detail/io/keyring.hpp>
#include <coppice/detail/io/security.hpp>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>

#include <sys/eventfd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <memory>
#include <vector>

namespace coppice::detail::tcp {

namespace asio = boost::asio;
using error_code = boost::system::error_code;
using endpoint = asio::ip::tcp::endpoint;

// Naming the executor spares every operation a polymorphic one, and the compiler its templates.
using executor = asio::io_context::executor_type;
using socket = asio::basic_stream_socket<asio::ip::tcp, executor>;
using acceptor = asio::basic_socket_acceptor<asio::ip::tcp, executor>;
using timer = asio::basic_waitable_timer<clock, asio::wait_traits<clock>, executor>;

/// Recycles the memory of Asio's operations, so that a steady job allocates none.
class block_pool {
 public:
  static constexpr std::size_t block_size = 256;

  /// Makes sure of memory for this many more operations at once.
  void add_blocks(std::size_t count) {
    for (; count > 0; --count) blocks_.push_back(std::make_unique<block>());
    free_.reserve(blocks_.capacity());
    for (; listed_ < blocks_.size(); ++listed_) free_.push_back(blocks_[listed_].get());
  }

  void* take() {
    if (free_.empty()) add_blocks(1);
    void* taken = free_.back();
    free_.pop_back();
    return taken;
  }

  void give(void* returned) { free_.push_back(returned); }

 private:
  struct alignas(std::max_align_t) block {
    std::array<std::byte, block_size> bytes;
  };

  std::vector<std::unique_ptr<block>> blocks_;
  std::vector<void*> free_;
  std::size_t listed_ = 0;
};

template <class T>
struct pool_allocator {
  using value_type = T;

  explicit pool_allocator(block_pool* from) : pool(from) {}
  template <class U>
  pool_allocator(const pool_allocator<U>& other) : pool(other.pool) {}

  T* allocate(std::size_t count) {
    const bool fits = count * sizeof(T) <= block_pool::block_size;
    return fits ? static_cast<T*>(pool->take()) : std::allocator<T>().allocate(count);
  }

  void deallocate(T* memory, std::size_t count) {
    if (count * sizeof(T) <= block_pool::block_size) return pool->give(memory);
    std::allocator<T>().deallocate(memory, count);
  }

  friend bool operator==(const pool_allocator&, const pool_allocator&) = default;

  block_pool* pool;
};

/// The only handler type, so that each of Asio's operations is compiled once. It keeps its owner
/// alive.
struct handler {
  using allocator_type = pool_allocator<std::byte>;

  allocator_type get_allocator() const noexcept { return allocator_type(pool); }
  void operator()(const error_code& result, std::size_t bytes = 0) const {
    call(owner.get(), result, bytes);
  }

  std::shared_ptr<void> owner;
  void (*call)(void*, const error_code&, std::size_t);
  block_pool* pool;
};

class reactor {
 public:
  reactor() {
    pool_.add_blocks(8);
    // Asio watches it from now on, by edge, so it is never read or waited for.
    const int bell = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (bell < 0) throw boost::system::system_error(errno, boost::system::system_category());
    bell_.assign(asio::ip::tcp::v4(), bell);
  }

  /// For the connections that are made from now on.
  void secure(const security& wishes) {
    keys_ = wishes.key.empty() ? nullptr : std::make_shared<keyring>(wishes.key);
    encrypts_all_ = wishes.encrypt_all;
  }

  /// Null without a key.
  const std::shared_ptr<const keyring>& keys() const { return keys_; }
  bool encrypts_all() const { return encrypts_all_; }

  /// Readable when a handler may be due, once `poll` has found none.
  int descriptor() { return epoll_descriptor_of(io_); }

  /// Ends a wait. Any thread may call it.
  void wake() { ::eventfd_write(bell_.native_handle(), 1); }

  executor get_executor() { return io_.get_executor(); }
  block_pool& pool() { return pool_; }

  /// A handler that calls `owner->*Member`, with or without the number of bytes.
  template <auto Member>
  handler on(std::shared_ptr<void> owner) {
    using Owner = decltype(class_of(Member));
    const auto call = [](void* self, const error_code& result, std::size_t bytes) {
      if constexpr (requires(Owner& target) { (target.*Member)(result, bytes); }) {
        (static_cast<Owner*>(self)->*Member)(result, bytes);
      } else {
        (static_cast<Owner*>(self)->*Member)(result);
      }
    };
    return {std::move(owner), call, &pool_};
  }

  /// For an owner that outlives the reactor's running.
  static std::shared_ptr<void> unowned(void* owner) { return {std::shared_ptr<void>(), owner}; }

  bool poll_once() { return io_.poll_one() > 0; }

  /// Runs a few handlers, not all: a fast sender could keep a reader busy for ever.
  bool poll() {
    constexpr int most_handlers = 8;
    int ran = 0;
    while (ran < most_handlers && io_.poll_one() > 0) ++ran;
    return ran > 0;
  }

  /// Sleeps until a handler has run or the time has come; or, now and then, less.
  void wait(instant until) {
    // An alarm that is too early is left alone, since setting one costs a system call.
    if (until < alarm_at_) {
      alarm_at_ = until;
      alarm_.expires_at(until);
      alarm_.async_wait(on<&reactor::ring>(unowned(this)));
    }
    io_.run_one();
  }

 private:
  template <class Type, class Owner>
  static Owner class_of(Type Owner::*);

  void ring(const error_code& result) {
    if (!result) alarm_at_ = instant::max();
  }

  std::shared_ptr<const keyring> keys_;
  bool encrypts_all_ = false;
  block_pool pool_;
  asio::io_context io_{1};
  asio::executor_work_guard<executor> busy_{io_.get_executor()};
  timer alarm_{io_.get_executor()};
  instant alarm_at_ = instant::max();
  socket bell_{io_.get_executor()};
};

}  // namespace coppice::detail::tcp
