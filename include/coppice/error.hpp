#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>

namespace coppice {

/// Why something failed. The values are stable, and travel between ranks.
enum class errc {
  invalid_argument = 1,     ///< A call's own arguments are wrong. Nothing was sent.
  invalid_environment = 2,  ///< A variable is malformed, or contradicts another rank's.
  invalid_network = 3,      ///< A network is malformed, or lacks a route that is needed.
  invalid_schedule = 4,     ///< A schedule is not the collective that it claims to be.
  unsupported = 5,          ///< An algorithm or transport cannot serve this case.
  system = 6,               ///< The operating system refused something, such as a port.
  peer_failed = 7,          ///< A rank died, gave up, or left while it was needed.
  timed_out = 8,            ///< A rank stayed silent, or a deadline passed.
  mismatch = 9,             ///< Ranks made calls that do not match.
  protocol = 10,            ///< A peer speaks another version of the protocol, or breaks it.
  closed = 11,              ///< The communicator was closed.
  cancelled = 12,           ///< A rank cancelled a call, or revoked the communicator.
};

inline const std::error_category& error_category() noexcept {
  struct category final : std::error_category {
    const char* name() const noexcept override { return "coppice"; }
    std::string message(int value) const override {
      switch (static_cast<errc>(value)) {
        case errc::invalid_argument:
          return "invalid argument";
        case errc::invalid_environment:
          return "invalid environment";
        case errc::invalid_network:
          return "invalid network";
        case errc::invalid_schedule:
          return "invalid schedule";
        case errc::unsupported:
          return "unsupported";
        case errc::system:
          return "system error";
        case errc::peer_failed:
          return "a rank failed";
        case errc::timed_out:
          return "timed out";
        case errc::mismatch:
          return "calls do not match";
        case errc::protocol:
          return "protocol error";
        case errc::closed:
          return "communicator closed";
        case errc::cancelled:
          return "cancelled";
      }
      return "unknown error";
    }
  };
  static const category instance;
  return instance;
}

inline std::error_code make_error_code(errc code) noexcept {
  return {static_cast<int>(code), error_category()};
}

/// What every failure throws.
class error : public std::system_error {
 public:
  error(errc code, const std::string& message, int rank = -1)
      : std::system_error(make_error_code(code)), message_(message), rank_(rank) {}

  const char* what() const noexcept override { return message_.what(); }

  /// The rank at fault, or -1 if there is none.
  int rank() const noexcept { return rank_; }

 private:
  std::runtime_error message_;  // a string that copies without throwing
  int rank_;
};

namespace detail {

/// A word or a whole number in a message. Erasing its type keeps each call site small.
class text_piece {
 public:
  text_piece(const char* text) : text_(text) {}
  text_piece(std::string_view text) : text_(text) {}
  text_piece(const std::string& text) : text_(text) {}
  template <class T>
    requires(std::is_integral_v<T> && !std::is_same_v<T, char>)
  text_piece(T number) : magnitude_(static_cast<std::uint64_t>(number)), is_number_(true) {
    if constexpr (std::is_signed_v<T>) {
      if (number < 0) {
        text_ = "-";
        magnitude_ = 0 - magnitude_;
      }
    }
  }

  void append_to(std::string& out) const {
    out += text_;
    if (is_number_) out += std::to_string(magnitude_);
  }

 private:
  std::string_view text_;
  std::uint64_t magnitude_ = 0;
  bool is_number_ = false;
};

[[gnu::noinline]] inline std::string concat(std::initializer_list<text_piece> pieces) {
  std::string out;
  for (const text_piece& piece : pieces) piece.append_to(out);
  return out;
}

[[noreturn, gnu::cold, gnu::noinline]] inline void fail(errc code,
                                                        std::initializer_list<text_piece> pieces) {
  throw error(code, concat(pieces));
}

}  // namespace detail
}  // namespace coppice

template <>
struct std::is_error_code_enum<coppice::errc> : std::true_type {};
