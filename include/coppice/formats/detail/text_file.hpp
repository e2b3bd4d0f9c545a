// Gets the text of a network's file, within the limit on its size.
#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/model/place_graph.hpp>
#include <coppice/error.hpp>
#include <coppice/formats/detail/plain_text.hpp>
#include <coppice/network/description.hpp>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

namespace coppice::detail {

inline constexpr std::size_t largest_file = std::size_t{32} << 20;

/// The file's bytes. It may be a pipe.
inline std::string read_text_file(const std::string& path) {
  const auto refuse = [&](const std::string& cause) {
    fail(errc::invalid_network, {"cannot read \"", path, "\": ", cause});
  };
  const auto close = [](std::FILE* open) { static_cast<void>(std::fclose(open)); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"), close);
  if (!file) refuse(std::generic_category().message(errno));
  constexpr std::size_t chunk = std::size_t{1} << 16;
  std::string text;
  while (std::feof(file.get()) == 0) {
    const std::size_t had = text.size();
    text.resize(had + chunk);
    text.resize(had + std::fread(text.data() + had, 1, chunk, file.get()));
    if (std::ferror(file.get()) != 0) refuse(std::generic_category().message(errno));
    if (text.size() > largest_file) refuse("it is larger than " + format_size(largest_file));
  }
  return text;
}

/// A file's bytes as plain text, or a refusal in the name of `in`.
inline std::string checked_text(std::string_view bytes, const network_description& in) {
  if (bytes.size() > largest_file) reject(in, 0, {"it is larger than ", format_size(largest_file)});
  std::string text = plain_text(bytes);
  if (text.find('\0') != std::string::npos) {
    reject(in, 0, {"it is not text; unpack it, or save it as CSV or plain UTF-8"});
  }
  return text;
}

}  // namespace coppice::detail
