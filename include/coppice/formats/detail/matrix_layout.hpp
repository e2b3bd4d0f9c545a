// Tells a matrix's sites from the remarks and totals that people put beside them.
#pragma once

#include <coppice/formats/detail/import_draft.hpp>
#include <coppice/formats/detail/measures.hpp>
#include <coppice/formats/detail/table_rows.hpp>

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail {

/// Sites' names ignore case, that of Latin-1's accented letters too.
[[gnu::cold]] inline std::string folded_name(std::string_view name) {
  std::string key = lower_case(name);
  for (std::size_t i = 1; i < key.size(); ++i) {
    if (key[i - 1] == '\xC3' && key[i] != '\x97' && key[i] != '\x9F') key[i] |= 0x20;
  }
  return key;
}

[[gnu::cold]] inline bool may_be_in_matrix(std::string_view cell) {
  return is_missing(cell) || is_digit(cell.front()) || is_among(cell, "inf local self");
}

/// Whether the name is one of `words`, perhaps with a measure after it, as in "Mean latency (ms)".
[[gnu::cold]] inline bool is_called(std::string_view name, const char* words) {
  const std::string_view first = take_until(name, " (:");
  name = trimmed(take_until(name, "(:"));
  return is_among(first, words) && (name.empty() || heading_of(name).holds <= heading::time);
}

/// No site is called so, even if both a row and a column are.
[[gnu::cold]] inline bool surely_names_remarks(std::string_view name) {
  return is_called(name,
                   "note notes remark remarks comment comments total totals average avg mean "
                   "median");
}

[[gnu::cold]] inline bool names_remarks(std::string_view name) {
  return surely_names_remarks(name) || has(name, ": ") || name.ends_with(':') ||
         is_among(name, "# id") || names_another_measure(name) ||
         mentions(name, "notes remarks comments total updated average avg median std stdev") ||
         is_called(name,
                   "min minimum max maximum best worst p50 p90 p95 p99 sum count samples source "
                   "description status date year");
}

/// Whether a corner such as "To \ From" gives the rows to the receivers.
[[gnu::cold]] inline bool puts_receivers_in_rows(std::string_view corner) {
  for (corner = corner.substr(0, longest_name); !corner.empty(); corner.remove_prefix(1)) {
    const std::string_view side = take_until(corner, "\\/");
    if (corner.empty() || mentions(side, sender_words)) break;
    if (mentions(side, receiver_words)) return mentions(corner, sender_words);
  }
  return false;
}

/// The column of the rows' names, if one of the row's first cells names a later column, and the
/// two meet as on a diagonal. It need not be the first column, nor be followed by a number.
[[gnu::cold]] inline std::optional<std::size_t> label_by_diagonal(const row_cursor& header,
                                                                  const row_cursor& row) {
  const std::size_t first = row.first_filled();
  for (std::size_t label = first; label < first + 4; ++label) {
    if (may_be_in_matrix(row[label])) continue;
    const std::string key = folded_name(row[label]);
    for (std::size_t column = label + 1; column < header.cells.size(); ++column) {
      if (folded_name(header[column]) == key && may_be_in_matrix(row[column])) return label;
    }
  }
  return std::nullopt;
}

/// What a first pass over a matrix shows.
class matrix_layout {
 public:
  matrix_layout() = default;

  /// `label` is the column of the rows' names. The header is `shift` cells short at its start.
  [[gnu::cold]] matrix_layout(const row_cursor& header, row_cursor row, std::size_t label,
                              std::size_t shift)
      : columns_(header.cells.size() + shift) {
    std::map<std::string, std::size_t> column_of;
    for (std::size_t column = label + 1; column < columns_.size(); ++column) {
      const std::string_view name = header[column - shift];
      if (!name.empty() && !surely_names_remarks(name))
        column_of.emplace(folded_name(name), column);
    }
    do {
      if (row.cells == header.cells || row[label].starts_with("# ")) continue;
      const std::string key = folded_name(row[label]);
      if (!key.empty() && rows_.size() <= site_graph::most_sites) rows_.insert(key);
      if (const auto own = column_of.find(key); own != column_of.end()) {
        between_sites_ = true;
        has_full_diagonal_ = has_full_diagonal_ || !is_gap(row[own->second]);
      }
      const std::size_t end = std::min(row.cells.size(), columns_.size());
      fills_last_column_ = fills_last_column_ || end == columns_.size();
      for (std::size_t column = label + 1; column < end; ++column) {
        if (is_missing(row[column])) continue;
        ++(is_measure(row[column]) ? columns_[column].measures : columns_[column].words);
      }
    } while (row.advance());
  }

  /// Whether some site has both a row and a column. If none has, the two sides may be different
  /// things, or the same sites under other names.
  bool is_between_sites() const { return between_sites_; }

  bool could_be_on_diagonal(std::string_view cell) const {
    return has_full_diagonal_ || is_gap(cell);
  }

  /// Whether each row may have left out its own site's cell, so that the later ones have slipped.
  [[gnu::cold]] bool may_omit_diagonal(std::string_view last_column) const {
    return has_full_diagonal_ && !fills_last_column_ && has_row(last_column) &&
           !surely_names_remarks(last_column);
  }

  [[gnu::cold]] bool has_row(std::string_view name) const {
    return rows_.contains(folded_name(name));
  }

  [[gnu::cold]] bool is_aside_column(std::string_view name, std::size_t column) const {
    if (has_row(name)) return surely_names_remarks(name);
    const cell_counts& has = columns_[column];
    return names_remarks(name) || has.words > has.measures || (name.empty() && has.measures == 0);
  }

 private:
  struct cell_counts {
    int measures = 0;
    int words = 0;
  };

  static bool is_gap(std::string_view cell) { return is_missing(cell) || is_zero(cell); }

  std::set<std::string> rows_;
  std::vector<cell_counts> columns_;
  bool between_sites_ = false;
  bool has_full_diagonal_ = false;
  bool fills_last_column_ = false;
};

}  // namespace coppice::detail
