// Text as editors and spreadsheets save it, made into UTF-8 with plain line ends.
#pragma once

#include <coppice/core/quantities.hpp>

#include <cstdint>
#include <string>
#include <string_view>

namespace coppice::detail {

inline constexpr std::size_t longest_name = 255;

[[gnu::noinline]] inline bool is_utf8(std::string_view text) {
  for (std::size_t i = 0; i < text.size();) {
    const auto lead = static_cast<unsigned char>(text[i++]);
    if (lead < 0x80) continue;
    if (lead < 0xC2 || lead > 0xF4) return false;
    const int more = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
    std::uint32_t code = lead & (0x3FU >> more);
    for (int k = 0; k < more; ++k, ++i) {
      if (i == text.size() || (text[i] & 0xC0) != 0x80) return false;
      code = code << 6 | (text[i] & 0x3FU);
    }
    const bool overlong = more > 1 && code < (more == 2 ? 0x800U : 0x10000U);
    if (overlong || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) return false;
  }
  return true;
}

/// Why `name` cannot name a place or a host, or null if it can.
[[gnu::noinline]] inline const char* fault_of_name(std::string_view name) {
  static_assert(longest_name == 255);
  if (name.empty()) return "is empty";
  if (name.size() > longest_name) return "is over 255 bytes long";
  for (const char c : name) {
    if (static_cast<unsigned char>(c) < ' ' || c == 0x7F) return "has a control character";
  }
  if (name.front() == ' ' || name.back() == ' ') return "starts or ends with a space";
  return is_utf8(name) ? nullptr : "is not UTF-8";
}

}  // namespace coppice::detail
