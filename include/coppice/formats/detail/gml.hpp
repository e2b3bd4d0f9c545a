// GML: nested lists of keys and values. Distributions ship no parser for it short of a graph
// library.
#pragma once

#include <coppice/formats/detail/graph_builder.hpp>
#include <coppice/formats/detail/import_draft.hpp>
#include <coppice/formats/detail/plain_text.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail {

class gml_reader {
 public:
  gml_reader(const import_draft& draft, std::string& text)
      : draft_(draft), graph_(draft), text_(text), rest_(text) {}

  [[gnu::cold]] void read() {
    read_list({}, 0);
    graph_.finish();
  }

 private:
  [[gnu::cold]] void skip_blanks() {
    for (;; ++line_) {
      skip_any(rest_, " \t\f\v");
      if (skip(rest_, '#')) take_until(rest_, "\n");
      if (!skip(rest_, '\n')) return;
    }
  }

  /// The character that "&name;" stands for, or 0.
  static std::uint32_t entity(std::string_view name) {
    std::uint32_t code = 0;
    if (skip(name, '#')) {
      const std::uint32_t base = skip(name, 'x') ? 16 : 10;
      for (const char c : name) {
        const std::size_t digit = std::string_view("0123456789abcdef").find(lower_case(c));
        if (digit >= base) return 0;
        code = code * base + static_cast<std::uint32_t>(digit);
      }
      return code;
    }
    std::string_view known = "&amp \"quot <lt >gt 'apos";
    for (; !known.empty(); skip(known, ' ')) {
      const std::string_view entry = take_until(known, " ");
      if (entry.substr(1) == name) return entry.front();
    }
    return 0;
  }

  /// Removes a string, and decodes it where it lies, since it never grows.
  [[gnu::cold]] std::string_view take_string(const field& item) {
    const std::string_view raw = take_until(rest_, "\"");
    if (!skip(rest_, '"')) draft_.refuse({item.key, raw, item.line}, "has no closing quote");
    std::string plain;
    for (std::size_t i = 0; i < raw.size(); ++i) {
      if (raw[i] == '\n') ++line_;
      const std::size_t length =
          raw[i] == '&' ? raw.substr(i, 10).find(';') : std::string_view::npos;
      const std::uint32_t code =
          length == std::string_view::npos ? 0 : entity(raw.substr(i + 1, length - 1));
      if (code == 0) {
        plain.push_back(raw[i]);
      } else {
        append_utf8(plain, code);
        i += length;
      }
    }
    plain.copy(text_.data() + (raw.data() - text_.data()), plain.size());
    return trimmed(raw.substr(0, plain.size()));
  }

  /// Reads up to the end of the list that `opener` started. Depth 1 is the graph.
  [[gnu::cold]] void read_list(const field& opener, int depth) {
    if (depth > 32) draft_.refuse(opener.line, {"lists nest more than 32 deep"});
    const bool is_element = depth == 2 && in_graph_ && is_among(opener.key, "node edge");
    for (skip_blanks(); depth == 0 ? !rest_.empty() : !skip(rest_, ']'); skip_blanks()) {
      if (rest_.empty()) draft_.refuse(opener.line, {in_quotes(opener.key), " has a [ with no ]"});
      if (!is_letter(rest_.front()) && rest_.front() != '_') {
        draft_.refuse(line_, {"a key should come at ", in_quotes(take_until(rest_, "\n"))});
      }
      field item{take_until(rest_, " \t\n[]\""), {}, line_};
      skip_blanks();
      if (skip(rest_, '[')) {
        if (depth == 0) enter(item);
        read_list(item, depth + 1);
        continue;
      }
      const bool quoted = skip(rest_, '"');
      item.value = quoted ? take_string(item) : take_until(rest_, " \t\n[]");
      if (!quoted && item.value.empty()) draft_.refuse(item, "has no value");
      if (depth == 1 && in_graph_ && is_among(item.key, "directed")) directed_ = item.value != "0";
      if (is_element && fields_.size() == 4096) draft_.refuse(item, "is past the 4096th key");
      if (is_element) fields_.push_back(item);
    }
    if (is_element) add_element(opener);
  }

  [[gnu::cold]] void enter(const field& opener) {
    in_graph_ = is_among(opener.key, "graph");
    if (in_graph_ && ++graphs_ > 1) draft_.refuse(opener.line, {"this is a second graph"});
  }

  [[gnu::cold]] field field_of(const field& element, const char* key) const {
    for (const field& item : fields_) {
      if (is_among(item.key, key)) return item;
    }
    draft_.refuse(element.line, {"this ", element.key, " has no ", key});
  }

  [[gnu::cold]] void add_element(const field& element) {
    if (is_among(element.key, "node")) {
      graph_.add_node(field_of(element, "id"));
      for (const field& item : fields_) graph_.describe_node(item);
    } else {
      const field source = field_of(element, "source");
      graph_.add_edge(source, field_of(element, "target"), directed_);
      for (const field& item : fields_) graph_.describe_edge(item);
    }
    fields_.clear();
  }

  const import_draft& draft_;
  graph_builder graph_;
  std::string& text_;
  std::string_view rest_;
  std::vector<field> fields_;  // of the node or edge that is open
  int line_ = 1;
  int graphs_ = 0;
  bool in_graph_ = false;
  bool directed_ = false;
};

}  // namespace coppice::detail
