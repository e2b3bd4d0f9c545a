// Both commands' JSON, in one file because the JSON library is slow to compile.
#include <nlohmann/json.hpp>

#include "explanation.hpp"
#include "measurement.hpp"

namespace coppice::command {
namespace {

using json = nlohmann::ordered_json;
using detail::seconds;

std::string dumped(const json& value) {
  return value.dump(2, ' ', /*ensure_ascii=*/true, json::error_handler_t::replace) + "\n";
}

json list_of(const std::vector<prediction::transfer>& transfers, const std::vector<int>& ranks) {
  json list = json::array();
  for (const prediction::transfer& hop : transfers) {
    list.push_back({{"from", ranks[hop.from]},
                    {"to", ranks[hop.to]},
                    {"slice", hop.slice},
                    {"bytes", hop.bytes},
                    {"start_seconds", seconds(hop.start)},
                    {"end_seconds", seconds(hop.end)}});
  }
  return list;
}

json list_of(const std::vector<alternative>& alternatives) {
  json list = json::array();
  for (const alternative& entry : alternatives) {
    if (!entry.refusal.empty()) {
      list.push_back({{"algorithm", entry.algorithm}, {"refusal", entry.refusal}});
      continue;
    }
    list.push_back({{"algorithm", entry.algorithm},
                    {"variant", entry.variant},
                    {"segment_bytes", entry.segment},
                    {"predicted_seconds", seconds(entry.time)},
                    {"estimated", entry.estimated},
                    {"chosen", entry.chosen}});
  }
  return list;
}

json loads_of(const prediction& predicted) {
  const double whole = seconds(predicted.time);
  json list = json::array();
  for (const prediction::load& load : predicted.loads) {
    list.push_back({{"resource", load.resource},
                    {"bytes", load.bytes},
                    {"busy_seconds", seconds(load.busy)},
                    {"utilisation", whole > 0 ? seconds(load.busy) / whole : 0}});
  }
  return list;
}

json object_of(const steering::outcome& steered) {
  json links = json::array();
  for (const auto& [from, to, bytes] : steered.links)
    links.push_back({{"from", from}, {"to", to}, {"bytes", bytes}});
  return {
      {"predicted_seconds", seconds(steered.time)}, {"chunks", steered.chunks}, {"links", links}};
}

json object_of(const measurement& row) {
  json object{{"collective", row.collective},
              {"size_bytes", row.bytes},
              {"type", row.type},
              {"op", row.op},
              {"in_place", row.in_place},
              {"requested", row.requested}};
  if (!row.refusal.empty()) {
    object["refusal"] = row.refusal;
    return object;
  }
  object.update({{"algorithm", row.algorithm},
                 {"segment_bytes", row.segment},
                 {"iterations", row.iterations},
                 {"first_seconds", seconds(row.first)},
                 {"min_seconds", seconds(row.least)},
                 {"median_seconds", seconds(row.median)},
                 {"p99_seconds", seconds(row.p99)},
                 {"algbw_bytes_per_second", row.algbw},
                 {"busbw_bytes_per_second", row.busbw},
                 {"wrong", row.wrong}});
  return object;
}

json list_of(const std::vector<measured_link>& links) {
  json list = json::array();
  for (const auto& [from, from_place, to_place, link] : links) {
    list.push_back({{"from", from},
                    {"to", link.peer},
                    {"from_place", from_place},
                    {"to_place", to_place},
                    {"bytes_sent", link.bytes_sent},
                    {"bits_per_second", link.delivered.bits_per_second},
                    {"round_trip_seconds", seconds(link.round_trip)},
                    {"loss", link.loss},
                    {"connections", link.connections},
                    {"congestion_control", link.congestion_control},
                    {"detour", link.detour < 0 ? json() : json(link.detour)}});
  }
  return list;
}

}  // namespace

std::string as_json(const explanation& found) {
  const call& what = found.plan.what;
  json report{{"collective", found.collective},
              {"size_bytes", found.bytes},
              {"ranks", found.net.size()},
              {"root", detail::has_root(what.kind) ? json(found.ranks[what.root]) : json()},
              {"algorithm", found.plan.algorithm},
              {"segment_bytes", found.plan.segment},
              {"predicted_seconds", seconds(found.predicted.time)},
              {"estimated", found.is_estimated()},
              {"bound_seconds", seconds(found.bound)},
              {"bound_set_by", found.limit},
              {"transfer_bound_seconds", seconds(found.transfer_bound)},
              {"latency_bound_seconds", seconds(found.latency_bound)},
              {"verified", found.verified},
              {"steered_by_default", found.is_steered}};
  if (found.steered) report["steered"] = object_of(*found.steered);
  if (detail::is_uneven(what.kind))
    report["counts"] = std::vector(what.counts.begin(), what.counts.end());
  if (found.collective == "multicast") report["members"] = found.ranks;
  if (!found.candidates.empty()) report["candidates"] = list_of(found.candidates);
  if (!found.algorithms.empty()) report["algorithms"] = list_of(found.algorithms);
  report["loads"] = loads_of(found.predicted);
  report["critical_path"] = list_of(found.predicted.critical_path, found.ranks);
  report["transfers"] = list_of(found.predicted.transfers, found.ranks);
  return dumped(report);
}

std::string as_json(const std::vector<named_planner>& planners) {
  json list = json::array();
  for (const named_planner& how : planners) {
    json kinds = json::array();
    for (const collective kind : how.collectives) kinds.push_back(name_of(kind));
    list.push_back({{"algorithm", how.name}, {"summary", how.summary}, {"collectives", kinds}});
  }
  return dumped(list);
}

std::string as_json(const job_summary& job, const std::vector<measurement>& rows) {
  json results = json::array();
  for (const measurement& row : rows) results.push_back(object_of(row));
  json report{{"transport", job.transport},
              {"ranks", job.ranks},
              {"hosts", job.hosts},
              {"connect_seconds", seconds(job.connecting)},
              {"clock_error_seconds", seconds(job.clock_error)},
              {"results", results}};
  if (job.links) report["links"] = list_of(*job.links);
  return dumped(report);
}

}  // namespace coppice::command
