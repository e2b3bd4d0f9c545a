// Closes what full_speed_begin.hpp opened.

#if defined(__GNUC__) && !defined(__clang__) && !defined(COPPICE_SEPARATE_COMPILATION)
#pragma GCC pop_options
#endif
