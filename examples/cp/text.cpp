#include "text.hpp"

#include <array>
#include <clocale>
#include <cstdio>
#include <cwchar>
#include <cwctype>

namespace cp {
namespace {

/// The length of the character that `text` begins with, or 0 if it is not fit to print.
std::size_t printable_length(std::string_view text) {
  // Names are taken for UTF-8 whatever the user's locale, since JSON is.
  static auto* const utf8 = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", locale_t{});
  auto* const before = ::uselocale(utf8);
  std::mbstate_t state{};
  wchar_t letter = 0;
  const std::size_t length = std::mbrtowc(&letter, text.data(), text.size(), &state);
  const bool turns_text_round =
      (letter >= 0x202a && letter <= 0x202e) || (letter >= 0x2066 && letter <= 0x2069);
  const bool fit = length <= text.size() && std::iswprint(letter) != 0 && !turns_text_round;
  ::uselocale(before);
  return fit ? length : 0;
}

}  // namespace

std::string printable(std::string_view name) {
  std::string out;
  while (!name.empty()) {
    std::size_t length = printable_length(name);
    if (length == 0) {
      std::array<char, 5> code{};
      std::snprintf(code.data(), code.size(), "\\x%02x", static_cast<unsigned char>(name.front()));
      out += code.data();
      length = 1;
    } else {
      out += name.front() == '\\' ? "\\\\" : name.substr(0, length);
    }
    name.remove_prefix(length);
  }
  return out;
}

std::string size_text(std::uint64_t bytes) {
  if (bytes < 1024) return std::to_string(bytes) + " B";
  double scaled = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; bytes >> 20U > 0; bytes >>= 10U) {
    scaled /= 1024;
    ++prefix;
  }
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%.1f %ciB", scaled, *prefix);
  return text.data();
}

std::string count_text(std::uint64_t count, std::string_view noun) {
  return std::to_string(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

void say(const std::string& line) { std::fprintf(stderr, "coppice-cp: %s\n", line.c_str()); }

}  // namespace cp
