// Where a rank writes, as far as identities tell. Claims tell it for sure, but a rank that is
// frozen looks for none. With this, a late rank waits for such a one only if it may be in its way.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "identity.hpp"

namespace cp {

/// Of a late rank's destination, from a writer's.
enum class sighting : std::uint8_t {
  nowhere,
  above,
  here,
  beneath,  // where the writer would take it away, so the late rank has to wait for that one too
};

struct footprint {
  identity top{};            // unless that is yet to be made
  identity parent{};         // which outlasts a switch
  std::uint64_t name = 0;    // a hash of the top's
  std::uint64_t clears = 0;  // whether it deletes or switches
};

/// What a late rank adds to its footprint.
struct surroundings {
  std::vector<identity> above{};    // from the directory that holds its top, up
  std::vector<identity> cleared{};  // the directories in which it may take something away

  sighting seen_from(const footprint& writer, const footprint& own) const {
    const auto has = [](const std::vector<identity>& all, const identity& one) {
      return std::ranges::any_of(all, [&](const identity& each) { return each.may_still_be(one); });
    };
    if (own.top.may_still_be(writer.top) ||
        (own.name == writer.name && own.parent.may_still_be(writer.parent))) {
      return sighting::here;
    }
    if (writer.clears != 0 && has(above, writer.top)) return sighting::beneath;
    const bool is_above = has(cleared, writer.top) || has(cleared, writer.parent);
    return is_above ? sighting::above : sighting::nowhere;
  }
};

}  // namespace cp
