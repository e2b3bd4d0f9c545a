// The network with a plan's trees: places on a ring, and each place's ranks on a ring inside it.
#pragma once

#include <coppice/schedule/detail/render_canvas.hpp>
#include <coppice/schedule/detail/render_picture.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

namespace coppice::detail {

class network_map {
 public:
  static constexpr point size{580, 480};

  explicit network_map(const picture& shown)
      : picture_(shown), count_(static_cast<int>(shown.groups().size())), spots_(shown.nodes()) {
    choose_radii();
    for (int id = 0; id < count_; ++id) seat_nodes(id);
  }

  void draw(canvas& out, point corner) const {
    const point centre = corner + size * 0.5;
    draw_links(out, centre);
    for (int id = 0; id < count_; ++id) {
      if (picture_.by_rank()) out.disc(centre + centre_of(id), disc_, canvas::wash, canvas::rule);
      draw_name(out, centre, id);
    }
    draw_arrows(out, centre);
    for (int node = 0; node < picture_.nodes(); ++node) draw_node(out, centre, node);
  }

  /// One tree by itself and in small: between places, or between the ranks of the only place.
  void draw_tree(canvas& out, point centre, double radius, int tree) const {
    const auto spot = [&](int node) {
      return centre +
             (count_ > 1 ? centre_of(picture_.group_of(node)) : spots_[node]).resized(radius);
    };
    const double dot = count_ > 16 ? 1.5 : 4;
    std::vector<int> drawn(spots_.size() * spots_.size());
    for (const prediction::transfer& hop : picture_.shown().predicted.transfers) {
      const int from = picture_.node_of(hop.from);
      const int to = picture_.node_of(hop.to);
      if (picture_.tree_of(hop.slice) != tree || (spot(from) - spot(to)).length() < 1) continue;
      if (drawn[from * spots_.size() + to]++ > 0) continue;
      out.arrow(spot(from), spot(to), {picture::colour_of(tree), dot / 2.5, dot});
    }
    for (const bool roots : {false, true}) {
      for (int node = 0; node < picture_.nodes(); ++node) {
        if (picture_.is_root(node) != roots) continue;
        out.disc(spot(node), dot, roots ? canvas::ink : "white", canvas::muted);
      }
    }
  }

 private:
  static constexpr double pi = std::numbers::pi;

  bool has_radial_names() const { return count_ > 16; }
  double angle_of(int group) const {
    return pi + (count_ > 2 ? pi / count_ : 0) + 2 * pi * group / count_;
  }
  point centre_of(int group) const { return point::polar(ring_, angle_of(group)); }

  /// How far from the centre discs may extend, and leave room for their names.
  double reach() const {
    if (has_radial_names()) return 160;
    return count_ == 2 || count_ == 4 ? 262 : 212;  // these lie sideways, or in the corners
  }

  void choose_radii() {
    std::size_t fullest = 1;
    for (const picture::group& group : picture_.groups()) {
      fullest = std::max(fullest, group.nodes.size());
    }
    const double share = 0.7 * std::sin(pi / count_);  // of the ring, for a disc
    const double wanted = fullest == 1 ? 22 : 42 + 8.0 * static_cast<double>(fullest);
    disc_ = count_ == 1 ? std::min(2 * wanted, reach())
                        : std::min(wanted, reach() * share / (1 + share));
    ring_ = count_ == 1 ? 0 : reach() - disc_;
    const double gap = fullest == 1 ? 1e3 : 0.75 * std::sin(pi / static_cast<double>(fullest));
    node_ =
        std::min(picture_.by_rank() && count_ > 1 ? 11.0 : 16.0, disc_ * 0.85 * gap / (1 + gap));
  }

  /// The node that talks most to other places faces them.
  void seat_nodes(int id) {
    const std::vector<int>& nodes = picture_.groups()[id].nodes;
    std::vector<std::uint64_t> outside(spots_.size());
    for (const picture::arrow& arrow : picture_.arrows()) {
      if (!picture_.crosses(arrow)) continue;
      outside[arrow.from] += arrow.bytes;
      outside[arrow.to] += arrow.bytes;
    }
    const int count = static_cast<int>(nodes.size());
    int front = 0;
    for (int i = 0; i < count; ++i) front = outside[nodes[i]] > outside[nodes[front]] ? i : front;
    const double radius = count == 1 ? 0 : disc_ - node_ * 1.6;
    const double facing = count_ == 1 ? -pi / 2 : angle_of(id) + pi;
    for (int i = 0; i < count; ++i) {
      spots_[nodes[i]] =
          centre_of(id) + point::polar(radius, facing + 2 * pi * (i - front) / count);
    }
  }

  void draw_links(canvas& out, point centre) const {
    const topology& net = topology_of(picture_.shown().net);
    for (int a = 0; a < count_ && !has_radial_names(); ++a) {
      for (int b = 0; b < a; ++b) {
        const route way =
            net.route_between(picture_.groups()[a].first_rank, picture_.groups()[b].first_rank);
        if (way.between->links.size() != 1) continue;
        out.line(centre + centre_of(a), centre + centre_of(b), canvas::wash, count_ > 6 ? 2 : 7);
      }
    }
  }

  void draw_name(canvas& out, point centre, int id) const {
    const std::string& name = picture_.groups()[id].name;
    const double radius = picture_.by_rank() ? disc_ : node_;
    const point outwards = point::polar(1, angle_of(id));
    const char* side = outwards.x < 0 ? "end" : "start";
    const point beside = centre + centre_of(id) + outwards * (radius + 6);
    if (has_radial_names()) {
      const double degrees = angle_of(id) * 180 / pi + (outwards.x < 0 ? 180 : 0);
      out.text(beside, shortened(name, 14), {.size = 10, .anchor = side, .degrees = degrees});
    } else if (count_ <= 6) {
      const point off{0, (outwards.y > 0.01 ? 1 : -1) * (radius + 11)};
      out.text(centre + centre_of(id) + off, shortened(name, 28),
               {13, "middle", canvas::ink, true});
    } else {
      draw_name_beside(out, beside + point{0, outwards.y * 5}, name, side);
    }
  }

  /// In two lines if it names a run, or a place within another.
  static void draw_name_beside(canvas& out, point at, std::string_view name, const char* side) {
    constexpr std::size_t most = 13;
    const std::size_t cut = std::min(name.find(" .. "), name.rfind('/'));
    if (name.size() <= most || cut == std::string_view::npos) {
      out.text(at, shortened(name, most), {11, side});
      return;
    }
    out.text(at - point{0, 6}, shortened(name.substr(0, cut), most), {10, side});
    out.text(at + point{0, 6}, shortened(name.substr(cut), most + 2), {10, side});
  }

  /// Arrows between the same two nodes fan out, and the two directions keep to their own sides.
  void draw_arrows(canvas& out, point centre) const {
    const std::vector<picture::arrow>& arrows = picture_.arrows();
    const std::size_t nodes = spots_.size();
    std::uint64_t heaviest = 1;
    std::vector<int> between(nodes * nodes);
    for (const picture::arrow& arrow : arrows) {
      if (picture_.crosses(arrow) || count_ == 1) heaviest = std::max(heaviest, arrow.bytes);
      ++between[arrow.from * nodes + arrow.to];
    }
    const double crowding = std::max(1.0, static_cast<double>(arrows.size()) / 40);
    std::vector<int> drawn(nodes * nodes);
    for (const picture::arrow& arrow : arrows) {
      const point from = spots_[arrow.from];
      const point to = spots_[arrow.to];
      const int lane = drawn[arrow.from * nodes + arrow.to]++;
      const bool two_way = between[arrow.to * nodes + arrow.from] > 0;
      const double middle = two_way ? -0.6 : (between[arrow.from * nodes + arrow.to] - 1) / 2.0;
      const double weight = static_cast<double>(arrow.bytes) / static_cast<double>(heaviest);
      const bool minor = !picture_.crosses(arrow) && count_ > 1;
      const double width = minor ? 1.2 : 1 + 2 * weight / (crowding * crowding);
      out.arrow(centre + from, centre + to,
                {picture::colour_of(arrow.tree), width, node_,
                 (lane - middle) * std::min(11.0, (to - from).length() / 12),
                 std::max(0.1, std::pow(crowding, -0.7))});
    }
  }

  void draw_node(canvas& out, point centre, int node) const {
    const bool root = picture_.is_root(node);
    out.disc(centre + spots_[node], node_, root ? canvas::ink : "white", canvas::muted);
    const std::string label = concat(
        {picture_.by_rank() ? picture_.shown().name_of_rank(node) : picture_.groups()[node].ranks});
    const double fitting = std::min(11.0, node_ * 2.8 / std::max<double>(2.2, label.size()));
    if (fitting < 6) return;
    out.text(centre + spots_[node], label, {fitting, "middle", root ? "white" : canvas::ink});
  }

  const picture& picture_;
  int count_;
  double ring_ = 0;  // the radii of the ring of places, of a place, and of a node
  double disc_ = 0;
  double node_ = 0;
  std::vector<point> spots_;  // by node, from the map's centre
};

}  // namespace coppice::detail
