// What a column or an attribute holds, going by its name, and its numbers in any country's style.
#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/formats/detail/import_draft.hpp>

#include <cstdint>
#include <string>
#include <string_view>

namespace coppice::detail {

/// What a name such as "src_region", "Bandwidth (Mbit/s)" or "minRttMs" says.
struct heading {
  enum kind : int { rate, time, from, to, other };

  kind holds = other;
  int merit = 0;           ///< Among several of one kind, the highest counts.
  std::uint64_t unit = 0;  ///< In bit/s or ns. Zero if the name has none.
  bool round_trip = false;
  bool unclear_unit = false;  ///< "MB/S" could be bits or bytes.
};

inline constexpr const char* round_trip_words = "rtt ping round roundtrip";
inline constexpr const char* time_words = "latency latencies delay delays lat owd";
inline constexpr const char* sender_words = "from src source sender origin client";
inline constexpr const char* receiver_words = "to dst dest destination target receiver server";
inline constexpr const char* rate_words =
    "bandwidth bandwidths throughput goodput capacity rate rates bitrate speed bw linkspeed "
    "linkspeedraw";

/// Whether a word of `name` is among `words`. Words end at punctuation and at a new capital.
[[gnu::cold]] inline bool mentions(std::string_view name, const char* words) {
  for (std::size_t start = 0, end = 0; start<name.size(); start = end> start ? end : end + 1) {
    for (end = start; end < name.size() && is_letter(name[end]); ++end) {
      if (end > start && name[end] < 'a' && name[end - 1] >= 'a') break;
    }
    if (end > start && is_among(name.substr(start, end - start), words)) return true;
  }
  return false;
}

/// Tells "us-east" and "US sites" from microseconds.
inline bool is_country(std::string_view name, std::string_view us, std::string_view after) {
  const bool in_capitals = name.find_first_of("aeioutl") == std::string_view::npos;
  return after.starts_with('-') || (us == "US" && !in_capitals);
}

/// Looks for a unit from the start of each word on. "Mbit_per_s" and "MB_s" count too.
[[gnu::cold]] inline void find_unit(std::string_view name, heading& found) {
  std::string unit;
  for (std::size_t start = 0; start < name.size(); ++start) {
    const char before = start == 0 ? ' ' : name[start - 1];
    const bool in_word = is_letter(before) && (before < 'a' || name[start] >= 'a');
    if (in_word || before == '/') continue;
    std::string_view rest = name.substr(start);
    constexpr const char* stops = " _-.,;:()[]\xEF";  // the last starts a full-width bracket
    unit = take_until(rest, stops);
    if (is_among(unit, "us") && is_country(name, unit, rest)) continue;
    if (found.holds != heading::rate) {
      const std::uint64_t time = time_unit(unit);
      // "min" is the least here, and a lone "s" may end "Tuesday's".
      if (time != 0 && time <= 1'000'000'000 && (found.holds == heading::time || unit.size() > 1)) {
        found.holds = heading::time;
        found.unit = time;
        return;
      }
    }
    if (found.holds == heading::time) continue;
    skip_any(rest, " _");
    if (mentions(rest.substr(0, 4), "per")) rest.remove_prefix(3);
    skip_any(rest, " _/");
    if (is_among(take_until(rest, stops), "s sec second")) unit += "/s";
    if (unit.ends_with("BPS")) unit[unit.size() - 3] = 'b';  // a header may be all capitals
    if (const std::uint64_t speed = rate_unit(unit); speed != 0) {
      found.holds = heading::rate;
      found.unit = speed;
      found.unclear_unit = unit.ends_with("B/S");
      return;
    }
  }
}

[[gnu::cold]] inline heading heading_of(std::string_view name) {
  heading found;
  if (name.size() > 255 ||
      mentions(name,
               "loss error jitter mdev stdev stddev std dev variance units unit cpu "
               "runtime duration interval timestamp date")) {
    return found;
  }
  found.round_trip = mentions(name, round_trip_words);
  if (found.round_trip || mentions(name, time_words)) {
    found.holds = heading::time;
  } else if (mentions(name, rate_words)) {
    found.holds = heading::rate;
  }
  if (found.holds != heading::other) found.merit = 4;
  find_unit(name, found);
  if (found.holds == heading::other) {
    const bool from = mentions(name, sender_words);
    const bool to = mentions(name, receiver_words);
    if (from != to) found.holds = from ? heading::from : heading::to;
    if (mentions(name, "site region name location city cluster")) found.merit = 1;
    if (mentions(name, "ip address provider")) found.merit = -1;
    if (mentions(name, "tier class type port")) found.holds = heading::other;
    return found;
  }
  if (mentions(name, "raw linkspeedraw") && found.unit == 0 && found.holds == heading::rate) {
    found.unit = 1;  // the Topology Zoo's LinkSpeedRaw
    found.merit += 2;
  }
  if (mentions(name, "received recieved receiver recv")) found.merit += 2;
  if (mentions(name, "avg average mean median")) found.merit += 1;
  if (mentions(name, "max maximum")) found.merit -= 2;
  if (mentions(name, "min minimum")) found.merit += found.holds == heading::time ? 2 : -2;
  return found;
}

/// Whether a name is about another figure that vendors give for pairs of sites. "Loss rate" is,
/// but "Latency and jitter" and "Long-distance latency" are not.
[[gnu::cold]] inline bool names_another_measure(std::string_view text) {
  const bool is_sure =
      mentions(text, "loss jitter stddev deviation price prices pricing fee fees usd uptime") ||
      has(text, "$") || has(text, "€") || has(text, "(%)");
  if (!mentions(text, time_words) && !mentions(text, round_trip_words) &&
      !mentions(text, rate_words)) {
    return is_sure || mentions(text, "cost costs hops distance distances km");
  }
  return is_sure && !mentions(text, "and") && text.find_first_of(",&") == std::string_view::npos;
}

[[gnu::cold]] inline bool says_one_way(std::string_view text) {
  return mentions(text, "oneway owd") || (mentions(text, "one") && mentions(text, "way"));
}

[[gnu::cold]] inline bool is_missing(std::string_view value) {
  return value.empty() || is_among(value, "- -- – — x na n/a #n/a nan null none ?");
}

/// The number at the start of some text, with its points, commas and gaps between thousands.
struct written_number {
  std::string_view digits{};
  char decimal_mark = 0;   ///< '.' or ',' if the number alone shows which it is.
  char doubtful_mark = 0;  ///< That of "1,234" or "1.234".

  [[gnu::cold]] explicit written_number(std::string_view text) {
    std::size_t end = 0;
    std::size_t marks = 0;
    std::size_t last = 0;
    bool grouped = false;
    for (; end < text.size(); ++end) {
      const char c = text[end];
      if (c == '.' || c == ',') {
        grouped = grouped || (marks > 0 && text[last] != c);
        ++marks;
        last = end;
      } else if ((c == ' ' || c == '\'') && end > 0 && marks == 0 && starts_group(text, end + 1)) {
        grouped = true;
      } else if (!is_digit(c)) {
        break;
      }
    }
    digits = text.substr(0, end);
    if (marks == 0) return;
    const bool has_exponent = end < text.size() && lower_case(text[end]) == 'e';
    if (marks > 1 && !grouped) {
      decimal_mark = text[last] == '.' ? ',' : '.';
    } else if (grouped || has_exponent || last == 0 || last > 3 || text[0] == '0' ||
               !starts_group(text, last + 1)) {
      decimal_mark = text[last];
    } else {
      doubtful_mark = text[last];
    }
  }

  /// Whether exactly three digits start at `at`.
  [[gnu::cold]] static bool starts_group(std::string_view text, std::size_t at) {
    std::size_t end = at;
    while (end < text.size() && is_digit(text[end])) ++end;
    return end == at + 3;
  }

  /// `text` with a decimal point and nothing between thousands, or unchanged if a mark is astray.
  [[gnu::cold]] std::string plain(std::string_view text, char mark) const {
    std::string out;
    for (std::size_t i = 0; i < text.size(); ++i) {
      if (i >= digits.size() || is_digit(text[i])) {
        out.push_back(text[i]);
      } else if (text[i] == mark) {
        out.push_back('.');
      } else if (!starts_group(text, i + 1)) {
        return std::string(text);
      }
    }
    return out;
  }
};

inline bool is_zero(std::string_view number) {
  const std::string_view digits = number.substr(0, number.find_first_not_of("+0123456789., "));
  return has(digits, "0") && digits.find_first_of("123456789") == std::string_view::npos;
}

/// Whether a cell is a number, alone or with the unit of a rate or a time.
[[gnu::cold]] inline bool is_measure(std::string_view cell) {
  skip_any(cell, "+-");
  const std::string_view digits = written_number(cell).digits;
  if (digits.empty()) return is_among(cell, "inf");
  std::string_view rest = cell.substr(digits.size());
  if (skip(rest, 'e') || skip(rest, 'E')) skip_any(rest, "+-0123456789");
  rest = trimmed(rest);
  return rest.empty() || time_unit(rest) != 0 || rate_unit(rest) != 0;
}

/// The rate in free text such as "Lit Fibre (10 Gbps)", "OC-192c" or "STM-16", or 0.
[[gnu::cold]] inline std::uint64_t rate_in_label(std::string_view label) {
  for (std::string_view rest = label.substr(0, 255); !rest.empty();) {
    const std::string_view before = take_until(rest, "0123456789");
    const std::string_view digits = written_number(rest).digits;
    rest.remove_prefix(digits.size());
    std::string_view after = rest;
    skip(after, ' ');
    std::uint64_t unit = rate_unit(take_until(after, " ,;)]"));
    if (mentions(before, "oc")) unit = 51'840'000;
    if (mentions(before, "stm")) unit = 155'520'000;
    if (unit != 0 && !digits.empty() && digits.size() < 7 && unit <= 1'000'000'000'000 &&
        !has(digits, ",")) {
      return quantity(digits, "").scaled(unit, rate{}.bits_per_second);
    }
  }
  return 0;
}

}  // namespace coppice::detail
