// How a call's outcome is told to each kind of completion token.
#pragma once

#include <coppice/error.hpp>

#include <coppice/detail/io/before_asio.hpp>

#include <boost/asio/async_result.hpp>

// Boost 1.74 does not notice clang's coroutines. It can be told until it has skipped their headers.
#if defined(BOOST_ASIO_HAS_STD_COROUTINE) && !defined(BOOST_ASIO_HAS_CO_AWAIT) &&  \
    !defined(BOOST_ASIO_DISABLE_CO_AWAIT) && !defined(BOOST_ASIO_AWAITABLE_HPP) && \
    !defined(BOOST_ASIO_USE_AWAITABLE_HPP) && !defined(BOOST_ASIO_CO_SPAWN_HPP)
#define BOOST_ASIO_HAS_CO_AWAIT 1
#endif

#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/use_future.hpp>
#include <boost/system/error_code.hpp>
#include <boost/version.hpp>

#include <exception>
#include <string>
#include <system_error>
#include <type_traits>

namespace coppice {
namespace detail {

/// Tokens that throw get the whole `coppice::error`, which names the rank at fault.
template <class Token>
inline constexpr bool throws = false;
template <class Allocator>
inline constexpr bool throws<boost::asio::use_future_t<Allocator>> = true;
#ifdef BOOST_ASIO_HAS_CO_AWAIT
template <class Executor>
inline constexpr bool throws<boost::asio::use_awaitable_t<Executor>> = true;
#endif

#if BOOST_VERSION >= 107900
template <class Token>
using asio_code = boost::system::error_code;  // which holds a std::error_code as it is
#else
struct boost_category final : boost::system::error_category {  // NOLINT(*-virtual-class-destructor)
  const char* name() const noexcept override { return coppice::error_category().name(); }
  std::string message(int value) const override { return coppice::error_category().message(value); }
};

inline const boost_category category_for_boost;

/// Boost's own conversion would give a std::error_code that equals no `errc`.
struct either_code : boost::system::error_code {
  explicit either_code(std::error_code code) : standard(code) {
    if (code) assign(code.value(), category_for_boost);
  }
  operator std::error_code() const { return standard; }

  std::error_code standard;
};

template <class Token>
concept is_callback = std::is_void_v<
    typename boost::asio::async_result<Token, void(boost::system::error_code)>::return_type>;

/// Adapters such as `redirect_error` know a code by its exact type.
template <class Token>
using asio_code = std::conditional_t<is_callback<Token>, either_code, boost::system::error_code>;
#endif

/// What the request reports, what the signature says, and what the handler is given.
template <class Token>
struct outcome_for {
  using reported = std::error_code;
  using declared = boost::system::error_code;

  static reported of(const error& refusal) { return refusal.code(); }

  static asio_code<Token> given(reported code) {
#if BOOST_VERSION >= 107900
    return code ? asio_code<Token>(code) : asio_code<Token>();
#else
    return static_cast<asio_code<Token>>(either_code(code));
#endif
  }
};

template <class Token>
  requires throws<Token>
struct outcome_for<Token> {
  using reported = std::exception_ptr;
  using declared = std::exception_ptr;

  static reported of(const error& refusal) { return std::make_exception_ptr(refusal); }
  static reported given(reported failure) { return failure; }
};

}  // namespace detail

#if BOOST_VERSION < 107900
inline bool operator==(const boost::system::error_code& code, errc cause) {
  return code.category() == detail::category_for_boost && code.value() == static_cast<int>(cause);
}
#endif

}  // namespace coppice
