// What a gateway or a rank makes of a message, and how a gateway then prints the names in it.
#include <coppice/detail/gateway/logger.hpp>
#include <coppice/detail/gateway/message.hpp>

#include <cstdint>
#include <string>
#include <string_view>

#include "require.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace gateways = coppice::detail::gateways;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  const gateways::message heard =
      gateways::unwrap({.why = coppice::detail::io::purpose::gateway, .body = std::string(bytes)});
  fuzz::require(heard.what == gateways::verb::refusal || heard.wrapped().body == bytes,
                "a message has one encoding");
  fuzz::require(heard.job.size() <= gateways::longest_name, "names are short");
  const std::string text = gateways::json_quoted(bytes);
  for (std::string_view rest = std::string_view(text).substr(1, text.size() - 2); !rest.empty();) {
    const std::size_t length = rest.front() == '\\' ? 2 : gateways::character_length(rest);
    fuzz::require(length > 0 && length <= rest.size(), "a quoted name is UTF-8");
    fuzz::require(rest.front() != '"' && static_cast<unsigned char>(rest.front()) >= ' ',
                  "it ends neither its string nor its line");
    rest.remove_prefix(length);
  }
  return 0;
}
