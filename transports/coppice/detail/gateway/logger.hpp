// A gateway's words for people and for programs. Names come from the network, so none is trusted.
#pragma once

#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/error.hpp>
#include <coppice/log.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

namespace coppice::detail::gateways {

/// Of the character that the text starts with, or 0 if that is not UTF-8.
inline std::size_t character_length(std::string_view text) {
  constexpr std::array<std::uint32_t, 5> least{0, 0, 0x80, 0x800, 0x10000};
  const auto first = static_cast<unsigned char>(text.front());
  if (first < 0x80) return 1;
  std::size_t length = 0;
  while ((first << length & 0x80U) != 0) ++length;
  if (length < 2 || length > 4 || length > text.size()) return 0;
  std::uint32_t code = first & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6U | (next & 0x3fU);
  }
  return code >= least[length] && code <= 0x10ffff && code >> 11U != 0x1b ? length : 0;
}

/// As a JSON string, which is also safe in a line of a log.
inline std::string json_quoted(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string out = "\"";
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    const auto first = static_cast<unsigned char>(text.front());
    if (length == 0) {
      out += "\\ufffd";
    } else if (first < 0x20 || first == 0x7f) {
      out += concat({"\\u00", digits.substr(first / 16, 1), digits.substr(first % 16, 1)});
    } else {
      if (first == '"' || first == '\\') out += '\\';
      out += text.substr(0, length);
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return out + '"';
}

/// Adds an item to a list in JSON.
inline void add_item(std::string& items, std::initializer_list<text_piece> item) {
  items += concat({items.empty() ? "" : ", ", concat(item)});
}

class logger {
 public:
  explicit logger(log_sink sink) : sink_(std::move(sink)) {}

  /// Writes to another, which must outlast it.
  logger(const logger& whole, std::string prefix)
      : sink_([&whole, start = std::move(prefix)](log_level level, std::string_view line) {
          whole.write(level, {start, line});
        }) {}

  void inform(std::initializer_list<text_piece> line) const { write(log_level::info, line); }
  void warn(std::initializer_list<text_piece> line) const { write(log_level::warning, line); }

  /// For what strangers can cause, who must not be able to fill a disk.
  void warn_sparingly(const std::string& line) {
    constexpr std::chrono::seconds each{1};
    const instant now = clock::now();
    if (quiet_until_ > now + 10 * each) {
      ++unsaid_;
      return;
    }
    quiet_until_ = std::max(quiet_until_, now) + each;
    warn({line, unsaid_ > 0 ? concat({" (and ", unsaid_, " more such lines)"}) : ""});
    unsaid_ = 0;
  }

 private:
  void write(log_level level, std::initializer_list<text_piece> pieces) const {
    if (!sink_) return;
    std::string line = concat(pieces);
    for (char& letter : line) {
      if (static_cast<unsigned char>(letter) < 0x20) letter = '?';
    }
    sink_(level, line);
  }

  log_sink sink_;
  instant quiet_until_{};
  std::uint64_t unsaid_ = 0;
};

}  // namespace coppice::detail::gateways
