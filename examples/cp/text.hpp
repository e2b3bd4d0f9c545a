#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cp {

/// Valid UTF-8 on one line, which cannot steer a terminal. Other bytes become \xNN, and a backslash
/// is doubled, so that the name can be had back.
std::string printable(std::string_view name);

/// Such as "12.3 MiB".
std::string size_text(std::uint64_t bytes);

/// Such as "1 file" or "2 files".
std::string count_text(std::uint64_t count, std::string_view noun);

/// Writes a line to standard error, after the program's name.
void say(const std::string& line);

}  // namespace cp
