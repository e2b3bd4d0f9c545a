// What a message says of itself, and what a receive asks for.
#pragma once

#include <coppice/detail/call/backend.hpp>
#include <coppice/error.hpp>

#include <algorithm>
#include <cstdint>
#include <string>

namespace coppice::detail {

/// Unlike a collective's, a message's signature can be read, since its receiver may not know it.
struct envelope {
  std::uint64_t bytes = 0;
  std::uint64_t element_size = 0;  // 0 for a send that could not start

  static constexpr envelope of(std::uint64_t bytes, std::uint64_t element_size) {
    return {bytes, std::min(element_size, largest_element)};
  }

  static constexpr envelope from_seal(std::uint64_t seal) {
    return {(seal & ((std::uint64_t{1} << size_bits) - 1)) / 2, seal >> size_bits};
  }

  constexpr std::uint64_t signature() const { return element_size << size_bits | bytes; }

  /// An empty message travels as one byte, so that it takes credit as any other does.
  constexpr std::uint64_t length() const { return std::max<std::uint64_t>(bytes, 1); }
  constexpr std::uint64_t seal() const { return signature() + length(); }

  std::string describe() const {
    if (element_size == 0) return "a message that it could not start";
    if (element_size == largest_element) return concat({bytes, " bytes"});
    return concat({bytes / element_size, " elements of ", element_size, " bytes"});
  }

  friend bool operator==(const envelope&, const envelope&) = default;

 private:
  static constexpr unsigned size_bits = 48;
  static constexpr std::uint64_t largest_element = 0xffff;
};

/// Of a receive or a probe.
struct wish {
  matching match = matching::fixed;
  int rank = any_rank;  // in the job
  std::uint32_t key = 0;
  std::uint64_t bytes = 0;
  std::uint64_t element_size = 1;

  bool peeks() const { return match == matching::peek; }

  bool accepts(const envelope& sent) const {
    if (!is_open(match)) return sent == envelope::of(bytes, element_size);
    return sent.element_size > 0 && sent.bytes % element_size == 0 &&
           (peeks() || sent.bytes <= bytes);
  }

  /// Says why the rank `receiver` does not accept it.
  std::string objection(const envelope& sent, const std::string& receiver) const {
    if (!is_open(match) || sent.element_size == 0) {
      return concat({"sends ", sent.describe(), " where ", receiver, " expects ",
                     is_open(match) ? "one" : envelope::of(bytes, element_size).describe()});
    }
    return concat({"sends a message of ", sent.bytes, " bytes where ", receiver,
                   sent.bytes % element_size == 0
                       ? concat({" has room for ", bytes})
                       : concat({" expects whole elements of ", element_size, " bytes"})});
  }
};

}  // namespace coppice::detail
