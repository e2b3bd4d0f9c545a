// From here to full_speed_end.hpp, code that runs for every message is exempt from
// core/detail/quick_build_begin.hpp. g++ inlines nothing across that border unless it is marked
// always_inline. This file has no include guard.

#if defined(__GNUC__) && !defined(__clang__) && !defined(COPPICE_SEPARATE_COMPILATION)
#pragma GCC push_options
#pragma GCC reset_options
#endif
