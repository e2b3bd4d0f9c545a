#include "report.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <span>

#include "text.hpp"

namespace cp {
namespace {

using document = nlohmann::ordered_json;

const char* name_of(outcome result) {
  if (result == outcome::complete) return "complete";
  return result == outcome::partial ? "partial" : "failed";
}

const char* status_name(const rank_report& rank) {
  if (rank.attendance == rank_report::presence::present) return name_of(rank.result);
  return rank.attendance == rank_report::presence::lost ? "lost" : "missed";
}

document or_null(const std::string& text) { return text.empty() ? document() : document(text); }

document describe(const problem_list& problems) {
  document list = document::array();
  for (const problem& each : problems.first) {
    list.push_back({{"path", each.path}, {"cause", each.cause}});
  }
  return list;
}

problem_list problems_from(const document& count, const document& list) {
  problem_list problems{count};
  for (const document& each : list) problems.first.push_back({each.at("path"), each.at("cause")});
  return problems;
}

document describe(const preview& would) {
  document changes = document::array();
  for (const preview::change& each : would.first) {
    changes.push_back({{"action", each.action}, {"path", each.path}});
  }
  return {{"bytes", would.bytes}, {"change_count", would.count}, {"changes", changes}};
}

preview preview_from(const document& sent) {
  preview would{sent.at("bytes"), sent.at("change_count")};
  for (const document& each : sent.at("changes")) {
    would.first.push_back({each.at("action"), each.at("path")});
  }
  return would;
}

/// What the source and a destination have in common.
document describe(const rank_report& rank) {
  return {{"host", or_null(rank.host)},          {"path", or_null(rank.path)},
          {"error", or_null(rank.error)},        {"problem_count", rank.problems.count},
          {"problems", describe(rank.problems)}, {"warning_count", rank.warnings.count},
          {"warnings", describe(rank.warnings)}};
}

document describe_destination(const rank_report& rank) {
  document result = describe(rank);
  result["written_by"] = rank.written_by < 0 ? document() : document(rank.written_by);
  result["files_written"] = rank.files_written;
  result["bytes_written"] = rank.bytes_written;
  result["deleted"] = rank.deleted;
  result["hook_error"] = or_null(rank.hook_error);
  if (rank.would) result["would"] = describe(*rank.would);
  return result;
}

void print_problems(const std::string& who, const std::string& top, const problem_list& problems,
                    const std::string& noun) {
  constexpr std::size_t most_shown = 10;
  const std::size_t shown = std::min(problems.first.size(), most_shown);
  const std::string place = who + ": " + (noun == "warning" ? "warning: " : "") + top;
  for (const problem& each : std::span(problems.first).first(shown)) {
    const char* slash = place.ends_with('/') ? "" : "/";
    say(place + (each.path == "." ? "" : slash + each.path) + ": " + each.cause);
  }
  if (problems.count > shown) say(who + ": " + count_text(problems.count - shown, "more " + noun));
}

void print_preview(const std::string& who, const std::string& top, const preview& would) {
  for (const preview::change& each : would.first) {
    say(who + ": would " + each.action + " " + each.path);
  }
  const std::uint64_t unlisted = would.count - would.first.size();
  say(who + ": " + top + ": " + count_text(would.count, "change") +
      (unlisted > 0 ? ", " + std::to_string(unlisted) + " of them not listed" : "") + "; lacks " +
      size_text(would.bytes));
}

void print_rank(const rank_report& rank) {
  std::string who = "rank " + std::to_string(rank.number);
  if (!rank.host.empty()) who += " (" + rank.host + ")";
  if (rank.would) print_preview(who, rank.path, *rank.would);
  print_problems(who, rank.path, rank.warnings, "warning");
  print_problems(who, rank.path, rank.problems, "problem");
  if (!rank.hook_error.empty()) say(who + ": " + rank.hook_error);
  if (rank.error.empty()) return;
  const bool present = rank.attendance == rank_report::presence::present;
  say(who + (present ? " failed: " + rank.path : std::string(" was ") + status_name(rank)) + ": " +
      rank.error);
}

}  // namespace

std::string rank_report::encode() const { return describe_destination(*this).dump(); }

rank_report rank_report::decode(std::string_view bytes) {
  const document sent = document::parse(bytes);
  const auto text = [](const document& value) {
    return value.is_null() ? "" : value.get<std::string>();
  };
  rank_report rank{.host = text(sent.at("host")),
                   .path = text(sent.at("path")),
                   .error = text(sent.at("error")),
                   .files_written = sent.at("files_written"),
                   .bytes_written = sent.at("bytes_written"),
                   .deleted = sent.at("deleted"),
                   .problems = problems_from(sent.at("problem_count"), sent.at("problems")),
                   .warnings = problems_from(sent.at("warning_count"), sent.at("warnings")),
                   .hook_error = text(sent.at("hook_error"))};
  if (!sent.at("written_by").is_null()) rank.written_by = sent.at("written_by");
  if (sent.contains("would")) rank.would = preview_from(sent.at("would"));
  return rank;
}

double summary::elapsed() const {
  return std::round(std::chrono::duration<double, std::milli>(clock::now() - began).count()) / 1000;
}

void summary::count(const manifest& tree) {
  for (std::size_t index = 0; index < tree.size(); ++index) {
    if (tree.file_of(index).kind == entry_kind::file) ++files;
    if (tree[index].kind == entry_kind::directory) ++directories;
    if (tree[index].kind == entry_kind::link) ++links;
  }
  bytes = tree.bytes();
}

void summary::give_up(const std::string& cause) {
  result = outcome::failed;
  ranks.front().error = cause;
}

std::string summary::json() const {
  document destinations = document::array();
  for (std::size_t rank = 1; rank < ranks.size(); ++rank) {
    destinations.push_back({{"rank", ranks[rank].number}, {"status", status_name(ranks[rank])}});
    destinations.back().update(describe_destination(ranks[rank]));
  }
  const document whole{{"version", 1},
                       {"status", name_of(result)},
                       {"dry_run", dry_run},
                       {"seconds", seconds},
                       {"files", files},
                       {"directories", directories},
                       {"links", links},
                       {"bytes", bytes},
                       {"bytes_sent", bytes_sent},
                       {"source", describe(ranks.front())},
                       {"destinations", destinations}};
  return whole.dump();
}

void summary::print() const {
  for (const rank_report& rank : ranks) print_rank(rank);
  if (dry_run) return say("this was a dry run, so nothing was changed");
  if (files + directories == 0) return;
  const auto whole = std::count_if(ranks.begin() + 1, ranks.end(), [](const rank_report& rank) {
    return rank.result == outcome::complete;
  });
  std::array<char, 32> time{};
  std::snprintf(time.data(), time.size(), "%.1f s", seconds);
  say(std::to_string(whole) + " of " + count_text(ranks.size() - 1, "destination") +
      " complete: " + count_text(files, "file") + ", " + size_text(bytes) + "; sent " +
      size_text(bytes_sent) + " in " + time.data());
}

}  // namespace cp
