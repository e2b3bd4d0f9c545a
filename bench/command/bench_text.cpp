// Tables and CSV come a line at a time, so that a long run shows what it has.
#include <coppice/detail/base/quantities.hpp>
#include <coppice/schedule/detail/render_text.hpp>

#include <algorithm>
#include <array>

#include "measurement.hpp"
#include "text.hpp"

namespace coppice::command {
namespace {

using detail::concat;
using detail::counted;
using detail::format_duration;

struct column {
  const char* name;
  const char* unit;
  std::size_t width;
  char alignment = 'r';
};

constexpr auto columns = std::to_array<column>({{"# collective", "#", 14, 'l'},
                                                {"size", "(B)", 10},
                                                {"type", "", 10},
                                                {"calls", "", 5},
                                                {"median", "(us)", 11},
                                                {"p99", "(us)", 11},
                                                {"algbw", "(MB/s)", 9},
                                                {"busbw", "(MB/s)", 9},
                                                {"wrong", "", 5},
                                                {"first", "(us)", 9},
                                                {"segment", "(B)", 8},
                                                {" algorithm", "", 0, 'l'}});

std::string line_of(const table_row& cells) {
  std::string line;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    line += padded(cells[i], columns[i].width, columns[i].alignment) + " ";
  }
  line.erase(line.find_last_not_of(' ') + 1);
  return line + "\n";
}

std::string microseconds(duration time, int decimals) {
  return with_decimals(detail::seconds(time) * 1e6, decimals);
}

std::string csv_quoted(std::string_view text) {
  std::string out = "\"";
  for (const char c : detail::printable(text)) out.append(c == '"' ? 2 : 1, c);
  return out + "\"";
}

}  // namespace

std::string table_heading(const job_summary& job) {
  table_row names;
  table_row units;
  for (const column& each : columns) {
    names.emplace_back(each.name);
    units.emplace_back(each.unit);
  }
  const std::string clocks = job.clock_error == duration{0}
                                 ? "they share a clock"
                                 : "their clocks agree within " + format_duration(job.clock_error);
  return concat({"# ", counted(job.ranks, "rank"), " on ", counted(job.hosts, "host"), " over ",
                 detail::printable(job.transport_details), ", met in ",
                 format_duration(job.connecting), "; ", clocks, "\n", line_of(names),
                 line_of(units)});
}

std::string table_line(const measurement& row) {
  if (!row.refusal.empty()) {
    return concat({"# ", row.collective, " of ", row.bytes, " B: ", row.requested,
                   " refuses: ", detail::printable(row.refusal), "\n"});
  }
  const bool renamed = !row.requested.empty() && row.requested != row.algorithm;
  return line_of({std::string(row.collective), concat({row.bytes}),
                  concat({row.type, row.op.empty() ? "" : " ", row.op}), concat({row.iterations}),
                  microseconds(row.median, 2), microseconds(row.p99, 2),
                  with_decimals(row.algbw / 1e6, 2), with_decimals(row.busbw / 1e6, 2),
                  concat({row.wrong}), microseconds(row.first, 0), concat({row.segment}),
                  concat({" ", renamed ? row.requested : "", renamed ? ": " : "", row.algorithm,
                          row.in_place ? ", in place" : ""})});
}

std::string links_table(const std::vector<measured_link>& links) {
  constexpr std::size_t most_rows = 32;
  if (links.empty()) return "#\n# no TCP links between sites\n";
  std::vector<table_row> rows{
      {"from", "to", "sent", "rate", "round trip", "loss", "connections", "control"},
      {"", "", "(MB)", "(Mbit/s)", "(ms)", "(%)", "", ""}};
  for (std::size_t i = 0; i < std::min(links.size(), most_rows); ++i) {
    const auto& [from, from_place, to_place, link] = links[i];
    const auto speed = static_cast<double>(link.delivered.bits_per_second);
    rows.push_back({concat({from, " in ", from_place}), concat({link.peer, " in ", to_place}),
                    with_decimals(static_cast<double>(link.bytes_sent) / 1e6, 2),
                    speed > 0 ? with_decimals(speed / 1e6, 2) : "-",
                    with_decimals(detail::seconds(link.round_trip) * 1e3, 2),
                    with_decimals(link.loss * 100, 2), concat({link.connections}),
                    link.congestion_control +
                        (link.detour < 0 ? "" : concat({", dark: through rank ", link.detour}))});
  }
  std::string text = "#\n" + format_table("llrrrrrl", rows, "# ");
  if (links.size() <= most_rows) return text;
  return concat({text, "# and ", links.size() - most_rows, " more, which --format json lists\n"});
}

std::string csv_heading() {
  return "transport,ranks,collective,size_bytes,type,op,in_place,requested,algorithm,segment_bytes,"
         "iterations,first_seconds,min_seconds,median_seconds,p99_seconds,algbw_bytes_per_second,"
         "busbw_bytes_per_second,wrong,refusal\n";
}

std::string csv_line(const job_summary& job, const measurement& row) {
  std::string line =
      concat({job.transport, ",", job.ranks, ",", row.collective, ",", row.bytes, ",", row.type,
              ",", row.op, ",", row.in_place ? "true" : "false", ",", row.requested, ","});
  if (!row.refusal.empty()) return concat({line, ",,,,,,,,,,", csv_quoted(row.refusal), "\n"});
  line += concat({row.algorithm, ",", row.segment, ",", row.iterations, ","});
  for (const duration time : {row.first, row.least, row.median, row.p99}) {
    line += with_decimals(detail::seconds(time), 9) + ",";
  }
  return concat(
      {line, with_decimals(row.algbw, 1), ",", with_decimals(row.busbw, 1), ",", row.wrong, ",\n"});
}

}  // namespace coppice::command
