#include <coppice/detail/base/quantities.hpp>
#include <coppice/schedule/detail/render_text.hpp>

#include <algorithm>

#include "explanation.hpp"
#include "text.hpp"

namespace coppice::command {
namespace {

using detail::concat;
using detail::counted;
using detail::format_duration;
using detail::format_size;

constexpr std::size_t most_rows = 16;

std::string ratio(duration time, duration base) {
  if (base == duration{0}) return "-";
  return with_decimals(detail::seconds(time) / detail::seconds(base), 2) + "x";
}

std::string section(std::string_view title, std::string_view alignment,
                    const std::vector<table_row>& rows) {
  return rows.size() > 1 ? concat({"\n", title, "\n", format_table(alignment, rows, "  ")}) : "";
}

std::string summary(const explanation& found) {
  std::string algorithm = found.plan.algorithm;
  for (const alternative& entry : found.candidates) {
    if (entry.chosen && !entry.variant.empty()) algorithm += " (" + entry.variant + ")";
  }
  std::string predicted = format_duration(found.predicted.time);
  if (found.is_estimated()) predicted += " (estimated: too large to simulate)";
  std::string bound = format_duration(found.bound);
  if (detail::is_uneven(found.plan.what.kind) || detail::is_scan(found.plan.what.kind))
    bound = "none is worked out for this call";
  if (found.bound > duration{0}) {
    predicted += ", " + ratio(found.predicted.time, found.bound) + " the bound";
    bound += ", set by " + found.limit;
  }
  std::vector<table_row> rows{{"algorithm", algorithm},
                              {"segment", format_size(found.plan.segment)},
                              {"predicted", predicted},
                              {"bound", bound}};
  if (found.steered) {
    rows.push_back({"steered", concat({format_duration(found.steered->time), " between sites, in ",
                                       counted(found.steered->chunks, "chunk")})});
  } else if (found.is_steered) {
    rows.push_back({"steered", "by default, instead of this plan: see --steer"});
  }
  if (found.verified) rows.push_back({"verified", "it ends, and leaves every byte right"});
  return format_table("ll", rows, "  ");
}

std::string loads(const explanation& found) {
  const std::vector<prediction::load>& all = found.predicted.loads;
  std::vector<table_row> rows{{"resource", "carries", "busy", "utilisation"}};
  for (std::size_t i = 0; i < std::min(all.size(), most_rows); ++i) {
    rows.push_back({all[i].resource, format_size(all[i].bytes), format_duration(all[i].busy),
                    detail::format_percent(all[i].busy.count(), found.predicted.time.count())});
  }
  if (all.size() > most_rows) rows.push_back({concat({"and ", all.size() - most_rows, " more"})});
  return section("Links and ports, busiest first", "lrrr", rows);
}

std::string steered_loads(const explanation& found) {
  if (!found.steered) return "";
  std::vector<table_row> rows{{"from", "to", "carries"}};
  for (const auto& [from, to, bytes] : found.steered->links)
    rows.push_back({from, to, format_size(bytes)});
  return section("Links when steered", "llr", rows);
}

std::string critical_path(const explanation& found) {
  const auto name = [&](int rank) {
    return concat({"rank ", found.ranks[rank], " (", found.net.place_of(rank), ")"});
  };
  const std::vector<prediction::transfer>& path = found.predicted.critical_path;
  std::vector<table_row> rows{{"from", "to", "sends", "start", "end"}};
  for (std::size_t i = 0; i < path.size(); ++i) {
    if (i == most_rows / 2 && path.size() > most_rows + 1) {
      rows.push_back({concat({"then ", path.size() - most_rows, " more"})});
      i = path.size() - most_rows / 2;
    }
    rows.push_back({name(path[i].from), name(path[i].to), format_size(path[i].bytes),
                    format_duration(path[i].start), format_duration(path[i].end)});
  }
  return section("Critical path", "llrrr", rows);
}

std::string comparison(std::string_view title, const std::vector<alternative>& all,
                       duration chosen) {
  std::vector<table_row> rows{{"algorithm", "segment", "predicted", "relative", ""}};
  for (const alternative& entry : all) {
    const std::string name =
        entry.variant.empty() ? entry.algorithm : entry.algorithm + " (" + entry.variant + ")";
    if (!entry.refusal.empty()) {
      rows.push_back({name, "refuses: " + entry.refusal});
      continue;
    }
    const char* note = entry.estimated ? "estimated, not simulated" : "";
    rows.push_back({name, format_size(entry.segment), format_duration(entry.time),
                    ratio(entry.time, chosen), entry.chosen ? "chosen" : note});
  }
  return section(title, "lrrrl", rows);
}

std::string names_of(const std::vector<collective>& kinds) {
  std::string planned;
  std::string others;
  for (const collective kind : all_collectives()) {
    if (kind != collective::alltoallv && detail::is_uneven(kind)) continue;  // as its even twin
    std::string& list = std::count(kinds.begin(), kinds.end(), kind) > 0 ? planned : others;
    list += concat({list.empty() ? "" : ", ", name_of(kind)});
  }
  if (others.empty()) return "all";
  return others.size() < planned.size() ? "all but " + others : planned;
}

}  // namespace

std::string as_text(const explanation& found) {
  const duration time = found.predicted.time;
  return concat({found.scene().headline(), "\n", summary(found), loads(found), steered_loads(found),
                 critical_path(found),
                 comparison("The default planner's candidates", found.candidates, time),
                 comparison("All algorithms", found.algorithms, time)});
}

std::string as_text(const std::vector<named_planner>& planners) {
  std::vector<table_row> rows{{"algorithm", "what it does", "collectives"}};
  for (const named_planner& how : planners) {
    rows.push_back({std::string(how.name), std::string(how.summary), names_of(how.collectives)});
  }
  return format_table("lll", rows);
}

}  // namespace coppice::command
