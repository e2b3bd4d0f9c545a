// Another event loop can sleep for an io_context only on its epoll descriptor, which Asio keeps
// private. An explicit instantiation may name a private member. Should Asio ever rename it, this
// stops compiling.
#pragma once

#include <utility>  // first, or Boost 1.74 does not compile as C++20

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>

namespace coppice::detail::tcp {

inline int epoll_descriptor_of(boost::asio::io_context& io);

template <int boost::asio::detail::epoll_reactor::* Member>
struct epoll_access {
  friend int epoll_descriptor_of(boost::asio::io_context& io) {
    return boost::asio::use_service<boost::asio::detail::epoll_reactor>(io).*Member;
  }
};

template struct epoll_access<&boost::asio::detail::epoll_reactor::epoll_fd_>;

}  // namespace coppice::detail::tcp
