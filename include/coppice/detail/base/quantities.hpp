// Times, rates and sizes as people write them. No floating point and no locale, so that the same
// text gives the same integer everywhere.
#pragma once

#include <coppice/error.hpp>
#include <coppice/units.hpp>

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <string>
#include <string_view>

namespace coppice::detail {

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
constexpr bool is_control(char c) { return static_cast<unsigned char>(c) < ' ' || c == 0x7F; }

[[gnu::noinline]] constexpr std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

constexpr char lower_case(char c) {
  return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
}

[[gnu::noinline]] inline std::string lower_case(std::string_view text) {
  std::string out(text);
  for (char& c : out) c = lower_case(c);
  return out;
}

/// Removes `prefix` from `text`, if it is there.
[[gnu::noinline]] constexpr bool consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

constexpr bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  bool found = false;
  for (const std::string_view candidate : words) found = found || word == candidate;
  return found;
}

/// A user's text for a message: in quotes, on one line, and cut short if it is long.
inline std::string in_quotes(std::string_view text) {
  std::size_t shown = text.size() > 64 ? 60 : text.size();
  while (shown > 0 && shown < text.size() && (text[shown] & 0xC0) == 0x80) --shown;  // UTF-8
  std::string out = "\"";
  for (const char c : text.substr(0, shown)) out += is_control(c) ? ' ' : c;
  return out + (shown < text.size() ? "...\"" : "\"");
}

/// A decimal number and the unit after it.
class quantity {
 public:
  /// `example` shows the expected form in messages.
  quantity(std::string_view text, const char* example) : text_(text), example_(example) {
    std::string_view rest = trimmed(text);
    if (rest.starts_with('-') || rest.starts_with("\xE2\x88\x92")) refuse("is negative");
    consume(rest, "+");
    bool has_digits = read_digits(rest, false);
    if (consume(rest, ".")) has_digits = read_digits(rest, true) || has_digits;
    if (!has_digits) refuse_form("does not start with a number");
    if (rest.starts_with(',')) {
      refuse("has a comma; write decimals with a point, and thousands with no separator");
    }
    read_exponent(rest);
    while (!rest.empty()) {
      // Text pasted from a document has no-break and thin spaces.
      if (consume(rest, "\xC2\xA0") || consume(rest, "\xE2\x80\xAF") ||
          consume(rest, "\xE2\x80\x89")) {
        continue;
      }
      if (!is_space(rest.front())) unit_ += rest.front();
      rest.remove_prefix(1);
    }
  }

  const std::string& unit() const { return unit_; }

  /// The number times `factor`, to the nearest integer.
  std::uint64_t scaled(std::uint64_t factor, std::uint64_t most) const {
    wide value = wide{digits_} * factor;
    for (std::int64_t e = exponent_; e > 0 && value != 0 && value <= most; --e) value *= 10;
    for (std::int64_t e = exponent_; e < 0 && value != 0; ++e) {
      value = (value + (e == -1 ? 5 : 0)) / 10;
    }
    if (value > most) refuse("is too large");
    return static_cast<std::uint64_t>(value);
  }

  bool is_zero() const { return digits_ == 0; }

  bool is_whole(std::uint64_t factor) const {
    wide value = wide{digits_} * factor;
    for (std::int64_t e = exponent_; e < 0 && value != 0; ++e, value /= 10) {
      if (value % 10 != 0) return false;
    }
    return true;
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    fail(errc::invalid_argument, {in_quotes(text_), " ", cause});
  }

  [[noreturn]] void refuse_unit() const {
    refuse_form(unit_.empty() ? "has no unit" : "has the unknown unit " + in_quotes(unit_));
  }

 private:
  [[noreturn]] void refuse_form(std::string_view cause) const {
    refuse(concat({cause, "; write it like ", example_}));
  }

  bool read_digits(std::string_view& rest, bool fraction) {
    constexpr std::uint64_t room = (std::numeric_limits<std::uint64_t>::max() - 9) / 10;
    const std::size_t before = rest.size();
    for (; !rest.empty() && is_digit(rest.front()); rest.remove_prefix(1)) {
      if (digits_ <= room) {
        digits_ = digits_ * 10 + static_cast<unsigned>(rest.front() - '0');
      } else {
        ++exponent_;
      }
      if (fraction) --exponent_;
    }
    return rest.size() < before;
  }

  void read_exponent(std::string_view& rest) {
    std::string_view after = rest;
    if (!consume(after, "e") && !consume(after, "E")) return;
    const bool negative = !consume(after, "+") && consume(after, "-");
    if (after.empty() || !is_digit(after.front())) return;
    std::int64_t power = 0;
    for (; !after.empty() && is_digit(after.front()); after.remove_prefix(1)) {
      if (power < 1'000'000'000) power = power * 10 + (after.front() - '0');
    }
    exponent_ += negative ? -power : power;
    rest = after;
  }

  std::string_view text_;
  const char* example_;
  std::uint64_t digits_ = 0;
  std::int64_t exponent_ = 0;
  std::string unit_;
};

/// Removes k, m, g, t or p from a lower-case unit, with the i of a binary prefix, and gives its
/// factor. `base` is what the prefix counts in if it has no i.
constexpr std::uint64_t consume_multiple(std::string_view& unit, std::uint64_t base) {
  const std::size_t index = std::string_view("kmgtp").find(unit.empty() ? ' ' : unit.front());
  if (index == std::string_view::npos) return 1;
  unit.remove_prefix(1);
  if (consume(unit, "i")) base = 1024;
  std::uint64_t factor = base;
  for (std::size_t i = 0; i < index; ++i) factor *= base;
  return factor;
}

/// The nanoseconds in a unit of time, or 0 if it is none.
[[gnu::noinline]] inline std::uint64_t time_unit(std::string_view written) {
  const std::string lowered = lower_case(written);
  std::string_view unit = lowered;
  std::uint64_t factor = 1'000'000'000;
  if (is_one_of(unit, {"min", "mins", "minute", "minutes"})) return factor * 60;
  if (is_one_of(unit, {"h", "hour", "hours"})) return factor * 3600;
  if (consume(unit, "nano") || consume(unit, "n")) {
    factor = 1;
  } else if (consume(unit, "micro") || consume(unit, "u") || consume(unit, "\xC2\xB5") ||
             consume(unit, "\xCE\xBC") ||
             consume(unit, "\xCE\x9C")) {  // the micro sign, and Greek mu in both cases
    factor = 1'000;
  } else if (consume(unit, "milli") || consume(unit, "m")) {
    factor = 1'000'000;
  }
  return is_one_of(unit, {"s", "sec", "secs", "second", "seconds"}) ? factor : 0;
}

/// "3.5 ms", "50us", "30 s". Rounds to the nearest nanosecond.
inline duration parse_duration(std::string_view text) {
  const quantity given(text, R"("50 us", "3.5 ms" or "30 s")");
  const std::uint64_t factor = time_unit(given.unit());
  if (factor == 0) given.refuse_unit();
  return duration{static_cast<std::int64_t>(given.scaled(factor, forever.count() - 1))};
}

/// The bits per second in a unit of rate, or 0 if it is none. Only b against B heeds case.
[[gnu::noinline]] inline std::uint64_t rate_unit(std::string_view written) {
  const std::string lowered = lower_case(written);
  std::string_view unit = lowered;
  std::uint64_t factor = consume_multiple(unit, 1000);
  written.remove_prefix(lowered.size() - unit.size());
  if (consume(unit, "bits") || consume(unit, "bit")) {
    if (unit.empty()) return factor;  // "100mbit", as tc has it
  } else {
    const bool spelt_out = consume(unit, "bytes") || consume(unit, "byte");
    if (!spelt_out && !consume(unit, "b")) return 0;
    if (spelt_out || written.front() == 'B') factor *= 8;
  }
  return is_one_of(unit, {"/s", "ps", "/sec", "/second"}) ? factor : 0;
}

/// "200 Mbit/s", "10Gbps", "1 GB/s", "12 MiB/s" or "unlimited".
inline rate parse_rate(std::string_view text) {
  if (lower_case(trimmed(text)) == "unlimited") return {};
  const quantity given(text, R"("200 Mbit/s", "10 Gbps" or "1.5 GB/s")");
  const std::string& unit = given.unit();
  const std::uint64_t factor = rate_unit(unit);
  if (factor == 0) given.refuse_unit();
  if (unit.ends_with("BPS") || unit.ends_with("B/S") || unit.ends_with("B/SEC")) {
    given.refuse("could be bits or bytes; write bit/s or B/s");
  }
  const rate result{given.scaled(factor, rate{}.bits_per_second - 1)};
  if (result == rate{0} && !given.is_zero()) given.refuse("is less than 1 bit/s");
  return result;
}

/// Bytes: "8", "64K", "1M" and "1MiB" count in 1024s, and "1MB" in 1000s.
inline std::uint64_t parse_size(std::string_view text) {
  const quantity given(text, R"("8", "64K" or "1GiB")");
  const std::string lowered = lower_case(given.unit());
  std::string_view unit = lowered;
  const std::uint64_t factor = consume_multiple(unit, unit.size() == 1 ? 1024 : 1000);
  if (!is_one_of(unit, {"", "b", "byte", "bytes"})) given.refuse_unit();
  if (!given.is_whole(factor)) given.refuse("is not a whole number of bytes");
  return given.scaled(factor, std::numeric_limits<std::int64_t>::max());
}

/// `value` to four significant digits, in the largest of `units` that it fills.
inline std::string format_scaled(std::uint64_t value, std::uint64_t step,
                                 std::initializer_list<const char*> units) {
  const char* const* unit = units.begin();
  std::uint64_t divisor = 1;
  for (; unit + 1 != units.end() && value / divisor >= step; ++unit) divisor *= step;
  std::uint64_t precision = 1000;
  for (std::uint64_t whole = value / divisor; whole >= 10 && precision > 1; whole /= 10) {
    precision /= 10;
  }
  const auto rounded =
      static_cast<std::uint64_t>((wide{value} * precision + divisor / 2) / divisor);
  std::string decimals = std::to_string(precision + rounded % precision);  // 1, then the digits
  decimals.front() = '.';
  decimals.erase(decimals.find_last_not_of(".0") + 1);
  return concat({rounded / precision, decimals, " ", *unit});
}

inline std::string format_duration(duration time) {
  if (time >= forever) return "forever";
  const auto count = static_cast<std::uint64_t>(time.count());
  const bool negative = time < duration{0};
  return concat({negative ? "-" : "",
                 format_scaled(negative ? 0 - count : count, 1000, {"ns", "us", "ms", "s"})});
}

inline std::string format_rate(rate speed) {
  if (!speed.limited()) return "unlimited";
  return format_scaled(speed.bits_per_second, 1000,
                       {"bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"});
}

inline std::string format_size(std::uint64_t bytes) {
  return format_scaled(bytes, 1024, {"B", "KiB", "MiB", "GiB", "TiB", "PiB"});
}

}  // namespace coppice::detail
