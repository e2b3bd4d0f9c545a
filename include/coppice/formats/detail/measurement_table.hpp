// Measurements between sites in CSV or Markdown: a row for each pair, or a matrix.
#pragma once

#include <coppice/formats/detail/import_draft.hpp>
#include <coppice/formats/detail/markdown.hpp>
#include <coppice/formats/detail/matrix_layout.hpp>
#include <coppice/formats/detail/measures.hpp>
#include <coppice/formats/detail/site_graph.hpp>
#include <coppice/formats/detail/table_rows.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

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
        // The first row of a triangle has only its name.
        if (more && (row_.cells.size() > 1 || label_by_diagonal(header_, row_))) {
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
    graph_.comma_is_free = header_.separator == ';';
    if (matrix_) layout_ = {header_, row_, columns_[heading::from], shift_};
    read_table();
    finish();
  }

  /// A page may have other tables too, and vendors cut a large matrix into several.
  [[gnu::cold]] void read_markdown() {
    in_markdown_ = true;
    const std::vector<markdown_table> tables = markdown_reader(draft_).read(text_);
    std::vector<const markdown_table*> doubtful;
    for (const markdown_table& table : tables) {
      if (open(table) && (matrix_ ? layout_.is_between_sites() : !ends_are_guessed_)) {
        read_table();
      } else {
        doubtful.push_back(&table);
      }
    }
    const bool has_no_other = graph_.sites.empty();
    for (const markdown_table* table : doubtful) {
      if (open(*table) && (has_no_other ? !matrix_ : has_known_sites())) {
        read_table();
      } else {
        other_tables_.add(std::to_string(table->line));
      }
    }
    if (graph_.sites.empty()) {
      draft_.refuse(tables.empty() ? 0 : tables.front().line,
                    {"no table has rates or times between sites: that needs columns such as "
                     "\"from\", \"to\" and \"rtt\", or a matrix whose rows and columns name the "
                     "same sites"});
    }
    finish();
  }

 private:
  static constexpr int most_titles = 100;
  static constexpr std::size_t none = ~std::size_t{0};
  static constexpr int as_row = 1;
  static constexpr int as_column = 2;

  /// Whether the table has a header and a row, and might hold rates or times.
  [[gnu::cold]] bool open(const markdown_table& table) {
    row_ = {.rest = table.csv, .next_line = table.line};
    title_ = table.title;
    if (!row_.advance()) return false;
    header_ = row_;
    if (!row_.advance()) return false;
    matrix_ = !is_list_of_pairs();
    if (!matrix_) return true;
    const std::size_t label = columns_[heading::from] =
        label_by_diagonal(header_, row_).value_or(row_.first_filled());
    layout_ = {header_, row_, label, 0};
    const heading corner = heading_of(header_[label]);
    const bool has_own_word = corner.holds <= heading::time && corner.merit > 1;
    return !names_another_measure(header_[label]) && (has_own_word || !table.is_of_something_else);
  }

  bool is_known(std::string_view name) const { return names_.find(folded_name(name)) >= 0; }

  /// Whether other tables have had the table's first sender and one of its receivers.
  [[gnu::cold]] bool has_known_sites() const {
    bool found = !matrix_;
    for (const std::string_view name : header_.cells) found = found || is_known(name);
    return found && is_known(row_[columns_[heading::from]]);
  }

  [[gnu::cold]] void read_table() {
    matrix_ ? read_matrix_header() : read_pairs_header();
    do {
      if (row_.fault) draft_.refuse(row_.line, {row_.fault});
      const std::size_t first = row_.first_filled();
      if ((!in_markdown_ && row_[first].starts_with('#')) || row_.cells == header_.cells) continue;
      check_width();
      if (!matrix_ && read_units()) continue;
      if (first + 1 == row_.cells.size() && !is_known(row_[first])) {
        draft_.assume_of("a row of one cell, such as {}, is a remark", row_[first]);
      } else {
        matrix_ ? read_matrix_row() : read_pair();
      }
    } while (row_.advance());
  }

  /// Words beside a matrix are remarks, but a number there shows that the cells have slipped.
  [[gnu::cold]] void check_width() const {
    for (std::size_t column = header_.cells.size() + shift_; column < row_.cells.size(); ++column) {
      if (matrix_ && !is_measure(row_[column])) continue;
      draft_.refuse({"the last cell", row_.cells.back(), row_.line},
                    "has no heading; a cell that holds the separator needs quotes");
    }
    if (row_.cells.size() <= header_.cells.size() + shift_) return;
    draft_.assume_of("words with no heading, such as {}, are a remark", row_.cells.back());
  }

  [[gnu::cold]] void finish() {
    short_list only_rows;
    short_list only_columns;
    for (std::size_t id = 0; id < seen_.size(); ++id) {
      if (seen_[id] == as_row) only_rows.add(in_quotes(graph_.sites[id].name.value));
      if (seen_[id] == as_column) only_columns.add(in_quotes(graph_.sites[id].name.value));
    }
    only_rows.state(draft_, "these are sites, though they have a row and no column: {}");
    only_columns.state(draft_, "these are sites, though they have a column and no row: {}");
    asides_.state(draft_, "these hold remarks or totals, and are no sites: {}");
    other_tables_.state(draft_, "the tables at these lines have no rates or times of links: {}");
    graph_.measured = true;
    graph_.finish();
  }

  /// Whether the row is a name and then numbers, under a row of names.
  [[gnu::cold]] bool is_matrix() {
    const std::size_t label = row_.first_filled();
    const std::string_view corner = header_[label];
    // R writes no corner, so its header is a cell short.
    const bool no_corner = row_.cells.size() == header_.cells.size() + 1;
    shift_ = no_corner && folded_name(corner) == folded_name(row_[label]) ? 1 : 0;
    columns_[heading::from] = label;
    if (header_.cells.size() + shift_ < label + 3) return false;
    if (shift_ == 0 && !corner.empty() && is_digit(corner.front())) return false;
    if (const auto found = label_by_diagonal(header_, row_); found && shift_ == 0) {
      columns_[heading::from] = *found;
      return true;
    }
    return may_be_in_matrix(row_[label + (names_remarks(header_[label + 1]) ? 2 : 1)]);
  }

  [[gnu::cold]] bool is_list_of_pairs() {
    shift_ = 0;
    ends_are_guessed_ = false;
    columns_ = {none, none, none, none, none};
    if (header_.cells.size() < 3) return false;
    // Sites such as "server-1" and "east-us" would pass for a receiver and a time.
    if (label_by_diagonal(header_, row_) == row_.first_filled()) return false;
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
    ends_are_guessed_ = true;
    return true;
  }

  /// The number of a site, whose name may be new.
  [[gnu::cold]] int site_of(field name) {
    if (name.value.empty()) draft_.refuse(name, "names no site");
    const int id = names_.number(folded_name(name.value));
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
    seen_.push_back(0);
    return id;
  }

  [[gnu::cold]] field cell(std::size_t column) const {
    return {header_[column - shift_], row_[column], row_.line};
  }

  /// Adds to what `own` said of some cells that which `hint` says of the same measure.
  [[gnu::cold]] static void complete(heading& cells, std::string_view own, std::string_view hint) {
    const heading found = heading_of(hint);
    if (found.holds != cells.holds) return;
    cells.round_trip = cells.round_trip || (found.round_trip && !says_one_way(own));
    if (cells.unit != 0) return;
    cells.unit = found.unit;
    cells.unclear_unit = found.unclear_unit;
  }

  [[gnu::cold]] void read_pairs_header() {
    if (ends_are_guessed_) {
      draft_.assume("the first two columns are the sending and the receiving site");
    }
    for (int kind = heading::rate; kind <= heading::time; ++kind) {
      if (columns_[kind] == none) continue;
      if (in_markdown_) complete(headings_[kind], header_[columns_[kind]], title_);
      draft_.assume_of(kind == heading::rate ? "the rates are those in the column {}"
                                             : "the times are those in the column {}",
                       header_[columns_[kind]]);
    }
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
    if (!in_markdown_ && !layout_.is_between_sites()) {
      draft_.refuse({"row", row_[label], row_.line},
                    "is an unknown site: no row has the name of a column");
    }
    if (layout_.may_omit_diagonal(header_.cells.back())) {
      draft_.refuse({"column", header_.cells.back(), header_.line},
                    "is empty, as if each row left out its own site; write \"-\" in the gaps");
    }
    name_index taken;
    receivers_.assign(header_.cells.size() + shift_, -1);
    for (std::size_t column = label + 1; column < receivers_.size(); ++column) {
      const field name{"column", header_[column - shift_], header_.line};
      if (!is_known(name.value) && layout_.is_aside_column(name.value, column)) {
        if (!name.value.empty()) asides_.add(in_quotes(name.value));
        continue;
      }
      receivers_[column] = site_of(name);
      seen_[receivers_[column]] |= as_column;
      if (!taken.add(folded_name(name.value))) draft_.refuse(name, "comes twice");
    }
    has_row_.assign(graph_.sites.size(), false);
    diagonal_ = label;
    const std::string_view corner = shift_ == 0 ? header_[label] : "";
    read_matrix_hints(corner);
    rows_receive_ = puts_receivers_in_rows(corner);
    draft_.assume(rows_receive_
                      ? "the matrix has a row for each receiver, as its corner says"
                      : "the matrix has a row for each sender and a column for each receiver");
  }

  [[gnu::cold]] void read_matrix_hints(std::string_view corner) {
    const std::string_view path = draft_.net.source;
    heading& cells = headings_[heading::other];
    cells = {};
    std::string said;
    for (const std::string_view hint : {corner, title_, path.substr(path.rfind('/') + 1)}) {
      if (const heading found = heading_of(hint); cells.holds != heading::other) {
        complete(cells, said, hint);
      } else if (found.holds <= heading::time) {
        cells = found;
        draft_.assume_of("the cells hold what {} says", hint);
      }
      said += concat({hint, " "});
    }
  }

  /// A row with no column may be a slip, and not one more site. It may have lost its name, or be in
  /// the place of a column with no row, and so be that site misspelt.
  [[gnu::cold]] void check_row_name(const field& name) {
    do {
      ++diagonal_;
    } while (diagonal_ < receivers_.size() && receivers_[diagonal_] < 0);
    if (name.value.empty() || is_known(name.value)) return;
    const bool are_numbered = !graph_.sites.empty() && is_measure(graph_.sites[0].name.value);
    if (name.value == "-" || (is_measure(name.value) && !are_numbered)) {
      draft_.refuse(name, "names no site");
    }
    if (diagonal_ >= receivers_.size()) return;
    const field other = cell(diagonal_);
    if (layout_.has_row(other.key) || !layout_.could_be_on_diagonal(other.value)) return;
    draft_.refuse(name, concat({"is an unknown site; if it is the column ", in_quotes(other.key),
                                ", spell them alike"}));
  }

  [[gnu::cold]] void read_matrix_row() {
    const std::size_t label = columns_[heading::from];
    const field name{"row", row_[label], row_.line};
    if (!is_known(name.value) && names_remarks(name.value)) {
      asides_.add(in_quotes(name.value));
      return;
    }
    check_row_name(name);
    const int from = site_of(name);
    seen_[from] |= as_row;
    has_row_.resize(graph_.sites.size());
    if (has_row_[from]) draft_.refuse(name, "comes twice");
    has_row_[from] = true;
    const std::size_t end = std::min(row_.cells.size(), receivers_.size());
    for (std::size_t column = label + 1; column < end; ++column) {
      site_graph::edge pair{from, receivers_[column], row_.line};
      if (pair.to < 0 || pair.to == from || is_missing(row_[column])) continue;
      if (rows_receive_) std::swap(pair.from, pair.to);
      heading holds = headings_[heading::other];
      if (is_letter(row_[column].back())) {  // it has its own unit
        const heading own = heading_of(row_[column]);
        if (mentions(row_[column], "s")) holds.holds = heading::time;
        if (own.holds <= heading::time) holds.holds = own.holds;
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
  bool rows_receive_ = false;
  bool in_markdown_ = false;
  bool ends_are_guessed_ = false;
  matrix_layout layout_;
  std::vector<int> receivers_;  // by column; -1 for one that is no site
  std::vector<bool> has_row_;   // in this table, by site
  std::size_t diagonal_ = 0;    // the column of the row's own site, if both are in one order
  name_index names_;
  std::vector<int> seen_;  // by site, `as_row` and `as_column`
  short_list asides_;
  short_list other_tables_;
  std::vector<std::string> unquoted_;
};

}  // namespace coppice::detail
