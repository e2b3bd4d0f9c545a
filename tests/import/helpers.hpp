// What the tests of the readers share.
#pragma once

#include <coppice/formats/any_network.hpp>
#include <coppice/network/network.hpp>

#include <doctest/doctest.h>

#include <string>
#include <string_view>

#include "../network/refusal.hpp"

namespace format_tests {

using namespace coppice;
using namespace std::chrono_literals;
using doctest::Contains;

inline constexpr std::uint64_t mega = 1'000'000;

inline std::string sample(const std::string& name) {
  return detail::read_text_file(COPPICE_SOURCE_DIR "/tests/import/files/" + name);
}

/// The network that the other ranks of a job get, from the text that rank 0 hands out.
inline network network_in(const std::string& text, const char* name = "f") {
  return network(parse_network(parse_any_network(text, name).text, name));
}

inline std::string written(const std::string& text) {
  return write_network(parse_any_network(text, "f").description);
}

inline doctest::String assumed(const std::string& text) {
  std::string all;
  for (const std::string& made : parse_any_network(text, "f").assumptions) all += made + "\n";
  return all.c_str();
}

inline doctest::String mistake_in(const std::string& text) {
  return refusal(errc::invalid_network, [&] { parse_any_network(text, "f"); }).c_str();
}

inline std::string replaced(std::string text, std::string_view old, std::string_view by) {
  for (std::size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += by.size()) {
    text.replace(at, old.size(), by);
  }
  return text;
}

inline std::string repeated(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += replaced(std::string(text), "@", std::to_string(i));
  return all;
}

}  // namespace format_tests
