// From here to quick_build_end.hpp, g++ spends less time on the library's code than -O2 would: it
// runs once per job, plan or system call, yet is compiled into every user's file. Separate
// compilation optimises fully. This file has no include guard, since the pair may nest.
//
// No outside header may be first included within the pair, or the user's own use of it would be
// affected. Those that planning needs come here, and CI checks that none is missed.

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <compare>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <iterator>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <numbers>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#if defined(__GNUC__) && !defined(__clang__) && defined(__OPTIMIZE__) && \
    !defined(COPPICE_SEPARATE_COMPILATION)
#pragma GCC push_options
#pragma GCC optimize("O1", "no-inline-functions-called-once", "no-inline-functions")
#pragma GCC optimize("no-inline-small-functions", "no-ipa-modref", "no-ipa-sra", "no-ipa-cp")
#pragma GCC optimize("no-ipa-icf", "no-tree-pta", "no-tree-fre", "no-tree-dominator-opts")
#pragma GCC optimize("no-tree-sra", "no-tree-dse", "no-tree-loop-optimize", "no-tree-ch")
#pragma GCC optimize("no-tree-reassoc", "no-tree-sink", "no-tree-slsr", "no-tree-bit-ccp")
#pragma GCC optimize("no-thread-jumps", "no-dse", "no-move-loop-invariants", "no-if-conversion")
#pragma GCC optimize("no-if-conversion2", "no-forward-propagate", "no-cprop-registers")
#pragma GCC optimize("no-shrink-wrap")
#endif
