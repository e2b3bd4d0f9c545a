// Why the other end of a connection cannot be trusted, as an error code.
#pragma once

#include <boost/system/error_code.hpp>

#include <cstdint>
#include <string>
#include <type_traits>

namespace coppice::detail::io {

enum class refusal : std::uint8_t { wrong_key = 1, no_key, needs_key, garbled };

/// The messages continue a sentence about the other end.
class refusal_category final : public boost::system::error_category {
 public:
  // The number makes copies in different shared libraries equal.
  constexpr refusal_category() noexcept : boost::system::error_category(0x636f70706963650aU) {}

  const char* name() const noexcept override { return "coppice.refusal"; }

  using boost::system::error_category::message;
  std::string message(int value) const override {
    switch (static_cast<refusal>(value)) {
      case refusal::wrong_key:
        return "has another key (COPPICE_KEY)";
      case refusal::no_key:
        return "has no key, and this side has one (COPPICE_KEY)";
      case refusal::needs_key:
        return "needs a key, and this side has none (COPPICE_KEY)";
      case refusal::garbled:
        break;
    }
    return "sent bytes that are not authentic";
  }
};

inline boost::system::error_code make_error_code(refusal why) {
  static const refusal_category category;
  return {static_cast<int>(why), category};
}

/// Whether the two ends disagree about the key, so that trying again is of no use.
inline bool is_refusal(const boost::system::error_code& why) {
  return why == make_error_code(refusal::wrong_key) || why == make_error_code(refusal::no_key) ||
         why == make_error_code(refusal::needs_key);
}

}  // namespace coppice::detail::io

template <>
struct boost::system::is_error_code_enum<coppice::detail::io::refusal> : std::true_type {};
