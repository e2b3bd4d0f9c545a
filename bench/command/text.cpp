#include "text.hpp"

#include <coppice/error.hpp>
#include <coppice/schedule/detail/render_text.hpp>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>

namespace coppice::command {

std::string padded(std::string_view text, std::size_t width, char alignment) {
  const std::string shown = detail::printable(text);
  const std::string gap(width - std::min(width, detail::count_characters(shown)), ' ');
  return alignment == 'r' ? gap + shown : shown + gap;
}

std::string format_table(std::string_view alignment, const std::vector<table_row>& rows,
                         std::string_view indent) {
  const auto runs_over = [&](const table_row& row, std::size_t column) {
    return column + 1 == row.size() && row.size() < alignment.size();
  };
  std::vector<std::size_t> widths(alignment.size());
  for (const table_row& row : rows) {
    for (std::size_t i = 0; i < row.size() && !runs_over(row, i); ++i) {
      widths[i] = std::max(widths[i], detail::count_characters(detail::printable(row[i])));
    }
  }
  std::string out;
  for (const table_row& row : rows) {
    std::string line(indent);
    for (std::size_t i = 0; i < row.size(); ++i) {
      line += padded(row[i], runs_over(row, i) ? 0 : widths[i], alignment[i]) + "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    out += line + "\n";
  }
  return out;
}

std::string with_decimals(double value, int decimals) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), "%.*f", decimals, value);
  return text.data();
}

void write_text(const std::string& text, const std::string& path) {
  const bool named = !path.empty() && path != "-";
  std::FILE* file = named ? std::fopen(path.c_str(), "w") : stdout;
  if (file) {
    const bool written = std::fwrite(text.data(), 1, text.size(), file) == text.size();
    if ((named ? std::fclose(file) : std::fflush(file)) == 0 && written) return;
  }
  const std::string cause = std::generic_category().message(errno);
  detail::fail(errc::system, {"cannot write ", named ? path : "the output", ": ", cause});
}

}  // namespace coppice::command
