#include "filter.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "text.hpp"

namespace cp {
namespace {

using byte_set = std::bitset<256>;

byte_set only_byte(char letter) { return byte_set().set(static_cast<unsigned char>(letter)); }

/// The length of the class such as [a-z] that `text` begins with.
std::size_t class_length(std::string_view text) {
  const std::size_t first = text.starts_with("[!") || text.starts_with("[^") ? 2 : 1;
  for (std::size_t at = first; at < text.size(); ++at) {
    if (text[at] == ']' && at > first) return at + 1;
    if (text[at] == '\\') {
      ++at;
    } else if (text.substr(at).starts_with("[:")) {
      const std::size_t end = text.find(']', at + 2);
      if (end != std::string_view::npos && end > at + 2 && text[end - 1] == ':') at = end;
    }
  }
  throw bad_pattern("has a [ with no ]; write \\[ for the character itself");
}

byte_set class_members(const std::string& text) {
  byte_set members;
  for (std::size_t byte = 1; byte < members.size(); ++byte) {
    const std::array name{static_cast<char>(byte), '\0'};
    members[byte] = byte != '/' && ::fnmatch(text.c_str(), name.data(), 0) == 0;
  }
  if (members.none()) throw bad_pattern("has a class with no member");
  return members;
}

}  // namespace

pattern::pattern(std::string_view text) {
  only_directories_ = text.size() > 1 && text.ends_with('/');
  if (only_directories_) text.remove_suffix(1);
  spans_directories_ =
      text.find('/') != std::string_view::npos || text.find("**") != std::string_view::npos;
  any_start_ = text.starts_with("**");
  with_contents_ = text.ends_with("***");
  anchored_ = text.starts_with('/');
  if (anchored_) text.remove_prefix(1);
  if (text.find_first_of("*?[") != std::string_view::npos) {
    add_wildcards(text);
  } else {
    for (const char letter : text) steps_.push_back({only_byte(letter)});
  }
}

void pattern::add_wildcards(std::string_view text) {
  while (!text.empty()) {
    std::size_t length = 1;
    if (text.front() == '*') {
      length = std::min(text.find_first_not_of('*'), text.size());
      steps_.push_back({length == 1 ? ~only_byte('/') : ~byte_set(), true});
    } else if (text.front() == '?') {
      steps_.push_back({~only_byte('/')});
    } else if (text.front() == '[') {
      length = class_length(text);
      steps_.push_back({class_members(std::string(text.substr(0, length)))});
    } else {
      if (text == "\\") throw bad_pattern("ends in a backslash");
      if (text.front() == '\\') length = 2;
      steps_.push_back({only_byte(text[length - 1])});
    }
    text.remove_prefix(length);
  }
}

/// It follows all ways through the text at once, so no pattern takes long.
bool pattern::matches(std::string_view path, bool is_directory) const {
  if (only_directories_ && !is_directory) return false;
  if (!spans_directories_) path.remove_prefix(path.rfind('/') + 1);
  std::string text = any_start_ ? "/" : "";
  text += path;
  if (with_contents_ && is_directory) text += '/';

  std::vector<bool> reached(text.size() + 1);
  reached[0] = true;
  for (std::size_t at = 0; !anchored_ && at + 1 < text.size(); ++at) {
    reached[at + 1] = text[at] == '/';
  }
  for (const step& next : steps_) {
    bool before = reached[0];
    reached[0] = before && next.repeats;
    for (std::size_t at = 0; at < text.size(); ++at) {
      const bool fits = next.bytes[static_cast<unsigned char>(text[at])];
      const bool here = reached[at + 1];
      reached[at + 1] = next.repeats ? here || (fits && reached[at]) : fits && before;
      before = here;
    }
  }
  return reached.back();
}

void filter::add(std::string_view rule, bool include) {
  if (rule == "!") {
    *this = {};
    return;
  }
  if (rule.starts_with("+ ") || rule.starts_with("- ")) {
    include = rule.front() == '+';
    rule.remove_prefix(2);
  }
  if (rule.empty()) return;
  try {
    rules_.emplace_back(pattern(rule), include);
  } catch (const bad_pattern& mistake) {
    throw bad_pattern("the pattern \"" + printable(rule) + "\" " + mistake.what());
  }
  text_.append(include ? "+ " : "- ").append(rule).push_back('\0');
}

bool filter::excludes(std::string_view path, bool is_directory) const {
  for (const auto& [names, include] : rules_) {
    if (names.matches(path, is_directory)) return !include;
  }
  return false;
}

filter filter::decode(std::string_view text) {
  filter result;
  for (std::size_t end = text.find('\0'); end != std::string_view::npos; end = text.find('\0')) {
    result.add(text.substr(0, end), false);
    text.remove_prefix(end + 1);
  }
  return result;
}

}  // namespace cp
