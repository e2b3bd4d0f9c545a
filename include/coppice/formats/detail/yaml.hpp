// A YAML document as a tree, by libyaml. Nothing links to that library.
#pragma once

#include <coppice/formats/detail/import_draft.hpp>
#include <coppice/formats/detail/loaded_library.hpp>
#include <coppice/formats/detail/text_file.hpp>

#if !defined(COPPICE_WITHOUT_YAML) && __has_include(<yaml.h>)
#include <yaml.h>
#ifdef YAML_DECLARE  // other libraries have a yaml.h too
#define COPPICE_DETAIL_YAML
#endif
#endif

#include <algorithm>
#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail {

struct yaml_value {
  enum shape { scalar, list, mapping };

  shape is = scalar;
  int line = 0;
  std::string text{};                      ///< Empty for a null.
  std::vector<const yaml_value*> items{};  ///< Of a mapping, each key and then its value.

  bool empty() const { return text.empty() && items.empty(); }
};

/// The values of a document. The first is its root.
using yaml_tree = std::list<yaml_value>;

#ifdef COPPICE_DETAIL_YAML

/// It takes events, and not the library's own tree, so that it can stop at a limit.
class yaml_reader {
 public:
  [[gnu::cold]] explicit yaml_reader(const import_draft& draft) : draft_(draft) {
    if (api_.yaml_parser_initialize(&parser_) == 0) throw std::bad_alloc();
  }

  yaml_reader(const yaml_reader&) = delete;
  yaml_reader& operator=(const yaml_reader&) = delete;
  ~yaml_reader() { api_.yaml_parser_delete(&parser_); }

  [[gnu::cold]] yaml_tree read(std::string_view text) {
    // The library compares each such directive with all before it, and gives no event meanwhile.
    if (has(text, "%TAG")) draft_.refuse(0, {"it has a %TAG directive"});
    while (!text.empty()) {  // a tab on an otherwise empty line would be an error
      const std::string_view line = take_whole_line(text);
      text_ += line.substr(0, line.find_last_not_of(" \t") + 1);
      text_ += '\n';
    }
    api_.yaml_parser_set_input_string(
        &parser_, reinterpret_cast<const unsigned char*>(text_.data()), text_.size());
    for (;;) {
      yaml_event_t event{};
      if (api_.yaml_parser_parse(&parser_, &event) == 0) refuse_syntax();
      const std::unique_ptr<yaml_event_t, void (*)(yaml_event_t*)> held(&event,
                                                                        api_.yaml_event_delete);
      if (event.type == YAML_STREAM_END_EVENT) return std::move(values_);
      line_ = static_cast<int>(event.start_mark.line) + 1;
      take(event);
    }
  }

 private:
  struct functions {
    loaded_library library{"libyaml-0.so.2"};
    COPPICE_DETAIL_IMPORT(yaml_parser_initialize);
    COPPICE_DETAIL_IMPORT(yaml_parser_set_input_string);
    COPPICE_DETAIL_IMPORT(yaml_parser_parse);
    COPPICE_DETAIL_IMPORT(yaml_event_delete);
    COPPICE_DETAIL_IMPORT(yaml_parser_delete);
  };

  /// How much there is with every alias written out.
  struct extent {
    std::size_t values = 0;
    std::size_t bytes = 0;
  };

  struct open_value {
    yaml_value* value = nullptr;
    std::string anchor{};
    extent before{};
  };

  struct anchored {
    const yaml_value* value = nullptr;
    extent size{};
  };

  static constexpr std::size_t deepest = 32;
  static constexpr std::size_t most_values = std::size_t{1} << 20;

  static const char* text_of(const yaml_char_t* text) {
    return text ? reinterpret_cast<const char*>(text) : "";
  }

  [[noreturn, gnu::cold]] void refuse_syntax() const {
    std::size_t line = parser_.problem_mark.line;
    if (parser_.error == YAML_READER_ERROR) {
      line = std::ranges::count(std::string_view(text_).substr(0, parser_.problem_offset), '\n');
    }
    draft_.refuse(static_cast<int>(line) + 1,
                  {"it is not valid YAML: ", parser_.problem ? parser_.problem : "out of memory"});
  }

  [[gnu::cold]] void take(const yaml_event_t& event) {
    switch (event.type) {
      case YAML_SEQUENCE_START_EVENT:
        return open(yaml_value::list, event.data.sequence_start.anchor, {});
      case YAML_MAPPING_START_EVENT:
        return open(yaml_value::mapping, event.data.mapping_start.anchor, {});
      case YAML_SEQUENCE_END_EVENT:
      case YAML_MAPPING_END_EVENT:
        return close();
      case YAML_SCALAR_EVENT: {
        const auto& scalar = event.data.scalar;
        std::string_view text = trimmed({text_of(scalar.value), scalar.length});
        if (scalar.style == YAML_PLAIN_SCALAR_STYLE && is_among(text, "~ null")) text = {};
        if (open_.empty() && text.empty()) return;  // an empty document, as after a last "---"
        open(yaml_value::scalar, scalar.anchor, text);
        return close();
      }
      case YAML_ALIAS_EVENT: {
        const char* const name = text_of(event.data.alias.anchor);
        const auto found = anchors_.find(name);
        if (found == anchors_.end()) {
          draft_.refuse(line_, {"the alias ", in_quotes(name), " is of no finished value"});
        }
        return add(found->second.value, found->second.size);
      }
      default:
        return;
    }
  }

  [[gnu::cold]] void add(const yaml_value* value, const extent& size) {
    if (open_.empty() && total_.values > 0) draft_.refuse(line_, {"it has a second document"});
    total_ = {total_.values + size.values, total_.bytes + size.bytes};
    if (total_.values > most_values || total_.bytes > largest_file) {
      draft_.refuse(line_, {"with its aliases written out, it has over 1048576 values or 32 MiB"});
    }
    if (!open_.empty()) open_.back().value->items.push_back(value);
  }

  [[gnu::cold]] void open(yaml_value::shape is, const yaml_char_t* anchor, std::string_view text) {
    if (open_.size() == deepest) draft_.refuse(line_, {"it nests more than 32 deep"});
    const extent before = total_;
    values_.push_back({is, line_, std::string(text)});
    add(&values_.back(), {1, text.size()});
    open_.push_back({&values_.back(), text_of(anchor), before});
  }

  [[gnu::cold]] void close() {
    const auto& [value, anchor, before] = open_.back();
    if (!anchor.empty()) {
      anchors_[anchor] = {value, {total_.values - before.values, total_.bytes - before.bytes}};
    }
    open_.pop_back();
  }

  const import_draft& draft_;
  functions api_;
  yaml_parser_t parser_{};
  std::string text_;
  int line_ = 0;
  yaml_tree values_;
  std::vector<open_value> open_;
  std::map<std::string, anchored> anchors_;
  extent total_;
};

#endif

/// Throws `errc::unsupported` without libyaml.
[[gnu::cold]] inline yaml_tree read_yaml(const import_draft& draft,
                                         [[maybe_unused]] std::string_view text) {
#ifdef COPPICE_DETAIL_YAML
  return yaml_reader(draft).read(text);
#else
  fail(errc::unsupported, {draft.net.source,
                           ": this program was built without libyaml, so it reads no YAML; give it "
                           "the output of \"scontrol show topology\" instead"});
#endif
}

}  // namespace coppice::detail
