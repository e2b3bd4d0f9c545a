// A plan for Graphviz.
#pragma once

#include <coppice/schedule/detail/render_picture.hpp>

#include <cmath>
#include <numbers>
#include <string>

namespace coppice::detail {

class dot_writer {
 public:
  explicit dot_writer(const scene& shown) : shown_(shown), picture_(shown) {}

  std::string write() && {
    line({"digraph plan {"});
    line({"  graph [label=\"", dot_escaped(shown_.headline()), "\\n", dot_escaped(shown_.summary()),
          "\\n \", labelloc=t, fontname=Helvetica, pad=0.2,"});
    // Arranging a dense graph in layers takes minutes, and shows nothing.
    line(
        {is_dense() ? "         layout=neato, outputorder=edgesfirst];" : "         rankdir=LR];"});
    line({"  node [fontname=Helvetica, fontsize=11, style=\"filled,rounded\", fillcolor=white,"});
    line({"        color=\"#57606a\", shape=",
          has_clusters() ? "circle, fixedsize=true, width=0.4];" : "box];"});
    line({"  edge [fontname=Helvetica, fontsize=10, arrowsize=0.7];"});
    for (int id = 0; id < std::ssize(picture_.groups()); ++id) write_group(id);
    for (const picture::arrow& arrow : picture_.arrows()) write_arrow(arrow);
    line({"}"});
    return std::move(out_);
  }

 private:
  bool is_dense() const { return picture_.arrows().size() > 150; }
  bool has_clusters() const { return picture_.by_rank() && !is_dense(); }
  void line(std::initializer_list<text_piece> pieces) { out_ += concat(pieces) + "\n"; }

  void write_group(int id) {
    const picture::group& group = picture_.groups()[id];
    const std::string name = dot_escaped(shortened(group.name, 60));
    if (!picture_.by_rank()) {
      write_node(id, concat({name, "\\n", counted(group.ranks, "rank")}));
      return;
    }
    if (is_dense()) {  // on a ring, clusters would overlap
      for (const int node : group.nodes) {
        write_node(node, concat({name, "\\nrank ", shown_.name_of_rank(node)}));
      }
      return;
    }
    line({"  subgraph cluster_", id, " {"});
    line({"    graph [label=\"", name, R"(", style="filled,rounded", color="#eef2f6"];)"});
    for (const int node : group.nodes) write_node(node, concat({shown_.name_of_rank(node)}));
    line({"  }"});
  }

  void write_node(int node, const std::string& label) {
    const double angle = 2 * std::numbers::pi * written_++ / picture_.nodes();
    const double radius = 2 + picture_.nodes() * 0.2;
    const std::string position = concat({", pos=\"", format_tenths(radius * std::sin(angle)), ",",
                                         format_tenths(radius * std::cos(angle)), "!\""});
    line({has_clusters() ? "    n" : "  n", node, " [label=\"", label, "\"",
          picture_.is_root(node) ? ", fillcolor=\"#24292f\", fontcolor=white" : "",
          is_dense() ? position : "", "];"});
  }

  void write_arrow(const picture::arrow& arrow) {
    const char* colour = picture::colour_of(arrow.tree);
    const bool stands_out = !is_dense() && picture_.crosses(arrow);
    const std::string label = concat(
        {", penwidth=2, fontcolor=\"", colour, "\", label=\"", format_size(arrow.bytes), "\""});
    line({"  n", arrow.from, " -> n", arrow.to, " [color=\"", colour, is_dense() ? "40" : "", "\"",
          stands_out ? label : "", "];"});
  }

  const scene& shown_;
  picture picture_;
  std::string out_;
  int written_ = 0;
};

}  // namespace coppice::detail
