// Compiles a loop once for each width of vector, and picks one at run time.
#pragma once

#include <cstddef>

namespace coppice::detail {

/// Calls `work` with each multiple of `Step` below `End`. At -O2, g++ would keep the loop.
template <std::size_t End, std::size_t Step, std::size_t At = 0, class Work>
[[gnu::always_inline]] inline void unrolled(const Work& work) {
  work(At);
  if constexpr (At + Step < End) unrolled<End, Step, At + Step>(work);
}

/// `Work::run<Width>` has that signature, and works on vectors of `Width` bytes.
template <class Work, class Signature>
struct for_each_width;

template <class Work, class... Arguments>
struct for_each_width<Work, void(Arguments...)> {
  [[gnu::flatten]] static void baseline(Arguments... given) { Work::template run<16>(given...); }

#ifdef __x86_64__
  // Every processor with AVX2 has F16C.
  [[gnu::flatten, gnu::target("avx2,f16c")]] static void avx2(Arguments... given) {
    Work::template run<32>(given...);
  }

  [[gnu::flatten, gnu::target("avx512f,avx512bw")]] static void avx512(Arguments... given) {
    Work::template run<64>(given...);
  }

  static auto* best() {
    if (__builtin_cpu_supports("avx512bw")) return avx512;
    return __builtin_cpu_supports("avx2") ? avx2 : baseline;
  }
#else
  static auto* best() { return baseline; }
#endif
};

}  // namespace coppice::detail
