// Lists of ranks ("0,4,8-11") and of hosts ("node[01-16],login"), as Slurm and pdsh write them.
// Each is counted before it is expanded, so a slip such as "node[1-9999999999]" is refused at once.
#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/model/placement.hpp>
#include <coppice/error.hpp>
#include <coppice/formats/detail/plain_text.hpp>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail {

inline constexpr std::size_t most_hosts = std::size_t{1} << 20;
inline constexpr const char* not_in_hosts = " ,;[]";

struct number_range {
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  std::size_t width = 0;  // of `first` as written, leading zeros included

  std::uint64_t size() const { return last - first + 1; }
};

/// Reads the lists in one text, which its messages quote.
class list_reader {
 public:
  explicit list_reader(std::string_view text) : text_(text) {}

  void append_ranks(std::vector<int>& ranks, std::size_t room) const {
    const std::vector<number_range> ranges = read_ranges(text_);
    for (const number_range& range : ranges) {
      if (range.last >= most_ranks) {
        refuse({"has rank ", range.last, ", and the highest possible is ", most_ranks - 1});
      }
    }
    if (count(ranges) > room) refuse({"passes the limit of ", most_ranks, " listed ranks"});
    for (const number_range& range : ranges) {
      for (std::uint64_t rank = range.first; rank <= range.last; ++rank) {
        ranks.push_back(static_cast<int>(rank));
      }
    }
  }

  void append_hosts(std::vector<std::string>& hosts, std::size_t room) const {
    std::uint64_t total = 0;
    for (std::string_view rest = text_; skip_separators(rest);) {
      total += count_hosts(take_pattern(rest));
      if (total > room) refuse({"passes the limit of ", most_hosts, " listed hosts"});
    }
    if (total == 0) refuse({"is an empty list"});
    for (std::string_view rest = text_; skip_separators(rest);) expand(take_pattern(rest), hosts);
  }

 private:
  static constexpr std::uint64_t too_many = std::uint64_t{1} << 31;

  [[noreturn]] void refuse(std::initializer_list<text_piece> cause) const {
    fail(errc::invalid_argument, {in_quotes(text_), " ", concat(cause)});
  }

  static bool is_separator(char c) { return c == ',' || is_space(c); }

  /// Whether anything is left.
  static bool skip_separators(std::string_view& rest) {
    while (!rest.empty() && is_separator(rest.front())) rest.remove_prefix(1);
    return !rest.empty();
  }

  static std::uint64_t count(const std::vector<number_range>& ranges) {
    std::uint64_t total = 0;
    for (const number_range& range : ranges) total = std::min(total + range.size(), too_many);
    return total;
  }

  std::uint64_t take_number(std::string_view& rest) const {
    std::uint64_t value = 0;
    std::size_t digits = 0;
    for (; digits < rest.size() && is_digit(rest[digits]); ++digits) {
      if (digits == 18) refuse({"has a number that is too large"});
      value = value * 10 + static_cast<unsigned>(rest[digits] - '0');
    }
    if (digits == 0 && rest.starts_with('-')) refuse({"has a negative number"});
    if (digits == 0) {
      refuse({"needs a number ", rest.empty() ? "at the end of a range" : "at " + in_quotes(rest)});
    }
    rest.remove_prefix(digits);
    return value;
  }

  std::vector<number_range> read_ranges(std::string_view rest) const {
    std::vector<number_range> ranges;
    for (rest = trimmed(rest); skip_separators(rest);) {
      number_range range{.width = rest.size()};
      range.first = range.last = take_number(rest);
      range.width -= rest.size();
      rest = trimmed(rest);
      if (consume(rest, "-") || consume(rest, "\xE2\x80\x93")) {  // or an en dash
        rest = trimmed(rest);
        range.last = take_number(rest);
      }
      if (range.last < range.first) {
        refuse({"has the range ", range.first, "-", range.last, ", which runs backwards"});
      }
      ranges.push_back(range);
    }
    if (ranges.empty()) refuse({"has an empty list of numbers"});
    return ranges;
  }

  /// One name with its brackets, such as "rack[1-2]n[1,3]".
  std::string_view take_pattern(std::string_view& rest) const {
    std::size_t end = 0;
    for (; end < rest.size() && !is_separator(rest[end]); ++end) {
      if (rest[end] == ']') refuse({"has a ] with no ["});
      if (rest[end] == ';') refuse({"has a semicolon; separate hosts with commas"});
      if (rest[end] == '[') end = rest.find(']', end);
      if (end == std::string_view::npos) refuse({"has a [ with no ]"});
    }
    const std::string_view pattern = rest.substr(0, end);
    rest.remove_prefix(end);
    return pattern;
  }

  static std::string_view take_literal(std::string_view& pattern) {
    const std::string_view literal = pattern.substr(0, pattern.find('['));
    pattern.remove_prefix(literal.size());
    return literal;
  }

  std::vector<number_range> take_brackets(std::string_view& pattern) const {
    const std::string_view inside = pattern.substr(1, pattern.find(']') - 1);
    pattern.remove_prefix(inside.size() + 2);
    return read_ranges(inside);
  }

  std::uint64_t count_hosts(std::string_view pattern) const {
    std::uint64_t total = 1;
    std::size_t length = take_literal(pattern).size();
    while (!pattern.empty()) {
      const std::vector<number_range> ranges = take_brackets(pattern);
      total = std::min(total * count(ranges), too_many);
      length += ranges.back().width + take_literal(pattern).size();
    }
    if (length > longest_name) refuse({"has a name of more than ", longest_name, " bytes"});
    return total;
  }

  /// The last brackets vary fastest.
  void expand(std::string_view pattern, std::vector<std::string>& hosts) const {
    std::vector<std::string> names(1, std::string(take_literal(pattern)));
    while (!pattern.empty()) {
      const std::vector<number_range> ranges = take_brackets(pattern);
      const std::string_view literal = take_literal(pattern);
      std::vector<std::string> longer;
      for (const std::string& name : names) {
        for (const number_range& range : ranges) {
          for (std::uint64_t number = range.first; number <= range.last; ++number) {
            const std::string digits = std::to_string(number);
            const std::string zeros(range.width - std::min(range.width, digits.size()), '0');
            longer.push_back(concat({name, zeros, digits, literal}));
          }
        }
      }
      names.swap(longer);
    }
    for (std::string& name : names) hosts.push_back(std::move(name));
  }

  std::string_view text_;
};

/// The ranks that `text` lists, in its order.
inline std::vector<int> expand_ranks(std::string_view text) {
  std::vector<int> ranks;
  list_reader(text).append_ranks(ranks, most_ranks);
  return ranks;
}

/// The hosts that `text` lists, in its order.
inline std::vector<std::string> expand_hostlist(std::string_view text) {
  std::vector<std::string> hosts;
  list_reader(text).append_hosts(hosts, most_hosts);
  return hosts;
}

/// The reverse of `expand_ranks`.
[[gnu::cold]] inline std::string fold_ranks(const std::vector<int>& ranks) {
  std::string out;
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == std::int64_t{ranks[last]} + 1) ++last;
    out += concat({first == 0 ? "" : ",", ranks[first]});
    if (last > first) out += concat({"-", ranks[last]});
  }
  return out;
}

/// Names that differ in one number: the one at which two given names first differ.
class numbered_names {
 public:
  numbered_names(std::string_view name, std::string_view next) {
    std::size_t at = 0;
    while (at < name.size() && at < next.size() && name[at] == next[at]) ++at;
    while (at > 0 && is_digit(name[at - 1])) --at;
    prefix = name.substr(0, at);
    while (at < name.size() && is_digit(name[at])) ++at;
    suffix = name.substr(at);
  }

  /// The number as written, or nothing if the name is not one of these.
  [[gnu::noinline]] std::string_view digits_of(std::string_view name) const {
    if (!consume(name, prefix) || !name.ends_with(suffix)) return {};
    name.remove_suffix(suffix.size());
    const bool fits =
        name.size() <= 18 && name.find_first_not_of("0123456789") == std::string_view::npos;
    return fits ? name : std::string_view{};
  }

  /// Whether counting on from `digits`, at its width, gives `next`.
  static bool follows(std::string_view digits, std::string_view next) {
    std::string counted(digits);
    std::size_t at = counted.size();
    for (; at > 0 && counted[at - 1] == '9'; --at) counted[at - 1] = '0';
    if (at == 0) return next == concat({"1", counted});
    ++counted[at - 1];
    return next == counted;
  }

  std::string_view prefix;
  std::string_view suffix;
};

/// The reverse of `expand_hostlist`. It keeps the order, which numbers the ranks.
[[gnu::cold]] inline std::string fold_hosts(const std::vector<std::string>& hosts) {
  std::string out;
  for (std::size_t i = 0; i < hosts.size();) {
    if (i > 0) out += ',';
    const numbered_names kin(hosts[i], hosts[i + 1 < hosts.size() ? i + 1 : i]);
    const auto digits_at = [&](std::size_t at) {
      return at < hosts.size() ? kin.digits_of(hosts[at]) : std::string_view{};
    };
    if (digits_at(i).empty() || digits_at(i + 1).empty()) {
      out += hosts[i++];
      continue;
    }
    out += kin.prefix;
    for (const char* lead = "["; !digits_at(i).empty(); ++i, lead = ",") {
      const std::size_t first = i;
      while (numbered_names::follows(digits_at(i), digits_at(i + 1))) ++i;
      out += concat({lead, digits_at(first), i > first ? "-" : "", i > first ? digits_at(i) : ""});
    }
    out += concat({"]", kin.suffix});
  }
  return out;
}

}  // namespace coppice::detail
