#include "charts/canvas.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "cases/words.hpp"

namespace lowmm::bench {
namespace {

bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

std::string coordinates(const std::vector<Point>& points) {
  std::string text;
  for (const Point& point : points)
    text += fmt::format("{}{:.1f},{:.1f}", text.empty() ? "" : " ", point.x, point.y);
  return text;
}

std::string element_end(std::string_view element, std::string_view tooltip) {
  return tooltip.empty() ? "/>\n" : fmt::format("><title>{}</title></{}>\n", escaped(tooltip), element);
}

// A near circle, a square, a triangle, a diamond and a triangle on its tip.
std::vector<Point> outline(Point at, size_t index, double radius) {
  struct Polygon {
    int corners;
    double turn;
    double scale;
  };
  constexpr std::array<Polygon, 5> kPolygons{
      {{10, 0, 1}, {4, 0.5, 1.2}, {3, 0, 1.35}, {4, 0, 1.3}, {3, 0.5, 1.35}}};
  const auto [corners, turn, scale] = kPolygons.at(index % kPolygons.size());
  std::vector<Point> points;
  for (int corner = 0; corner < corners; ++corner) {
    const double angle = 2 * std::numbers::pi * (corner + turn) / corners;
    points.push_back({at.x + radius * scale * std::sin(angle), at.y - radius * scale * std::cos(angle)});
  }
  return points;
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : printable(text)) {
    switch (letter) {
      case '&': safe += "&amp;"; break;
      case '<': safe += "&lt;"; break;
      case '>': safe += "&gt;"; break;
      case '"': safe += "&quot;"; break;
      case '\'': safe += "&#39;"; break;
      default: safe += letter;
    }
  }
  return safe;
}

std::string shortened(std::string_view text, size_t most) {
  size_t characters = 0;
  size_t cut = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (!starts_character(text[i])) continue;
    if (++characters == most) cut = i;
    if (characters > most) return std::string(text.substr(0, cut)) + "…";
  }
  return std::string(text);
}

double text_width(std::string_view text, double size) {
  return 0.58 * size * static_cast<double>(std::ranges::count_if(text, starts_character));
}

std::string_view Look::color() const {
  // Eleven colours, so that a colour repeats with another marker.
  constexpr std::array<std::string_view, 11> kColors{"#444444", "#0072b2", "#d55e00", "#009e73",
                                                     "#b04fa0", "#d69a00", "#3fa9d9", "#8c510a",
                                                     "#5e3c99", "#7a9a01", "#d1245c"};
  return kColors.at(index % kColors.size());
}

void Canvas::text(Point at, std::string_view words, const Font& font) {
  body_ += fmt::format(R"(<text x="{:.1f}" y="{:.1f}")", at.x, at.y);
  if (font.anchor != Font::start)
    body_ += font.anchor == Font::end ? R"( text-anchor="end")" : R"( text-anchor="middle")";
  if (font.size != Font{}.size) body_ += fmt::format(R"( font-size="{}")", font.size);
  if (font.color != Font{}.color) body_ += fmt::format(R"( fill="{}")", font.color);
  if (font.bold) body_ += R"( font-weight="bold")";
  if (font.degrees != 0)
    body_ += fmt::format(R"x( transform="rotate({} {:.1f} {:.1f})")x", font.degrees, at.x, at.y);
  body_ += fmt::format(R"( pointer-events="none">{}</text>)", escaped(words)) + "\n";
}

void Canvas::rectangle(const Box& box, std::string_view fill, std::string_view tooltip) {
  body_ += fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" fill="{}"{})", box.left,
                       box.top, box.width, box.height, fill, element_end("rect", tooltip));
}

void Canvas::line(const std::vector<Point>& points, std::string_view color, double width, bool dashed) {
  body_ += fmt::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="{}"{}/>)",
                       coordinates(points), color, width, dashed ? R"( stroke-dasharray="5 3")" : "") +
           "\n";
}

void Canvas::marker(Point at, Look look, double radius, std::string_view tooltip) {
  body_ += fmt::format(R"(<polygon points="{}" fill="{}" fill-opacity="0.75" stroke="{}"{})",
                       coordinates(outline(at, look.index, radius)), look.peer ? "#fff" : look.color(),
                       look.color(), element_end("polygon", tooltip));
}

void Canvas::heading(std::string_view title, std::string_view explanation) {
  text({12, height_ + 30}, shortened(title, 120), {.size = 16, .bold = true});
  text({12, height_ + 48}, shortened(explanation, 190), {.color = "#555"});
  reach({12 + std::max(text_width(shortened(title, 120), 17), text_width(shortened(explanation, 190), 11)),
         height_ + 60});
}

void Canvas::append(const Canvas& other) {
  body_ += fmt::format("<g transform=\"translate(0 {:.0f})\">\n{}</g>\n", height_, other.body_);
  reach({other.width_, height_ + other.height_});
}

void Canvas::reach(Point corner) {
  width_ = std::max(width_, corner.x);
  height_ = std::max(height_, corner.y);
}

std::string Canvas::svg(std::string_view description) const {
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0:.0f}" height="{1:.0f}" )"
      R"(viewBox="0 0 {0:.0f} {1:.0f}" role="img" aria-label="{2}" fill="#222" font-size="12" )"
      R"(font-family="Helvetica, Arial, Liberation Sans, sans-serif">)"
      "\n"
      R"(<rect width="100%" height="100%" fill="#fff"/>)"
      "\n{3}</svg>\n",
      width_, height_ + 8, escaped(description), body_);
}

}  // namespace lowmm::bench
