// When data is on its way: a row for each pair of ends, and in it a lane for each tree.
#pragma once

#include <coppice/schedule/detail/render_canvas.hpp>
#include <coppice/schedule/detail/render_picture.hpp>

#include <algorithm>
#include <string>
#include <vector>

namespace coppice::detail {

class timeline {
 public:
  static constexpr int width = 760;  // of the bars, in pixels
  static constexpr double label_width = 170;

  explicit timeline(const picture& shown)
      : picture_(shown),
        predicted_(shown.shown().predicted),
        span_(std::max(predicted_.time, duration{1})) {
    for (const prediction::transfer& hop : predicted_.transfers) span_ = std::max(span_, hop.end);
    const bool grouped = picture_.groups().size() > 1;
    if (list_rows(grain::nodes) > (grouped ? most_rows / 2 : most_rows) &&
        (!grouped || list_rows(grain::groups) > most_rows)) {
      list_rows(grain::senders);
    }
    for (const prediction::transfer& hop : predicted_.transfers) {
      mark(rows_[row_of_[key_of(hop)]].lanes[picture_.tree_of(hop.slice)], hop);
    }
    for (const prediction::transfer& hop : predicted_.critical_path) {
      mark(rows_[row_of_[key_of(hop)]].critical, hop);
    }
  }

  double height() const { return row_height() * static_cast<double>(rows_.size()) + 24; }

  void draw(canvas& out, point corner) const {
    const point origin = corner + point{label_width, 0};
    const double bottom = height() - 24;
    const duration step = tick_step();
    for (duration time{0}; time <= span_; time += step) {
      const point top = origin + point{x_of(time), 0};
      out.line(top, top + point{0, bottom + 4}, canvas::rule);
      out.text(top + point{0, bottom + 14}, time == duration{0} ? "0" : format_duration(time),
               {11, "middle", canvas::muted});
    }
    point at = origin;
    for (const bool inside : {false, true}) {
      for (const row& next : rows_) {
        if (next.inside != inside) continue;
        draw_row(out, at, next);
        at.y += row_height();
      }
    }
    if (const duration bound = picture_.shown().bound; bound > duration{0} && bound <= span_) {
      const point top = origin + point{x_of(bound), 0};
      out.line(top - point{0, 4}, top + point{0, bottom}, canvas::ink, 1.2, true);
      out.text(top - point{0, 11}, "bound", {11, "middle"});
    }
  }

 private:
  static constexpr std::size_t most_rows = 24;  // but for rows by sender, which are then slimmer
  enum class grain { nodes, groups, senders };
  using pixels = std::string;  // 'x' where something goes on; empty if nothing ever does

  struct row {
    std::string label;
    bool inside = false;
    std::vector<pixels> lanes{};
    pixels critical{};
  };

  double row_height() const { return rows_.size() > most_rows ? 13 : 22; }
  double x_of(duration time) const { return width * seconds(time) / seconds(span_); }

  int end_of(int rank) const {
    const int node = picture_.node_of(rank);
    return grain_ == grain::groups ? picture_.group_of(node) : node;
  }

  int key_of(const prediction::transfer& hop) const {
    return end_of(hop.from) * picture_.nodes() + (grain_ == grain::senders ? 0 : end_of(hop.to));
  }

  std::string name_of_end(int rank, std::size_t most) const {
    if (picture_.by_rank() && grain_ != grain::groups) {
      return concat({"rank ", picture_.shown().name_of_rank(rank)});
    }
    return shortened(picture_.groups()[end_of(rank)].name, most);
  }

  row row_for(const prediction::transfer& hop) const {
    if (grain_ == grain::senders) return {"from " + name_of_end(hop.from, 24)};
    if (end_of(hop.from) == end_of(hop.to)) return {"inside " + name_of_end(hop.from, 22), true};
    return {name_of_end(hop.from, 13) + " \xE2\x86\x92 " + name_of_end(hop.to, 13)};
  }

  /// In the order of their first transfers. Returns how many there are.
  std::size_t list_rows(grain by) {
    grain_ = by;
    rows_.clear();
    row_of_.assign(static_cast<std::size_t>(picture_.nodes()) * picture_.nodes(), -1);
    for (const prediction::transfer& hop : predicted_.transfers) {
      int& index = row_of_[key_of(hop)];
      if (index >= 0) continue;
      index = static_cast<int>(rows_.size());
      rows_.push_back(row_for(hop));
      rows_.back().lanes.resize(picture_.trees().size());
    }
    return rows_.size();
  }

  void mark(pixels& lane, const prediction::transfer& hop) const {
    lane.resize(width, ' ');
    const int first = std::min(static_cast<int>(x_of(hop.start)), width - 2);
    const int last = std::clamp(static_cast<int>(x_of(hop.end)), first + 2, width);
    std::fill(lane.begin() + first, lane.begin() + last, 'x');
  }

  static void draw_lane(canvas& out, point at, double thickness, const pixels& lane,
                        const char* colour) {
    for (std::size_t first = lane.find('x'); first != pixels::npos;) {
      const std::size_t last = std::min(lane.find(' ', first), lane.size());
      out.box(at + point{static_cast<double>(first), 0},
              {static_cast<double>(last - first), thickness}, colour);
      first = lane.find('x', last);
    }
  }

  void draw_row(canvas& out, point at, const row& shown) const {
    const double room = row_height() * 0.64;
    out.text(at + point{-8, 2 + room / 2}, shown.label,
             {row_height() > 13 ? 11.0 : 10.0, "end", shown.inside ? canvas::muted : canvas::ink});
    double used = 0;
    for (const pixels& lane : shown.lanes) used += lane.empty() ? 0 : 1;
    point top = at + point{0, 2};
    for (int tree = 0; tree < std::ssize(shown.lanes); ++tree) {
      if (shown.lanes[tree].empty()) continue;
      draw_lane(out, top, room / used, shown.lanes[tree], picture::colour_of(tree));
      top.y += room / used;
    }
    draw_lane(out, top + point{0, 0.5}, 2.5, shown.critical, canvas::ink);
  }

  /// 1, 2 or 5 times a power of ten, so that there are at most eight.
  duration tick_step() const {
    for (duration power{1};; power *= 10) {
      for (const int factor : {1, 2, 5}) {
        if (power * factor > span_ / 8) return power * factor;
      }
    }
  }

  const picture& picture_;
  const prediction& predicted_;
  duration span_;
  grain grain_ = grain::nodes;
  std::vector<int> row_of_;
  std::vector<row> rows_;
};

}  // namespace coppice::detail
