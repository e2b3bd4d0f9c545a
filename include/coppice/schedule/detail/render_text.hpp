// Names come from users' files, so each format must keep them as mere text.
#pragma once

#include <coppice/error.hpp>
#include <coppice/units.hpp>

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

namespace coppice::detail {

constexpr bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

/// The bytes in the first character, or 0 if it is malformed UTF-8, controls a terminal or the
/// direction of writing, or is not allowed in XML.
constexpr std::size_t printable_prefix(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return lead >= ' ' && lead != 0x7F ? 1 : 0;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const std::size_t length = 2 + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  std::uint32_t code = lead & (0x7FU >> length);
  for (std::size_t at = 1; at < length; ++at) {
    if (at == text.size() || !continues_character(text[at])) return 0;
    code = code << 6U | (text[at] & 0x3FU);
  }
  const auto within = [code](std::uint32_t low, std::uint32_t high) {
    return code >= low && code <= high;
  };
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool controls = code < 0xA0 || within(0x2028, 0x202E) || within(0x2066, 0x2069);
  const bool unassigned = within(0xD800, 0xDFFF) || within(0xFFFE, 0xFFFF) || code > 0x10FFFF;
  return overlong || controls || unassigned ? 0 : length;
}

/// Valid UTF-8 on one line: any other byte is spelt out, as \x1b.
inline std::string printable(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string out;
  while (!text.empty()) {
    const std::size_t length = printable_prefix(text);
    const auto byte = static_cast<unsigned char>(text.front());
    if (length == 0) out += {'\\', 'x', digits[byte / 16], digits[byte % 16]};
    out += text.substr(0, length);
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return out;
}

inline std::size_t count_characters(std::string_view text) {
  std::size_t count = 0;
  for (const char byte : text) count += continues_character(byte) ? 0 : 1;
  return count;
}

/// Printable, and with its middle left out if it has more than `most` characters.
inline std::string shortened(std::string_view name, std::size_t most) {
  std::string text = printable(name);
  const std::size_t count = count_characters(text);
  if (count <= most) return text;
  std::string out;
  std::size_t seen = 0;
  for (const char byte : text) {
    if (!continues_character(byte) && ++seen == most / 2 + 1) out += "\xE2\x80\xA6";
    if (seen <= most / 2 || seen > count - (most - 1) / 2) out += byte;
  }
  return out;
}

/// For an element's content or an attribute's value.
inline std::string xml_escaped(std::string_view text) {
  std::string out;
  for (const char c : printable(text)) {
    const bool special = c == '<' || c == '>' || c == '&' || c == '"';
    out += special ? concat({"&#", int{c}, ";"}) : std::string(1, c);
  }
  return out;
}

/// For the inside of a quoted label, in which Graphviz expands both escapes and entities.
inline std::string dot_escaped(std::string_view text) {
  std::string out;
  for (const char c : printable(text)) {
    if (c == '"' || c == '\\') out += '\\';
    out += c;
    if (c == '&') out += "amp;";
  }
  return out;
}

inline std::string counted(std::uint64_t count, std::string_view noun) {
  return concat({count, " ", noun, count == 1 ? "" : "s"});
}

/// With a point whatever the locale.
inline std::string format_tenths(double value) {
  const auto tenths = std::llround(std::abs(value) * 10);
  const std::string whole = concat({value < 0 && tenths > 0 ? "-" : "", tenths / 10});
  return tenths % 10 == 0 ? whole : concat({whole, ".", tenths % 10});
}

inline std::string format_percent(std::uint64_t part, std::uint64_t whole) {
  return concat({whole == 0 ? 0 : (mul_div(part, 200, whole) + 1) / 2, "%"});
}

}  // namespace coppice::detail
