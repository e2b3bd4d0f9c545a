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

/// What the source and a destination have in common.
document describe(const rank_report& rank) {
  document problems = document::array();
  for (const problem& each : rank.problems.first) {
    problems.push_back({{"path", each.path}, {"cause", each.cause}});
  }
  return {{"host", or_null(rank.host)},
          {"path", or_null(rank.path)},
          {"error", or_null(rank.error)},
          {"problem_count", rank.problems.count},
          {"problems", problems}};
}

document describe_destination(const rank_report& rank) {
  document result = describe(rank);
  result["written_by"] = rank.written_by < 0 ? document() : document(rank.written_by);
  result["files_written"] = rank.files_written;
  result["bytes_written"] = rank.bytes_written;
  return result;
}

void print_troubles(std::size_t number, const rank_report& rank) {
  constexpr std::size_t most_shown = 10;
  std::string who = "rank " + std::to_string(number);
  if (!rank.host.empty()) who += " (" + rank.host + ")";
  const std::size_t shown = std::min(rank.problems.first.size(), most_shown);
  const std::string place = who + ": " + rank.path;
  for (const problem& each : std::span(rank.problems.first).first(shown)) {
    const char* slash = place.ends_with('/') ? "" : "/";
    say(place + (each.path == "." ? "" : slash + each.path) + ": " + each.cause);
  }
  if (rank.problems.count > shown) {
    say(who + ": " + count_text(rank.problems.count - shown, "more problem"));
  }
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
                   .problems = {sent.at("problem_count")}};
  if (!sent.at("written_by").is_null()) rank.written_by = sent.at("written_by");
  for (const document& each : sent.at("problems")) {
    rank.problems.first.push_back({text(each.at("path")), text(each.at("cause"))});
  }
  return rank;
}

void summary::count(const manifest& tree) {
  for (std::size_t index = 0; index < tree.size(); ++index) {
    if (tree[index].kind == entry_kind::file) ++files;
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
    destinations.push_back({{"rank", rank}, {"status", status_name(ranks[rank])}});
    destinations.back().update(describe_destination(ranks[rank]));
  }
  const document whole{{"version", 1},
                       {"status", name_of(result)},
                       {"seconds", std::round(seconds * 1000) / 1000},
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
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) print_troubles(rank, ranks[rank]);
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
