// Closes what quick_build_begin.hpp opened.

#if defined(__GNUC__) && !defined(__clang__) && defined(__OPTIMIZE__) && \
    !defined(COPPICE_SEPARATE_COMPILATION)
#pragma GCC pop_options
#endif
