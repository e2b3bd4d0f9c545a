// Cuts CSV into rows and cells.
#pragma once

#include <coppice/formats/detail/import_draft.hpp>
#include <coppice/formats/detail/site_graph.hpp>

#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

namespace coppice::detail {

/// The rows of a table that are not empty. Cells are trimmed and unquoted.
struct row_cursor {
  std::string_view rest{};
  char separator = ',';
  int line = 0;  ///< Where the row starts.
  int next_line = 1;
  const char* fault = nullptr;
  std::vector<std::string_view> cells{};  ///< Up to the last that has anything.

  std::string_view operator[](std::size_t column) const {
    return column < cells.size() ? cells[column] : std::string_view{};
  }

  std::size_t first_filled() const {
    std::size_t column = 0;
    while (cells[column].empty()) ++column;
    return column;
  }

  [[gnu::cold]] bool advance() {
    for (cells.clear(); cells.empty() && !rest.empty(); ++next_line) {
      line = next_line;
      do {
        const std::string_view cell = take_cell();
        if (cells.size() <= site_graph::most_sites) {
          cells.push_back(cell);
        } else if (!cell.empty()) {
          fault = "the row passes the limit of 16384 sites";
        }
      } while (skip(rest, separator));
      skip(rest, '\n');
      while (!cells.empty() && cells.back().empty()) cells.pop_back();
    }
    return !cells.empty();
  }

  [[gnu::cold]] std::string_view take_cell() {
    const std::array<char, 3> stops{separator, '\n', 0};
    skip_any(rest, separator == '\t' ? " " : " \t");
    if (!skip(rest, '"')) return trimmed(take_until(rest, stops.data()));
    const char* const start = rest.data();
    std::string_view cell;
    do {  // two quotes stand for one
      take_until(rest, "\"");
      cell = {start, static_cast<std::size_t>(rest.data() - start)};
      if (!skip(rest, '"')) fault = "a quote is not closed";
    } while (skip(rest, '"'));
    for (const char c : cell) next_line += c == '\n' ? 1 : 0;
    if (!trimmed(take_until(rest, stops.data())).empty()) fault = "text follows a closing quote";
    return trimmed(cell);
  }
};

}  // namespace coppice::detail
