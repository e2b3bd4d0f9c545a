// Measurements between sites in CSV: a row for each pair, or a matrix.
#pragma once

#include <coppice/formats/detail/import_draft.hpp>
#include <coppice/formats/detail/measures.hpp>
#include <coppice/formats/detail/site_graph.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail {

/// The rows of a table that are neither empty nor comments. Cells are trimmed and unquoted.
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

class table_reader {
 public:
  table_reader(const import_draft& draft, std::string& text)
      : draft_(draft), graph_(draft), text_(text) {}

  /// Looks for a header under each separator in turn. Reading needs one.
  [[gnu::cold]] bool find_header() {
    for (const char separator : {';', '\t', ',', '|'}) {
      row_ = {text_, separator};
      title_ = {};
      if (!row_.advance()) return false;
      for (int titles = 0; titles < most_titles; ++titles) {
        header_ = row_;
        const bool more = row_.advance();
        if (more && row_.cells.size() > 1) {
          matrix_ = !is_list_of_pairs();
          if (!matrix_ || is_matrix()) return true;
        }
        const std::string_view words(&header_[header_.first_filled()].front(),
                                     &header_.cells.back().back() + 1);
        if (title_.empty() && heading_of(words).holds <= heading::time) title_ = words;
        if (!more) break;
      }
    }
    return false;
  }

  [[gnu::cold]] void read() {
    graph_.measured = true;
    graph_.comma_is_free = header_.separator == ';';
    if (matrix_) read_matrix_header();
    for (int kind = heading::rate; kind <= heading::time && !matrix_; ++kind) {
      if (columns_[kind] == none) continue;
      draft_.assume_of(kind == heading::rate ? "the rates are those in the column {}"
                                             : "the times are those in the column {}",
                       header_[columns_[kind]]);
    }
    do {
      if (row_.fault) draft_.refuse(row_.line, {row_.fault});
      const std::size_t first = row_.first_filled();
      if (row_[first].starts_with('#') || row_.cells == header_.cells) continue;
      if (row_.cells.size() > header_.cells.size() + shift_) {
        draft_.refuse({"the last cell", row_.cells.back(), row_.line},
                      "has no heading; a cell that holds the separator needs quotes");
      }
      if (!matrix_ && read_units()) continue;
      if (first + 1 == row_.cells.size() && names_.find(site_key(row_[first])) < 0) {
        draft_.assume_of("a row of one cell, such as {}, is a remark", row_[first]);
      } else {
        matrix_ ? read_matrix_row() : read_pair();
      }
    } while (row_.advance());
    graph_.finish();
  }

 private:
  static constexpr int most_titles = 100;
  static constexpr std::size_t none = ~std::size_t{0};

  /// Sites' names ignore case, that of Latin-1's accented letters too.
  [[gnu::cold]] static std::string site_key(std::string_view name) {
    std::string key = lower_case(name);
    for (std::size_t i = 1; i < key.size(); ++i) {
      if (key[i - 1] == '\xC3' && key[i] != '\x97' && key[i] != '\x9F') key[i] |= 0x20;
    }
    return key;
  }

  /// Whether the row is a name and then numbers, under a row of names.
  [[gnu::cold]] bool is_matrix() {
    const std::size_t label = row_.first_filled();
    const std::string_view corner = header_[label];
    // R writes no corner, so its header is a cell short.
    const bool no_corner = row_.cells.size() == header_.cells.size() + 1;
    shift_ = no_corner && site_key(corner) == site_key(row_[label]) ? 1 : 0;
    columns_[heading::from] = label;
    if (header_.cells.size() + shift_ < label + 3) return false;
    if (shift_ == 0 && !corner.empty() && is_digit(corner.front())) return false;
    const std::string_view first = row_[label + 1];
    return is_missing(first) || is_digit(first.front()) || is_among(first, "inf local self");
  }

  [[gnu::cold]] bool is_list_of_pairs() {
    shift_ = 0;
    columns_ = {none, none, none, none, none};
    if (header_.cells.size() < 3) return false;
    for (std::size_t column = 0; column < header_.cells.size(); ++column) {
      // "10 Gbps" is a measurement, though it names a unit.
      if (header_[column].empty() || is_digit(header_[column].front())) continue;
      const heading found = heading_of(header_[column]);
      if (columns_[found.holds] != none && found.merit <= headings_[found.holds].merit) continue;
      columns_[found.holds] = column;
      headings_[found.holds] = found;
    }
    const std::size_t measures = std::min(columns_[heading::rate], columns_[heading::time]);
    if (measures == none) return false;
    if (columns_[heading::from] != none && columns_[heading::to] != none) return true;
    const std::size_t first = header_.first_filled();
    if (columns_[heading::from] != none && columns_[heading::from] != first) return false;
    if (columns_[heading::to] != none && columns_[heading::to] != first + 1) return false;
    // In a matrix, a site may be called like a unit.
    const bool numbered = is_digit(row_[row_.first_filled()].front());
    if (is_missing(row_[first + 1]) || (!numbered && is_digit(row_[first + 1].front())))
      return false;
    // A title with commas in it is followed by more words.
    if (measures < first + 2 || heading_of(row_[measures]).merit > 1) return false;
    columns_[heading::from] = first;
    columns_[heading::to] = first + 1;
    draft_.assume("the first two columns are the sending and the receiving site");
    return true;
  }

  /// The number of a site, whose name may be new.
  [[gnu::cold]] int site_of(field name) {
    if (name.value.empty()) draft_.refuse(name, "names no site");
    const int id = names_.number(site_key(name.value));
    if (id < std::ssize(graph_.sites)) return id;
    if (has(name.value, "\"\"")) {
      std::string& single = unquoted_.emplace_back();
      single.reserve(single.capacity() + 1 +
                     name.value.size());  // on the heap, where it does not move
      for (std::size_t i = 0; i < name.value.size(); i += name.value[i] == '"' ? 2 : 1) {
        single.push_back(name.value[i]);
      }
      name.value = single;
    }
    graph_.add_site(name);
    return id;
  }

  [[gnu::cold]] field cell(std::size_t column) const {
    return {header_[column - shift_], row_[column], row_.line};
  }

  /// Whether the row gives the columns' units, as a second line of the header may.
  [[gnu::cold]] bool read_units() {
    if (!graph_.edges.empty() || !row_[columns_[heading::from]].empty()) return false;
    for (int kind = heading::rate; kind <= heading::time; ++kind) {
      const std::string_view unit = row_[columns_[kind]];
      if (!unit.empty() && is_digit(unit.front())) return false;
      find_unit(unit, headings_[kind]);
    }
    return row_[columns_[heading::to]].empty();
  }

  [[gnu::cold]] void read_pair() {
    site_graph::edge pair{.line = row_.line};
    pair.from = site_of(cell(columns_[heading::from]));
    pair.to = site_of(cell(columns_[heading::to]));
    bool measured = false;
    for (int kind = heading::rate; kind <= heading::time; ++kind) {
      if (is_missing(row_[columns_[kind]])) continue;
      pair.readings[kind] = {cell(columns_[kind]), headings_[kind]};
      measured = true;
    }
    if (measured) graph_.add_edge(pair);
  }

  /// The corner, a title or the file's name may say what the cells hold.
  [[gnu::cold]] void read_matrix_header() {
    const std::size_t label = columns_[heading::from];
    for (std::size_t column = label + 1 - shift_; column < header_.cells.size(); ++column) {
      const field name{"column", header_[column], header_.line};
      const int expected = names_.size();
      if (site_of(name) != expected) draft_.refuse(name, "comes twice");
    }
    const std::string_view path = draft_.net.source;
    heading& cells = headings_[heading::other];
    cells = {};
    for (const std::string_view hint :
         {shift_ == 0 ? header_[label] : "", title_, path.substr(path.rfind('/') + 1)}) {
      const heading found = heading_of(hint);
      if (found.holds > heading::time) continue;
      if (cells.holds == heading::other) {
        cells = found;
        draft_.assume_of("the cells hold what {} says", hint);
      } else if (cells.unit == 0 && cells.holds == found.holds) {
        cells.unit = found.unit;
        cells.unclear_unit = found.unclear_unit;
      }
    }
    draft_.assume("the matrix has a row for each sender and a column for each receiver");
  }

  [[gnu::cold]] void read_matrix_row() {
    const std::size_t label = columns_[heading::from];
    const field name{"row", row_[label], row_.line};
    const int from = names_.find(site_key(name.value));
    if (from < 0) draft_.refuse(name, "is an unknown site: no column has that name");
    if (!rows_.add(site_key(name.value))) draft_.refuse(name, "comes twice");
    for (std::size_t column = label + 1; column < row_.cells.size(); ++column) {
      site_graph::edge pair{from, static_cast<int>(column - label - 1), row_.line};
      if (pair.to == from || is_missing(row_[column])) continue;
      heading holds = headings_[heading::other];
      if (is_letter(row_[column].back())) {  // it has its own unit
        const heading own = heading_of(row_[column]);
        const bool in_seconds = own.holds > heading::time && mentions(row_[column], "s");
        holds.holds = in_seconds ? heading::time : own.holds;
      }
      if (holds.holds > heading::time) {
        holds.holds = heading::rate;
        draft_.assume("the cells are rates, since neither the corner nor a title says otherwise");
      }
      pair.readings[holds.holds] = {cell(column), holds};
      graph_.add_edge(pair);
    }
  }

  const import_draft& draft_;
  site_graph graph_;
  std::string_view text_;
  row_cursor header_;
  row_cursor row_;
  std::string_view title_;
  std::array<std::size_t, 5> columns_{};  // by `heading::kind`
  std::array<heading, 5> headings_{};
  std::size_t shift_ = 0;
  bool matrix_ = false;
  name_index names_;
  name_index rows_;
  std::vector<std::string> unquoted_;
};

}  // namespace coppice::detail
