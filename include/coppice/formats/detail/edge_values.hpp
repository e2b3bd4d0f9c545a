// The rate and latency of each edge of a graph or a table: as given, estimated or assumed.
#pragma once

#include <coppice/formats/detail/import_draft.hpp>
#include <coppice/formats/detail/measures.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

struct graph_site {
  field name{};
  std::array<double, 2> position{};  ///< Latitude and longitude, in radians.
  int coordinates = 0;               ///< A bit for each that is known.
  bool has_host = true;
};

struct reading {
  field given{};
  heading column{};
};

struct graph_edge {
  int from = 0;
  int to = 0;
  int line = 0;
  bool directed = true;
  std::array<reading, 2> readings{};  ///< By `heading::rate` and `heading::time`.
  std::string_view label{};
  std::uint64_t unit = 0;  ///< Of a rate whose key has none.
};

struct edge_values {
  static constexpr std::int64_t unknown = -1;

  std::array<std::int64_t, 2> of{unknown, unknown};  // in bit/s and ns
  bool assumed = false;
  bool bare = false;  // the rate has no unit
};

class edge_valuer {
 public:
  edge_valuer(const import_draft& draft, const std::vector<graph_site>& sites,
              const std::vector<graph_edge>& edges, bool comma_is_free,
              std::vector<edge_values>& values)
      : draft_(draft),
        sites_(sites),
        edges_(edges),
        comma_is_free_(comma_is_free),
        values_(values) {}

  /// Edges that are `measured` are trials, so those between the same sites speak for each other.
  [[gnu::cold]] void fill(bool measured) {
    values_.resize(edges_.size());
    read_values(heading::rate);
    read_values(heading::time);
    fill_gaps(heading::rate, measured);
    fill_gaps(heading::time, measured);
  }

 private:
  static constexpr std::int64_t unknown = edge_values::unknown;
  static constexpr std::int64_t million = 1'000'000;

  /// The mark that the file's numbers show to be the decimal one, or 0.
  [[gnu::cold]] char decimal_mark() const {
    char mark = 0;
    for (const graph_edge& e : edges_) {
      for (const reading& one : e.readings) {
        const char shown = written_number(one.given.value).decimal_mark;
        if (shown != 0 && mark != 0 && shown != mark) return 0;
        if (shown != 0) mark = shown;
      }
    }
    return mark;
  }

  /// A rate with no unit counts in Mbit/s, until all have been seen.
  [[gnu::cold]] std::int64_t value_of(const reading& one, char usual_mark,
                                      edge_values& into) const {
    const bool is_rate = one.column.holds == heading::rate;
    const written_number number(one.given.value);
    char mark = number.decimal_mark != 0 ? number.decimal_mark : usual_mark;
    if (mark == 0 && number.doubtful_mark != 0) {
      mark = number.doubtful_mark;
      if (comma_is_free_) {
        draft_.assume_of("the mark in a number such as {} is a decimal one", one.given.value);
      } else if (mark == ',') {
        draft_.refuse(one.given, "could have decimals or thousands; write it without a comma");
      }
    }
    if (one.column.unclear_unit) draft_.refuse(one.given, "could be bits or bytes");
    const std::string text = number.plain(one.given.value, mark);
    try {
      const quantity given(text, is_rate ? R"("940" or "940 Mbit/s")" : R"("3.5" or "3.5 ms")");
      std::uint64_t unit = one.column.unit;
      if (!given.unit().empty()) {
        if (!is_rate) return parse_duration(text).count();
        return static_cast<std::int64_t>(
            std::min<std::uint64_t>(parse_rate(text).bits_per_second, forever.count()));
      }
      if (unit == 0) {
        unit = million;
        into.bare = into.bare || is_rate;
        if (!is_rate) draft_.assume_of("times with no unit, as in {}, are in ms", one.given.key);
      }
      const std::uint64_t most = is_rate ? std::uint64_t{1} << 62 : forever.count() - 1;
      return static_cast<std::int64_t>(given.scaled(unit, most));
    } catch (const error& complaint) {
      draft_.refuse(one.given, text, complaint);
    }
  }

  [[gnu::cold]] void read_values(heading::kind kind) {
    const char mark = decimal_mark();
    bool in_bits = false;
    for (std::size_t i = 0; i < edges_.size(); ++i) {
      reading one = edges_[i].readings[kind];
      if (one.given.value.empty()) continue;
      if (kind == heading::rate && one.column.unit == 0) one.column.unit = edges_[i].unit;
      std::int64_t& value = values_[i].of[kind];
      value = value_of(one, mark, values_[i]);
      in_bits = in_bits || (values_[i].bare && value > million * million);
      if (kind == heading::rate) continue;
      if (one.column.round_trip) value /= 2;
      draft_.assume_of(one.column.round_trip ? "latencies are half of the round trips in {}"
                                             : "the times in {} are one way",
                       one.given.key);
    }
    for (std::size_t i = 0; i < edges_.size() && kind == heading::rate; ++i) {
      if (!values_[i].bare) continue;
      values_[i].assumed = true;
      if (in_bits) values_[i].of[kind] = (values_[i].of[kind] + million / 2) / million;
      draft_.assume_of(in_bits ? "rates with no unit, as in {}, are in bit/s, going by their size"
                               : "rates with no unit, as in {}, are in Mbit/s, going by their size",
                       edges_[i].readings[kind].given.key);
    }
  }

  /// What else the file says of an edge that lacks this value.
  [[gnu::cold]] std::int64_t estimate(const graph_edge& e, heading::kind kind) const {
    if (kind == heading::rate) {
      const auto labelled = static_cast<std::int64_t>(rate_in_label(e.label));
      if (labelled == 0) return unknown;
      draft_.assume_of("an edge with no rate has that in its label, such as {}", e.label);
      return labelled;
    }
    if ((sites_[e.from].coordinates & sites_[e.to].coordinates) != 3) return unknown;
    draft_.assume("latencies are 50 us plus 5 us for each km between the sites' coordinates");
    const auto& [north, east] = sites_[e.from].position;
    const auto& [other_north, other_east] = sites_[e.to].position;
    const double cosine = std::sin(north) * std::sin(other_north) +
                          std::cos(north) * std::cos(other_north) * std::cos(east - other_east);
    const double km = 6371 * std::acos(std::clamp(cosine, -1.0, 1.0));
    return 1000 * (50 + static_cast<std::int64_t>(5 * km));
  }

  /// A guess must not beat, as a pair's best figure, what was measured of that pair.
  void borrow_within_pairs(heading::kind kind) {
    std::map<std::pair<int, int>, std::int64_t> of_pair;
    for (std::size_t i = 0; i < edges_.size(); ++i) {
      if (values_[i].of[kind] > 0) of_pair[{edges_[i].from, edges_[i].to}] = values_[i].of[kind];
    }
    for (std::size_t i = 0; i < edges_.size(); ++i) {
      if (values_[i].of[kind] != unknown) continue;
      auto found = of_pair.find({edges_[i].from, edges_[i].to});
      if (found == of_pair.end()) {
        found = of_pair.find({edges_[i].to, edges_[i].from});
        if (found == of_pair.end()) continue;
        draft_.assume("a direction that is not given is like its opposite");
        values_[i].assumed = values_[i].assumed || kind == heading::rate;
      }
      values_[i].of[kind] = found->second;
    }
  }

  [[gnu::cold]] void fill_gaps(heading::kind kind, bool measured) {
    const bool is_rate = kind == heading::rate;
    if (measured) borrow_within_pairs(kind);
    std::vector<std::int64_t> known;
    for (std::size_t i = 0; i < edges_.size(); ++i) {
      std::int64_t& value = values_[i].of[kind];
      if (value == unknown) {
        values_[i].assumed = values_[i].assumed || is_rate;
        value = estimate(edges_[i], kind);
      }
      if (value > 0) known.push_back(value);
    }
    std::ranges::sort(known);
    const std::int64_t with_none = is_rate ? 1000 * million : 10 * million;
    const std::int64_t usual = known.empty() ? with_none : known[(known.size() - 1) / 2];
    const std::string said = concat({is_rate ? format_rate({static_cast<std::uint64_t>(usual)})
                                             : format_duration(duration{usual}),
                                     known.empty() ? "" : ", the median of the others"});
    for (edge_values& one : values_) {
      if (one.of[kind] != unknown) continue;
      one.of[kind] = usual;
      draft_.assume(
          is_rate ? "a link of unknown rate carries {}" : "a link of unknown latency takes {}",
          said);
    }
  }

  const import_draft& draft_;
  const std::vector<graph_site>& sites_;
  const std::vector<graph_edge>& edges_;
  bool comma_is_free_;
  std::vector<edge_values>& values_;
};

}  // namespace coppice::detail
