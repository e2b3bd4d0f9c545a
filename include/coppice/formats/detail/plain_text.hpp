// Text as editors and spreadsheets save it, made into UTF-8 with plain line ends.
#pragma once

#include <coppice/detail/base/quantities.hpp>

#include <cstdint>
#include <string>
#include <string_view>

namespace coppice::detail {

inline constexpr std::size_t longest_name = 255;

/// The bytes in the first character, or 0 if it is not UTF-8.
[[gnu::noinline]] inline std::size_t utf8_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const std::size_t length = 2 + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  std::uint32_t code = lead & (0x7FU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    if (i == text.size() || (text[i] & 0xC0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3FU);
  }
  const bool overlong = length > 2 && code < (length == 3 ? 0x800U : 0x10000U);
  return overlong || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000) ? 0 : length;
}

inline bool is_utf8(std::string_view text) {
  for (std::size_t length = 0; !text.empty(); text.remove_prefix(length)) {
    length = utf8_length(text);
    if (length == 0) return false;
  }
  return true;
}

[[gnu::noinline]] inline void append_utf8(std::string& out, std::uint32_t code) {
  if (code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) code = 0xFFFD;
  int more = (code >= 0x80 ? 1 : 0) + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  out.push_back(static_cast<char>(more == 0 ? code : (0xFF80U >> more) | code >> (6 * more)));
  while (more-- > 0) out.push_back(static_cast<char>(0x80 | (code >> (6 * more) & 0x3F)));
}

/// Removes one character of UTF-16.
inline std::uint32_t take_utf16(std::string_view& bytes, bool big_endian) {
  std::uint32_t code = 0;
  while (bytes.size() >= 2) {
    const std::uint32_t unit = static_cast<unsigned char>(bytes[big_endian ? 0 : 1]) * 256U +
                               static_cast<unsigned char>(bytes[big_endian ? 1 : 0]);
    if (code != 0 && unit >> 10 != 0x37) return code;
    bytes.remove_prefix(2);
    if (code != 0) return 0x10000 + ((code & 0x3FF) << 10 | (unit & 0x3FF));
    if (unit >> 10 != 0x36) return unit;
    code = unit;
  }
  bytes = {};
  return 0xFFFD;
}

/// UTF-8 with "\n" line ends and no byte-order mark, from UTF-8 or UTF-16. A byte that is not
/// UTF-8 is taken for Windows-1252. Lines keep their numbers.
inline std::string plain_text(std::string_view bytes) {
  constexpr std::u16string_view windows_1252 =
      u"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8DŽ\x8F\x90‘’“”•–—˜™š›œ\x9DžŸ";  // from 0x80; the rest is Latin-1
  const bool two = bytes.size() >= 2;
  const bool big_endian = two && (bytes.starts_with("\xFE\xFF") || bytes[0] == 0);
  const bool utf16 = big_endian || (two && (bytes.starts_with("\xFF\xFE") || bytes[1] == 0));
  std::string out;
  out.reserve(bytes.size());
  for (std::uint32_t code = 0, before = 0; !bytes.empty(); before = code) {
    if (utf16) {
      code = take_utf16(bytes, big_endian);
    } else if (const std::size_t length = utf8_length(bytes); length > 1) {
      if (!bytes.starts_with("\xEF\xBB\xBF") || !out.empty()) out += bytes.substr(0, length);
      bytes.remove_prefix(length);
      code = 0;
      continue;
    } else {
      code = static_cast<unsigned char>(bytes.front());
      if (code >= 0x80 && code < 0xA0) code = windows_1252[code - 0x80];
      bytes.remove_prefix(1);
    }
    const bool is_mark = (code == 0xFEFF && out.empty()) || (code == 0x1A && bytes.empty());
    if (!is_mark && (code != '\n' || before != '\r')) append_utf8(out, code == '\r' ? '\n' : code);
  }
  return out;
}

/// Pasted text has no-break spaces and invisible marks.
[[gnu::cold]] inline void tidy_spaces(std::string& text) {
  std::size_t kept = 0;
  for (std::string_view rest = text; !rest.empty();) {
    if ((rest.front() & 0x80) != 0) {
      if (consume(rest, "\xEF\xBB\xBF") || consume(rest, "\xE2\x80\x8B")) continue;
      if (consume(rest, "\xC2\xA0") || consume(rest, "\xE2\x80\xAF")) {
        text[kept++] = ' ';
        continue;
      }
    }
    text[kept++] = rest.front();
    rest.remove_prefix(1);
  }
  text.resize(kept);
}

/// Why `name` cannot name a place or a host, or null if it can.
[[gnu::noinline]] inline const char* fault_of_name(std::string_view name) {
  static_assert(longest_name == 255);
  if (name.empty()) return "is empty";
  if (name.size() > longest_name) return "is over 255 bytes long";
  for (const char c : name) {
    if (is_control(c)) return "has a control character";
  }
  if (name.front() == ' ' || name.back() == ' ') return "starts or ends with a space";
  return is_utf8(name) ? nullptr : "is not UTF-8";
}

}  // namespace coppice::detail
