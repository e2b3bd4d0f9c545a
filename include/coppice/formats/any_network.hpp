// Reads a network in whichever format it comes. docs/reference/importing.md has the formats.
#pragma once

#include <coppice/detail/model/reach.hpp>
#include <coppice/formats/detail/gml.hpp>
#include <coppice/formats/detail/graphml.hpp>
#include <coppice/formats/detail/hostfile.hpp>
#include <coppice/formats/detail/import_draft.hpp>
#include <coppice/formats/detail/markdown.hpp>
#include <coppice/formats/detail/measurement_table.hpp>
#include <coppice/formats/detail/plain_text.hpp>
#include <coppice/formats/detail/slurm_conf.hpp>
#include <coppice/formats/detail/slurm_yaml.hpp>
#include <coppice/formats/network_file.hpp>
#include <coppice/formats/network_writer.hpp>
#include <coppice/network/description.hpp>

#include <string>
#include <string_view>
#include <vector>

namespace coppice {

struct imported_network {
  network_description description{};
  std::string text{};  ///< As a network file. If it was one, its own text, so that lines match.
  std::vector<std::string> assumptions{};  ///< What the file did not say, a sentence each.
};

namespace detail {

enum class network_format { ours, graphml, gml, slurm, slurm_yaml, markdown, undecided };

/// The first line that only one format could have settles it.
[[gnu::cold]] inline network_format format_of(std::string_view text, std::string_view name) {
  // A page's prose could pass for anything.
  if (has_markdown_table(text) && !has(text, "<graphml")) return network_format::markdown;
  bool is_first = true;
  for (int lines = 0; lines < 100 && !text.empty();) {
    std::string_view line = take_line(text);
    if (line.empty()) continue;
    ++lines;
    if (is_first && line.starts_with('<')) return network_format::graphml;
    if (!included_by(line).empty()) return network_format::slurm;
    const bool is_yaml = is_slurm_yaml(line, is_first ? name : "");
    is_first = false;
    const bool opens = line.starts_with('[');
    skip_any(line, "[ \t\"'");
    const std::string_view word = take_until(line, " \t=[]\"'");
    skip_any(line, " \t\"'");
    const bool sets = line.starts_with('=');
    if ((opens || sets) && is_among(word, "version routing default_place place link")) {
      return network_format::ours;
    }
    if (is_yaml) return network_format::slurm_yaml;
    if (sets && is_among(word, slurm_conf_reader::keys)) return network_format::slurm;
    if (is_among(word, "graph") && (line.empty() ? trimmed(text) : line).starts_with('[')) {
      return network_format::gml;
    }
  }
  return network_format::undecided;
}

/// Reads a table or a hostfile, which have no mark of their own. False if it looks like ours.
[[gnu::cold]] inline bool read_unmarked(const import_draft& draft, std::string& text) {
  if (table_reader table(draft, text); table.find_header()) {
    table.read();
    return true;
  }
  int line = 0;
  std::string_view first;
  for (std::string_view rest = text; first.empty() && !rest.empty(); ++line)
    first = take_line(rest);
  const std::string_view name = draft.net.source;
  const std::string_view ending = name.substr(name.rfind('.') + 1);
  std::string_view rest = first;
  const std::string_view word = take_until(rest, " \t=");
  skip_any(rest, " \t");
  const bool is_comment = word.starts_with('/');
  if (first.empty() || first.front() == '[' || (rest.starts_with('=') && !is_among(word, "sep"))) {
    return false;
  }
  if (is_among(ending, "csv tsv") ||
      (!is_comment && !has(rest, "=") && first.find_first_of(",;") != std::string_view::npos)) {
    draft.refuse(line, {in_quotes(first),
                        " starts no table: that needs a header such as \"from,to,bandwidth\" or "
                        "a matrix with its sites' names, and then rows"});
  }
  if (!is_comment && !rest.empty() && !has(rest, "=") && !has(first, ":") && !has(rest, "/")) {
    if (is_among(ending, "toml")) return false;
    draft.refuse(line,
                 {in_quotes(first),
                  " starts no network file, Slurm topology, hostfile, GraphML, GML or table"});
  }
  hostfile_reader(draft).read(text);
  return true;
}

/// Whether the text was in another program's format.
[[gnu::cold]] inline bool import_network(const import_draft& draft, std::string text,
                                         text_origin from) {
  tidy_spaces(text);
  if (trimmed(text).empty()) draft.refuse(0, {"it is empty"});
  switch (format_of(text, draft.net.source)) {
    case network_format::ours:
      return false;
    case network_format::graphml:
      graphml_reader(draft, text).read();
      return true;
    case network_format::gml:
      gml_reader(draft, text).read();
      return true;
    case network_format::slurm:
      slurm_conf_reader(draft, from).read(text);
      return true;
    case network_format::slurm_yaml:
      read_slurm_yaml(draft, text);
      return true;
    case network_format::markdown:
      table_reader(draft, text).read_markdown();
      return true;
    case network_format::undecided:
      break;
  }
  return read_unmarked(draft, text);
}

[[gnu::cold]] inline imported_network any_network(std::string_view text, std::string_view name,
                                                  text_origin from) {
  imported_network result;
  network_description& net = result.description;
  net.source = name;
  result.text = checked_text(text, net);
  if (!import_network({net, result.assumptions}, result.text, from)) {
    net = parse_network(result.text, name);
    check_reach(net);
    return result;
  }
  result.text.clear();
  for (const std::string& made : result.assumptions) {
    if (is_utf8(made)) result.text += concat({"# Assumed: ", made, ".\n"});
  }
  result.text += write_network(net);
  if (result.text.size() > largest_file) {
    reject(net, 0, {"as a network file it would be larger than 32 MiB"});
  }
  return result;
}

}  // namespace detail

/// Reads the text of a network in any format, and opens no file that it names. A mistake throws
/// `errc::invalid_network`, with `source_name`, the line and the cause.
[[gnu::cold]] inline imported_network parse_any_network(std::string_view text,
                                                        std::string_view source_name) {
  return detail::any_network(text, source_name, detail::text_origin::memory);
}

/// Reads a file, and those that it includes. "topology.yaml#gpu" is that file's topology "gpu".
[[gnu::cold]] inline imported_network read_any_network(const std::string& path) {
  const std::string file(detail::topology_path(path).file);
  return detail::any_network(detail::read_text_file(file), path, detail::text_origin::file);
}

}  // namespace coppice
