#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace coppice {

enum class log_level : std::uint8_t { debug, info, warning, error };

/// Hears what the library has to say, one line at a time and without a line break. No key is ever
/// in it. It must not use a communicator.
using log_sink = std::function<void(log_level level, std::string_view line)>;

}  // namespace coppice
