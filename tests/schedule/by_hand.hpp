// Shorthand for writing schedules by hand.
#pragma once

#include <coppice/schedule/schedule.hpp>

#include <cstdint>
#include <initializer_list>
#include <vector>

namespace by_hand {

using coppice::action;
using coppice::byte_range;
using coppice::step;

inline byte_range input(std::uint64_t size, std::uint64_t offset = 0) {
  return {byte_range::input, offset, size};
}

inline byte_range output(std::uint64_t size, std::uint64_t offset = 0) {
  return {byte_range::output, offset, size};
}

inline step send(int peer, byte_range from, std::uint64_t segment = 0) {
  return {action::send, peer, {from}, {}, segment > 0 ? segment : from.size};
}

inline step receive(int peer, byte_range to, std::uint64_t segment = 0) {
  return {action::receive, peer, {}, {to}, segment > 0 ? segment : to.size};
}

inline step reduce_from(int peer, byte_range with, byte_range to, bool peer_first = false) {
  return {action::reduce, peer, {with}, {to}, to.size, -1, peer_first};
}

inline step after(int earlier, step later) {
  later.after = earlier;
  return later;
}

inline coppice::schedule schedule_of(const coppice::call& what,
                                     std::initializer_list<std::vector<step>> ranks) {
  coppice::schedule plan{what};
  for (const std::vector<step>& steps : ranks) plan.ranks.push_back({steps});
  return plan;
}

}  // namespace by_hand
