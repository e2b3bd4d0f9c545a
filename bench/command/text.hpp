// Text for people, and where it goes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace coppice::command {

using table_row = std::vector<std::string>;

/// Lines up cells, which it makes printable. `alignment` has an l or an r for each column. The last
/// cell of a shorter row runs over the remaining columns.
std::string format_table(std::string_view alignment, const std::vector<table_row>& rows,
                         std::string_view indent = {});

std::string padded(std::string_view text, std::size_t width, char alignment);
std::string with_decimals(double value, int decimals);

/// To the standard output if `path` is empty or "-". Throws if not all of it arrives.
void write_text(const std::string& text, const std::string& path = {});

}  // namespace coppice::command
