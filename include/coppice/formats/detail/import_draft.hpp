// What the readers of other programs' formats share: the network so far, and ways to cut up text.
// Their functions are marked cold, so that a user's file gets them small instead of fast.
#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/model/place_graph.hpp>
#include <coppice/error.hpp>
#include <coppice/network/description.hpp>

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

/// A key and its value, where a file has them.
struct field {
  std::string_view key{};
  std::string_view value{};
  int line = 0;
};

struct import_draft {
  network_description& net;
  std::vector<std::string>& assumptions;

  [[noreturn, gnu::noinline]] void refuse(int line, std::initializer_list<text_piece> cause) const {
    reject(net, line, cause);
  }

  [[noreturn, gnu::noinline]] void refuse(const field& item, std::string_view cause) const {
    refuse(item.line, {item.key.substr(0, 64), " = ", in_quotes(item.value), " ", cause});
  }

  /// Gives a value's own complaint, which starts by quoting `value`, its line and key.
  [[noreturn, gnu::noinline]] void refuse(const field& item, std::string_view value,
                                          const error& complaint) const {
    refuse(item, complaint.what() + in_quotes(value).size() + 1);
  }

  [[noreturn, gnu::noinline]] void refuse_key(const field& item, const char* known) const {
    refuse(item.line,
           {"unknown key ", in_quotes(item.key), " (set to ", in_quotes(item.value), "); ", known});
  }

  /// Each kind of assumption is stated once, so `sentence` tells them apart. Its {} stands for
  /// `subject`, the first case.
  [[gnu::cold]] void assume(std::string_view sentence, std::string_view subject = {}) const {
    const std::size_t gap = sentence.find('{');
    const std::string_view start = sentence.substr(0, gap);
    for (const std::string& made : assumptions) {
      if (made.starts_with(start)) return;
    }
    std::string made(sentence);
    if (gap != std::string_view::npos) made.replace(gap, 2, subject.data(), subject.size());
    assumptions.push_back(std::move(made));
  }

  [[gnu::cold]] void assume_of(std::string_view sentence, std::string_view name) const {
    assume(sentence, in_quotes(name));
  }

  [[gnu::cold]] place& add_place(std::string_view name, int line) const {
    place added{.name = std::string(name), .line = line};
    net.places.push_back(std::move(added));
    return net.places.back();
  }
};

/// Names for a message, such as the cases of an assumption of which each might be a mistake.
class short_list {
 public:
  [[gnu::cold]] void add(std::string_view item) {
    if (++count_ <= shown) text_ += concat({count_ > 1 ? ", " : "", item});
  }

  [[gnu::cold]] std::string text() const {
    return count_ > shown ? concat({text_, " and ", count_ - shown, " more"}) : text_;
  }

  [[gnu::cold]] void state(const import_draft& draft, std::string_view sentence) const {
    if (count_ > 0) draft.assume(sentence, text());
  }

 private:
  static constexpr int shown = 8;

  std::string text_;
  int count_ = 0;
};

/// Numbers names from 0, in the order of their first sight.
class name_index {
 public:
  [[gnu::cold]] name_index() = default;
  [[gnu::cold]] ~name_index() = default;

  int size() const { return static_cast<int>(numbers_.size()); }

  [[gnu::cold]] int number(std::string_view name) {
    int& counted = numbers_[std::string(name)];
    if (counted == 0) counted = size();
    return counted - 1;
  }

  [[gnu::cold]] bool add(std::string_view name) {
    const int before = size();
    return number(name) == before;
  }

  /// The name's number, or -1.
  [[gnu::cold]] int find(std::string_view name) const {
    const auto found = numbers_.find(std::string(name));
    return found == numbers_.end() ? -1 : found->second - 1;
  }

 private:
  std::map<std::string, int> numbers_;
};

constexpr bool is_letter(char c) { return lower_case(c) >= 'a' && lower_case(c) <= 'z'; }

/// Removes and returns what comes before the first of `stops`.
[[gnu::cold]] inline std::string_view take_until(std::string_view& text, const char* stops) {
  const std::string_view taken = text.substr(0, text.find_first_of(stops));
  text.remove_prefix(taken.size());
  return taken;
}

/// Removes `c` from the start of `text`, if it is there.
[[gnu::cold]] inline bool skip(std::string_view& text, char c) {
  if (text.empty() || text.front() != c) return false;
  text.remove_prefix(1);
  return true;
}

[[gnu::cold]] inline void skip_any(std::string_view& text, const char* characters) {
  const std::size_t count = text.find_first_not_of(characters);
  text.remove_prefix(count < text.size() ? count : text.size());
}

[[gnu::cold]] inline bool has(std::string_view text, const char* part) {
  return text.find(part) != std::string_view::npos;
}

/// Whether `word`, in any case, is among `words`, which are lower-case and set apart by spaces.
[[gnu::cold]] inline bool is_among(std::string_view word, const char* words) {
  for (std::string_view rest = words; !rest.empty(); skip(rest, ' ')) {
    const std::string_view candidate = take_until(rest, " ");
    std::size_t same = 0;
    while (same < word.size() && same < candidate.size() &&
           lower_case(word[same]) == candidate[same]) {
      ++same;
    }
    if (same == word.size() && same == candidate.size()) return true;
  }
  return false;
}

[[gnu::cold]] inline std::string_view take_whole_line(std::string_view& text) {
  const std::string_view line = take_until(text, "\n");
  skip(text, '\n');
  return line;
}

/// Removes a line, and returns it without its comment.
[[gnu::cold]] inline std::string_view take_line(std::string_view& text) {
  std::string_view line = take_whole_line(text);
  return trimmed(take_until(line, "#"));
}

/// Removes `key=value` from a line. Spaces may surround the = and the commas of a list.
[[gnu::cold]] inline field take_setting(std::string_view& rest, int line) {
  field item{take_until(rest, "= \t"), {}, line};
  skip_any(rest, " \t");
  if (!skip(rest, '=')) return item;
  skip_any(rest, " \t");
  if (skip(rest, '"')) {
    item.value = take_until(rest, "\"");
    skip(rest, '"');
  } else {
    const char* const start = rest.data();
    for (bool in_brackets = false; !rest.empty();) {
      const std::string_view word = take_until(rest, " \t");
      for (const char c : word) in_brackets = c == '[' || (in_brackets && c != ']');
      item.value = {start, static_cast<std::size_t>(rest.data() - start)};
      skip_any(rest, " \t");
      std::string_view next = rest;
      const bool goes_on = in_brackets || word.ends_with(',') || rest.starts_with(',');
      if (!goes_on || has(take_until(next, " \t"), "=")) break;
    }
  }
  skip_any(rest, " \t");
  return item;
}

}  // namespace coppice::detail
