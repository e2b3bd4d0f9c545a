// What receivers tell and ask the chair of an edition: its source, or else the job's leader.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "digest.hpp"
#include "footprint.hpp"
#include "meter.hpp"

namespace cp {

enum class stage : std::uint8_t { working, written, done };

/// Every rank sends it several times a second, so that silence shows.
struct status {
  meter::reading progress{};
  std::uint64_t front = 0;    // see intake::front
  std::uint64_t process = 0;  // a token
  footprint place{};
  std::int32_t number = 0;  // by which the summary names it, which stays if it has to join again
  stage reached = stage::working;
  std::uint8_t result = 0;  // an outcome, once it is written
  bool writes = false;
  digest terms{};               // of deleting
  std::array<char, 73> host{};  // which leaves no padding
};

/// How many times more seldom the ranks of a job send that, since the chair hears from all.
constexpr int slowness_among(std::size_t ranks) { return ranks > 64 ? 3 : 1; }

/// The first five are gates. Each opens once all ranks that keep up are there, in this order. One
/// that comes later is told so, and takes the step again alone, by the next two.
enum class query : std::uint8_t {
  inspected,  // with whether it has put claims in directories that may be the source's
  judged,
  tidied,
  claimed,  // its destination
  ballot,   // with the writer that it found
  search,   // the source for its claims, with their token
  seat,     // whether a writer sees its claim, with the names of that and its surroundings
  writer,   // waits for the copy of that one
};

struct question {
  query what = query::inspected;
  std::uint64_t number = 0;
  std::string text{};
};

enum class ruling : std::uint8_t {
  go_on,
  late,        // or, of a writer, that it is gone
  sighted,     // the text has what the source saw
  follow,      // the number is the writer
  disagreed,   // on what to delete
  encloses,    // another rank writes in its destination
  enclosed,    // its destination lies where a rank that was given up may yet delete
  written,     // the number is the outcome
  unanswered,  // there is no chair, or no source to search
};

struct answer {
  ruling what = ruling::go_on;
  std::uint64_t number = 0;
  std::string text{};
};

class seat;

/// A receiver's way to its chair.
struct chair_line {
  std::function<answer(const question&)> ask;  // and wait
  std::function<void(const std::vector<std::uint32_t>& pages)> demand;
  std::function<void(std::shared_ptr<const seat>, const digest& terms)> stand;  // as the writer
  std::function<void()> write;
  int ranks = 0;
  bool can_search = true;  // the source is there
  bool is_late = false;    // so it takes each step alone

  /// Waits for the ranks that keep up, unless this one does not.
  answer pass(query gate, std::uint64_t number = 0) {
    answer given = is_late ? answer{ruling::late} : ask({gate, number});
    is_late = given.what == ruling::late || given.what == ruling::unanswered;
    return given;
  }
};

}  // namespace cp
