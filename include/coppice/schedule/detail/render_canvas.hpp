// The few SVG shapes that plans are drawn with.
#pragma once

#include <coppice/schedule/detail/render_text.hpp>

#include <cmath>
#include <string>
#include <string_view>

namespace coppice::detail {

struct point {
  double x = 0;
  double y = 0;

  static point polar(double radius, double angle) {
    return {radius * std::cos(angle), radius * std::sin(angle)};
  }

  double length() const { return std::hypot(x, y); }
  point resized(double to) const { return length() > 0 ? *this * (to / length()) : *this; }
  point turned() const { return {-y, x}; }
  point operator+(point other) const { return {x + other.x, y + other.y}; }
  point operator-(point other) const { return {x - other.x, y - other.y}; }
  point operator*(double factor) const { return {x * factor, y * factor}; }
};

struct text_style {
  double size = 12;
  const char* anchor = "start";
  const char* colour = "#24292f";
  bool bold = false;
  double degrees = 0;
};

class canvas {
 public:
  static constexpr const char* ink = "#24292f";
  static constexpr const char* muted = "#6e7781";
  static constexpr const char* rule = "#d8dee4";
  static constexpr const char* wash = "#eef2f6";

  /// `at` is level with the middle of the letters.
  void text(point at, std::string_view words, const text_style& style = {}) {
    const std::string turn =
        concat({" transform=\"rotate(", format_tenths(style.degrees), " ", pair(at), ")\""});
    add({"<text", number("x", at.x), number("y", at.y + style.size * 0.35),
         number("font-size", style.size), word("text-anchor", style.anchor),
         word("fill", style.colour), style.bold ? word("font-weight", "bold") : "",
         style.degrees != 0 ? turn : "", ">", xml_escaped(words), "</text>"});
  }

  void heading(point at, std::string_view words) { text(at, words, {.size = 13, .bold = true}); }

  void box(point corner, point size, const char* fill) {
    add({"<rect", number("x", corner.x), number("y", corner.y), number("width", size.x),
         number("height", size.y), word("rx", "1.5"), word("fill", fill), "/>"});
  }

  void disc(point centre, double radius, const char* fill, const char* outline = "none") {
    add({"<circle", number("cx", centre.x), number("cy", centre.y), number("r", radius),
         word("fill", fill), word("stroke", outline), "/>"});
  }

  void line(point from, point to, const char* colour, double width = 1, bool dashed = false) {
    add({"<path d=\"M", pair(from), " L", pair(to), "\"", word("stroke", colour),
         number("stroke-width", width), dashed ? word("stroke-dasharray", "4 3") : "", "/>"});
  }

  struct stroke {
    const char* colour;
    double width = 1;
    double clearance = 0;  // left free at both ends
    double bend = 0;       // how far to the right the middle lies
    double opacity = 1;
  };

  /// Heads are drawn outright, since viewers disagree on the colours of markers.
  void arrow(point from, point to, const stroke& style) {
    const point control = (from + to) * 0.5 + (to - from).turned().resized(2 * style.bend);
    const point tail = from + (control - from).resized(style.clearance);
    const point tip = to + (control - to).resized(style.clearance + 1);
    const point back = (control - to).resized(4 + 1.8 * style.width);
    const point barb = back.turned() * 0.42;
    add({"<g",
         number("opacity", style.opacity),
         "><path d=\"M",
         pair(tail),
         " Q",
         pair(control),
         " ",
         pair(tip + back * 0.9),
         "\"",
         word("fill", "none"),
         word("stroke", style.colour),
         number("stroke-width", style.width),
         "/><path d=\"M",
         pair(tip),
         " L",
         pair(tip + back + barb),
         " L",
         pair(tip + back - barb),
         " Z\"",
         word("fill", style.colour),
         "/></g>"});
  }

  std::string document(point size, std::string_view title) const {
    return concat({"<svg xmlns=\"http://www.w3.org/2000/svg\"", number("width", size.x),
                   number("height", size.y), " viewBox=\"0 0 ", pair(size), "\"",
                   word("font-family", "Helvetica, Arial, sans-serif"), ">\n<title>",
                   xml_escaped(title), "</title>\n",
                   R"(<rect width="100%" height="100%" fill="white"/>)", "\n", body_, "</svg>\n"});
  }

 private:
  static std::string pair(point at) { return format_tenths(at.x) + " " + format_tenths(at.y); }
  static std::string word(const char* name, std::string_view value) {
    return concat({" ", name, "=\"", value, "\""});
  }
  static std::string number(const char* name, double value) {
    return word(name, format_tenths(value));
  }
  void add(std::initializer_list<text_piece> pieces) { body_ += concat(pieces) + "\n"; }

  std::string body_;
};

}  // namespace coppice::detail
