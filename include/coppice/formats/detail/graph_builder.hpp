// The nodes, edges and attributes that GraphML and GML have in common.
#pragma once

#include <coppice/formats/detail/import_draft.hpp>
#include <coppice/formats/detail/measures.hpp>
#include <coppice/formats/detail/site_graph.hpp>

#include <numbers>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail {

/// The text of every field must last until `finish`.
class graph_builder {
 public:
  explicit graph_builder(const import_draft& draft) : draft_(draft), graph_(draft) {}

  [[gnu::cold]] void add_node(const field& id) {
    if (id.value.empty()) draft_.refuse(id.line, {"this node has no id"});
    if (!ids_.add(id.value)) draft_.refuse(id, "is the id of two nodes");
    graph_.add_site(id);
  }

  [[gnu::cold]] void add_edge(const field& source, const field& target, bool directed) {
    graph_.add_edge({.line = source.line, .directed = directed});
    ends_.push_back(source);
    ends_.push_back(target);
  }

  /// An attribute of the last node.
  [[gnu::cold]] void describe_node(const field& item) {
    site_graph::site& node = graph_.sites.back();
    if (item.value.empty()) return;
    if (is_among(item.key, "label") ||
        (is_among(item.key, "name") && !is_among(node.name.key, "label"))) {
      node.name = item;
    } else if (is_among(item.key, "latitude lat")) {
      locate(node, 0, item);
    } else if (is_among(item.key, "longitude lon long lng")) {
      locate(node, 1, item);
    } else if (is_among(item.key, "internal hyperedge")) {
      const bool is_off = is_among(item.value, "0 0.0 false");
      if (is_off != is_among(item.key, "internal")) return;
      node.has_host = false;
      draft_.assume("outside networks (Internal 0) and junctions (hyperedge 1) have no host");
    }
  }

  /// An attribute of the last edge.
  [[gnu::cold]] void describe_edge(const field& item) {
    site_graph::edge& edge = graph_.edges.back();
    if (is_missing(item.value)) return;
    if (is_among(item.key, "linklabel label")) edge.label = item.value;
    if (is_among(item.key, "linkspeedunits")) {  // the Topology Zoo's "M" or "G"
      edge.unit = rate_unit(concat({item.value, "bit/s"}));
    }
    const auto id = static_cast<std::size_t>(keys_.number(item.key));
    if (id == 4096) draft_.refuse(item, "passes the limit of 4096 kinds of attribute");
    if (id == headings_.size()) headings_.push_back(heading_of(item.key));
    const heading& column = headings_[id];
    if (column.holds > heading::time) return;
    reading& best = edge.readings[column.holds];
    if (best.given.value.empty() || column.merit >= best.column.merit) best = {item, column};
  }

  [[gnu::cold]] void finish() {
    for (std::size_t i = 0; i < ends_.size(); ++i) {
      const int node = ids_.find(ends_[i].value);
      if (node < 0) draft_.refuse(ends_[i], "is an unknown node");
      (i % 2 == 0 ? graph_.edges[i / 2].from : graph_.edges[i / 2].to) = node;
    }
    graph_.finish();
    draft_.assume("ports carry 10 Gbit/s");
  }

 private:
  [[gnu::cold]] void locate(site_graph::site& node, int axis, const field& item) const {
    if (is_missing(item.value)) return;
    std::string_view digits = item.value;
    const bool negative = skip(digits, '-');
    const std::string text = written_number(digits).plain(digits, has(digits, ",") ? ',' : '.');
    try {
      const quantity degrees(text, R"("52.37" or "-4.89")");
      if (!degrees.unit().empty()) degrees.refuse_unit();
      const std::uint64_t millionths =
          degrees.scaled(1'000'000, axis == 0 ? 90'000'000 : 360'000'000);
      constexpr double radians = std::numbers::pi / 180e6;
      node.position[axis] = static_cast<double>(millionths) * (negative ? -radians : radians);
      node.coordinates |= 1 << axis;
    } catch (const error& complaint) {
      draft_.refuse(item, text, complaint);
    }
  }

  const import_draft& draft_;
  site_graph graph_;
  name_index ids_;
  std::vector<field> ends_;  // two for each edge, which may come before its nodes
  name_index keys_;
  std::vector<heading> headings_;
};

}  // namespace coppice::detail
