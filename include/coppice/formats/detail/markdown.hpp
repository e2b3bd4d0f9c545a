// The tables of a page of Markdown, each as CSV, with what the text around it says that it holds.
#pragma once

#include <coppice/formats/detail/import_draft.hpp>
#include <coppice/formats/detail/measures.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

struct markdown_table {
  int line = 0;
  std::string csv{};    ///< Line for line.
  std::string title{};  ///< Such as "round trip (ms)". Empty if the page does not say.
  bool is_of_something_else = false;
};

/// Removes a line, and returns it without the marks of a quotation.
[[gnu::cold]] inline std::string_view take_markdown_line(std::string_view& text) {
  std::string_view line = take_whole_line(text);
  skip_any(line, "> \t");
  return trimmed(line);
}

/// The same, past blank lines, which pasting puts between a table's rows.
[[gnu::cold]] inline std::string_view take_filled_line(std::string_view& text) {
  std::string_view line;
  while (line.empty() && !text.empty()) line = take_markdown_line(text);
  return line;
}

/// Whether a table starts at `line`, which `rest` follows: the next line is like "|---|--:|".
[[gnu::cold]] inline bool starts_markdown_table(std::string_view line, std::string_view rest) {
  if (!has(line, "|")) return false;
  const std::string_view rule = take_filled_line(rest);
  return has(rule, "|") && has(rule, "-") && rule.find_first_not_of("|-: \t") == std::string::npos;
}

[[gnu::cold]] inline bool has_markdown_table(std::string_view text) {
  if (text.find('|') == std::string_view::npos) return false;
  while (!text.empty()) {
    const std::string_view line = take_whole_line(text);
    if (starts_markdown_table(line, text)) return true;
  }
  return false;
}

/// Removes all up to and with `end`, if that comes soon. Looking further would be quadratic.
[[gnu::cold]] inline bool skip_markup(std::string_view& rest, std::string_view end) {
  const std::size_t at = rest.substr(0, 512).find(end);
  if (at != std::string_view::npos) rest.remove_prefix(at + end.size());
  return at != std::string_view::npos;
}

/// Without underscores around it, and with single spaces, so "East US <br> 2" is "East US 2".
[[gnu::cold]] inline std::string without_padding(std::string_view text) {
  text = trimmed(text);
  while (text.size() > 2 && text.front() == '_' && text.back() == '_') {
    text = text.substr(1, text.size() - 2);
  }
  std::string shown;
  for (const char c : text) {
    if (c != ' ' || !shown.ends_with(' ')) shown += c;
  }
  return shown;
}

/// Text as it is shown: without emphasis, links' addresses, footnotes' marks and tags.
[[gnu::cold]] inline std::string without_markup(std::string_view rest) {
  std::string out;
  while (!rest.empty()) {
    const char c = rest.front();
    rest.remove_prefix(1);
    const bool is_tag = c == '<' && !rest.empty() && (is_letter(rest[0]) || rest[0] == '/');
    if (c == '\\' && !rest.empty() && !is_letter(rest[0]) && rest[0] != ' ') {
      out += rest.front();
      rest.remove_prefix(1);
    } else if (is_tag) {
      if (is_among(rest.substr(0, 2), "br")) out += ' ';
      if (!skip_markup(rest, rest.starts_with("sup>") ? "</sup>" : ">")) out += c;
    } else if (c == '&') {
      out += consume(rest, "nbsp;") ? ' ' : c;
      consume(rest, "amp;");
    } else if (c == '[' && rest.starts_with('^')) {
      skip_markup(rest, "]");
    } else if (c == ']' && rest.starts_with('(') && skip_markup(rest, ")")) {
      const std::size_t near = out.size() - std::min<std::size_t>(out.size(), 512);
      const std::size_t open = std::string_view(out).substr(near).rfind('[');
      if (open != std::string_view::npos) out.erase(near + open, 1);
    } else if (c != '*' && c != '`') {
      out += c;
    }
  }
  return without_padding(out);
}

class markdown_reader {
 public:
  explicit markdown_reader(const import_draft& draft) : draft_(draft) {}

  [[gnu::cold]] std::vector<markdown_table> read(std::string_view text) {
    bool in_code = false;
    for (rest_ = text; !rest_.empty();) {
      const std::string_view line = next_line();
      if (line.starts_with("```") || line.starts_with("~~~")) {
        in_code = !in_code;
      } else if (line.starts_with("<!--") && !in_code) {
        for (std::string_view more = line; !has(more, "-->") && !rest_.empty();) more = next_line();
      } else if (starts_markdown_table(line, rest_)) {
        read_table(line);
      } else if (!in_code) {
        read_prose(line);
      }
    }
    end_section();
    return std::move(tables_);
  }

 private:
  /// What a heading or a sentence says of the figures.
  struct clue {
    heading::kind holds = heading::other;  // which here means something else
    std::string unit{};
    bool round_trip = false;
    bool one_way = false;
    bool is_caption = false;  // and not a sentence that may only mention a measure in passing
  };

  static constexpr std::size_t most_tables = 4096;
  static constexpr std::size_t longest_caption = 48;
  static constexpr std::size_t most_clues = 32;  // in a section

  std::string_view next_line() {
    ++line_;
    return take_markdown_line(rest_);
  }

  /// The unit of "in milliseconds" or "(ms)". Those of "every 5 seconds" and "tell us" are none.
  [[gnu::cold]] static std::string_view stated_unit(std::string_view text) {
    for (std::string_view before; !text.empty();) {
      const std::size_t gap = std::min(text.find_first_not_of(" ,;:.()[]"), text.size());
      const bool set_off = text.substr(0, gap).find_first_of(",([") != std::string_view::npos;
      text.remove_prefix(gap);
      const std::string_view word = take_until(text, " ,;:.()[]");
      const bool is_unit = rate_unit(word) != 0 ||
                           (word != "US" && word.size() > 1 && time_unit(word) - 1 < 1'000'000'000);
      const bool is_plain = is_among(word, "ms µs mbps gbps mbit/s gbit/s");
      const bool counted = !before.empty() && is_digit(before.back()) && !set_off;
      if (is_unit && !counted && (set_off || is_plain || is_among(before, "in"))) return word;
      before = word;
    }
    return {};
  }

  [[gnu::cold]] void add_clue(std::string_view text, bool is_caption) {
    text = trimmed(text.substr(0, 512));
    clue found{.unit = std::string(stated_unit(text)), .one_way = says_one_way(text)};
    found.round_trip = !found.one_way && mentions(text, round_trip_words);
    found.is_caption = is_caption || !found.unit.empty();
    const bool of_time = found.round_trip || mentions(text, time_words);
    const bool of_rate = mentions(text, rate_words);
    if (!found.unit.empty()) {
      found.holds = rate_unit(found.unit) != 0 ? heading::rate : heading::time;
      if (of_time && of_rate) return;
    } else if (of_time != of_rate) {
      found.holds = of_time ? heading::time : heading::rate;
    }
    if (is_caption && names_another_measure(text)) {
      found.holds = heading::other;
    } else if (found.holds == heading::other) {
      return;
    }
    std::vector<clue>& clues = sections_[level_];
    if (clues.size() == most_clues) clues.erase(clues.begin() + 1);
    clues.push_back(found);
    if (below_table_.size() < most_clues) below_table_.push_back(std::move(found));
  }

  [[gnu::cold]] void read_prose(std::string_view line) {
    const std::size_t level = line.find_first_not_of('#');
    if (level > 0 && level < sections_.size() && is_space(line[level])) {
      end_section();
      level_ = level;
      for (std::size_t deeper = level; deeper < sections_.size(); ++deeper) {
        sections_[deeper].clear();
      }
      add_clue(without_markup(line.substr(level)), true);
      return;
    }
    const std::string shown = without_markup(line.substr(0, 4096));
    const bool is_caption = shown.size() <= longest_caption && !shown.ends_with('.');
    for (std::string_view rest = shown; !rest.empty();) {
      const std::size_t end = std::min(rest.find(". "), rest.size() - 1) + 1;
      add_clue(rest.substr(0, end), is_caption);
      rest.remove_prefix(end);
    }
  }

  /// The nearest caption settles the measure, or else the nearest sentence. Any may add to that.
  [[gnu::cold]] void entitle(markdown_table& table) const {
    auto chosen = std::ranges::find(about_table_, true, &clue::is_caption);
    if (chosen == about_table_.end()) chosen = about_table_.begin();
    if (chosen == about_table_.end()) return;
    clue all = *chosen;
    table.is_of_something_else = all.holds == heading::other;
    for (const clue& more : about_table_) {
      if (more.holds != all.holds) continue;
      if (all.unit.empty()) all.unit = more.unit;
      if (all.round_trip || all.one_way) continue;
      all.round_trip = more.round_trip;
      all.one_way = more.one_way;
    }
    table.title = all.holds == heading::rate ? "bandwidth" : "latency";
    if (all.holds == heading::time && all.round_trip) table.title.insert(0, "round-trip ");
    if (all.holds == heading::time && all.one_way) table.title.insert(0, "one-way ");
    if (!all.unit.empty()) table.title += concat({" (", all.unit, ")"});
  }

  /// What follows a section's last table is about it too, since it is no caption of another.
  [[gnu::cold]] void end_section() {
    if (!std::exchange(section_has_table_, false)) return;
    for (const clue& more : below_table_) {
      if (more.holds != heading::other) about_table_.push_back(more);
    }
    entitle(tables_.back());
  }

  [[gnu::cold]] static void add_row(std::string_view line, std::string& csv) {
    skip(line, '|');
    while (!line.empty()) {
      std::size_t end = 0;
      while (end < line.size() && line[end] != '|') end += line[end] == '\\' ? 2 : 1;
      csv += '"';
      for (const char c : without_markup(line.substr(0, end))) csv.append(c == '"' ? 2 : 1, c);
      csv += "\",";
      line.remove_prefix(std::min(end + 1, line.size()));
    }
    csv += '\n';
  }

  /// A table ends at a line with no bar, or at the next table. After a blank line, a row must start
  /// with its bar.
  [[gnu::cold]] void read_table(std::string_view header) {
    if (tables_.size() == most_tables) draft_.refuse(line_, {"it has over 4096 tables"});
    markdown_table& table = tables_.emplace_back(markdown_table{line_});
    add_row(header, table.csv);
    do {
      table.csv += '\n';
    } while (next_line().empty());
    for (std::string_view ahead = rest_; !ahead.empty(); rest_ = ahead) {
      int blanks = 0;
      std::string_view line = take_markdown_line(ahead);
      for (; line.empty() && !ahead.empty(); ++blanks) line = take_markdown_line(ahead);
      const bool is_row = blanks == 0 ? has(line, "|") : line.starts_with('|');
      if (!is_row || starts_markdown_table(line, ahead)) break;
      line_ += blanks + 1;
      table.csv.append(blanks, '\n');
      add_row(line, table.csv);
    }
    about_table_.clear();
    for (std::size_t level = level_ + 1; level-- > 0;) {
      about_table_.insert(about_table_.end(), sections_[level].rbegin(), sections_[level].rend());
    }
    entitle(table);
    below_table_.clear();
    section_has_table_ = true;
  }

  const import_draft& draft_;
  std::string_view rest_;
  int line_ = 0;
  std::array<std::vector<clue>, 7> sections_;  // those that the line is in, by level
  std::size_t level_ = 0;
  std::vector<clue> about_table_;  // the last one, nearest first
  std::vector<clue> below_table_;
  bool section_has_table_ = false;
  std::vector<markdown_table> tables_;
};

}  // namespace coppice::detail
