// What Boost 1.74 needs to compile as C++20. It comes before any header of Asio's.
#pragma once

#include <utility>

// Asio would use std::result_of, which libc++ has dropped.
#if defined(_LIBCPP_VERSION) && !defined(BOOST_ASIO_HAS_STD_INVOKE_RESULT)
#define BOOST_ASIO_HAS_STD_INVOKE_RESULT 1
#endif
