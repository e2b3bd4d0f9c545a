// A plan on one page: the summary, the map, its trees, the busiest resources and the timeline.
#pragma once

#include <coppice/schedule/detail/render_canvas.hpp>
#include <coppice/schedule/detail/render_map.hpp>
#include <coppice/schedule/detail/render_picture.hpp>
#include <coppice/schedule/detail/render_timeline.hpp>

#include <algorithm>
#include <string>
#include <vector>

namespace coppice::detail {

class svg_writer {
 public:
  explicit svg_writer(const scene& shown) : shown_(shown), picture_(shown), map_(picture_) {}

  std::string write() && {
    out_.text({margin, 32}, shown_.headline(), {.size = 19, .bold = true});
    out_.text({margin, 57}, shown_.summary(), {.size = 13.5, .colour = canvas::muted});
    out_.line({margin, 76}, {width - margin, 76}, canvas::rule);
    map_.draw(out_, {margin / 2, 84});
    draw_loads(draw_trees({side, 100}));

    double y = 84 + network_map::size.y;
    out_.text({margin, y + 4}, caption(), {.size = 11, .colour = canvas::muted});
    y += 20;
    if (!shown_.predicted.transfers.empty()) {
      const timeline times(picture_);
      out_.line({margin, y}, {width - margin, y}, canvas::rule);
      out_.heading({margin, y + 20}, "Data on its way");
      out_.box({margin + 170, y + 19}, {22, 2.5}, canvas::ink);
      out_.text({margin + 198, y + 20}, "critical path", {.size = 11, .colour = canvas::muted});
      times.draw(out_, {margin, y + 48});
      y += 48 + times.height();
    }
    return out_.document({width, y + margin / 2}, shown_.headline());
  }

 private:
  static constexpr double width = 1000;
  static constexpr double margin = 24;
  static constexpr double side = 616;  // where the column beside the map begins
  static constexpr double side_width = width - margin - side;

  std::string caption() const {
    std::string text = picture_.by_rank() ? "Circles are ranks, within their places."
                                          : "Circles are groups of ranks, and say how many.";
    if (has_root(shown_.plan.what.kind)) text += " The dark one has the root.";
    if (picture_.slices() > std::ssize(picture_.trees())) {
      text += concat({" Arrows sum up ", picture_.slices(), " trees."});
    }
    return text;
  }

  /// Returns where the next panel may begin.
  point draw_trees(point at) {
    constexpr int across = 4;
    constexpr double cell = side_width / across;
    constexpr double cell_height = 96;
    const std::vector<std::uint64_t>& trees = picture_.trees();
    if (trees.size() < 2) return at;
    out_.heading(at, "Trees, and their shares of the traffic");
    std::uint64_t all = 0;
    for (const std::uint64_t bytes : trees) all += bytes;
    for (int tree = 0; tree < std::ssize(trees); ++tree) {
      const int row = tree / across;
      const point centre = at + point{cell * (tree % across + 0.5), 52 + cell_height * row};
      map_.draw_tree(out_, centre, 33, tree);
      out_.text(centre + point{0, 45}, format_percent(trees[tree], all),
                {12, "middle", picture::colour_of(tree), true});
    }
    return at + point{0, 36 + cell_height * static_cast<double>(ceil_div(trees.size(), across))};
  }

  std::string capacity_of(const std::string& name) const {
    const topology& net = topology_of(shown_.net);
    for (const resource& item : net.resources()) {
      if (net.name_of(item) == name) return format_rate(item.capacity);
    }
    return {};
  }

  void draw_loads(point at) {
    constexpr double row_height = 32;
    const std::vector<prediction::load>& loads = shown_.predicted.loads;
    if (loads.empty()) return;
    out_.heading(at, "Busiest links and ports");
    std::vector<bool> drawn(loads.size());
    const duration whole = std::max(shown_.predicted.time, duration{1});
    for (at.y += 26; at.y + row_height < 84 + network_map::size.y + 10; at.y += row_height) {
      const prediction::load* busiest = nullptr;
      for (std::size_t i = 0; i < loads.size(); ++i) {
        if (!drawn[i] && (busiest == nullptr || loads[i].busy > busiest->busy)) busiest = &loads[i];
      }
      if (!busiest) break;
      drawn[busiest - loads.data()] = true;
      const double share = std::min(1.0, seconds(busiest->busy) / seconds(whole));
      out_.text(at, shortened(busiest->resource, 32), {.size = 11});
      out_.text(at + point{side_width - 40, 0},
                concat({format_size(busiest->bytes), " at ", capacity_of(busiest->resource)}),
                {10, "end", canvas::muted});
      out_.box(at + point{0, 9}, {side_width - 40, 6}, canvas::wash);
      out_.box(at + point{0, 9}, {(side_width - 40) * share, 6}, canvas::muted);
      out_.text(at + point{side_width, 11}, format_percent(busiest->busy.count(), whole.count()),
                {11, "end"});
    }
  }

  const scene& shown_;
  picture picture_;
  network_map map_;
  canvas out_;
};

}  // namespace coppice::detail
