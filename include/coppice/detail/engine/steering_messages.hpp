// What the leaders of a steered call's sites say to each other, in frames of the kind `steered`.
// docs/internals/protocol.md describes it.
#pragma once

#include <coppice/detail/engine/frame.hpp>
#include <coppice/steering/detail/link_meter.hpp>
#include <coppice/tree.hpp>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace coppice::detail {

/// It shares a frame's `stream` with the sender's timestamp, as the lowest three bits.
enum class steering_verb : std::uint8_t { greeting, status, orders, report, chunk, done };

inline frame_header steering_frame(steering_verb verb, operation_id id, std::uint64_t signature,
                                   timestamp ready, std::size_t length) {
  const auto stream = static_cast<int>((ready & ~7U) | static_cast<std::uint8_t>(verb));
  return frame_header::of(frame_kind::steered, id, signature, stream, length);
}

inline steering_verb verb_of(const frame_header& header) {
  return static_cast<steering_verb>(header.stream & 7U);
}

inline bool may_overtake(steering_verb verb) {
  return verb == steering_verb::orders || verb == steering_verb::report ||
         verb == steering_verb::chunk;
}

/// From the dealer.
struct steering_status {
  static constexpr std::uint64_t still_dealing = ~std::uint64_t{0};

  duration horizon = std::chrono::milliseconds(20);
  std::uint64_t arrivals = still_dealing;  // how many chunks the receiver gets in all
};

/// The tree in and the tree out follow it.
struct order_label {
  std::uint64_t offset = 0;
  std::uint32_t bytes = 0;
  std::uint32_t flow = 0;
};

/// A sample for each other site follows it.
struct report_label {
  std::uint32_t number = 0;
  std::uint32_t held_kib = 0;
  std::uint32_t absence_us = 0;
};

/// A chunk's bytes come first, so that they are aligned, then its tree, and then this.
struct chunk_label {
  static constexpr std::uint8_t whole = 0xff;

  std::uint64_t offset : 46;
  std::uint64_t flow : 10;
  std::uint64_t part : 8;  // the site whose part of a sum it is
};

/// A tree travels as each site's parent.
inline constexpr char no_parent = -1;

inline void append_tree(std::string& text, const tree& shape) {
  for (int site = 0; site < shape.size(); ++site) text += static_cast<char>(shape.parent(site));
}

template <class Plain>
void append_plain(std::string& text, const Plain& value) {
  text.append(reinterpret_cast<const char*>(&value), sizeof value);
}

/// The text must be long enough.
template <class Plain>
Plain take_plain(std::string_view& text) {
  Plain value;
  text.copy(reinterpret_cast<char*>(&value), sizeof value);
  text.remove_prefix(sizeof value);
  return value;
}

}  // namespace coppice::detail
