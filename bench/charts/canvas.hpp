// Drawing in SVG. All text is escaped here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lowmm::bench {

inline constexpr double kChartWidth = 1180;

// For SVG and HTML, in text or in an attribute.
std::string escaped(std::string_view text);

// At most `most` characters, with an ellipsis if there were more.
std::string shortened(std::string_view text, size_t most);

// An upper estimate of the text's width in common fonts.
double text_width(std::string_view text, double size = 12);

struct Point {
  double x = 0;
  double y = 0;
};

struct Box {
  double left = 0;
  double top = 0;
  double width = 0;
  double height = 0;

  double right() const { return left + width; }
  double bottom() const { return top + height; }
};

struct Font {
  enum Anchor : uint8_t { start, middle, end } anchor = start;
  double size = 12;
  std::string_view color = "#222";
  bool bold = false;
  double degrees = 0;
};

// How a series is drawn. A peer is hollow and dashed, in the colour and shape of our kernel of its name.
struct Look {
  size_t index = 0;
  bool peer = false;

  std::string_view color() const;
};

class Canvas {
 public:
  void text(Point at, std::string_view words, const Font& font = {});
  void rectangle(const Box& box, std::string_view fill, std::string_view tooltip = {});
  void line(const std::vector<Point>& points, std::string_view color, double width = 1, bool dashed = false);
  void marker(Point at, Look look, double radius, std::string_view tooltip = {});

  // Each of these draws below the existing contents, and grows the canvas.
  void heading(std::string_view title, std::string_view explanation);
  void append(const Canvas& other);

  void reach(Point corner);  // grows the canvas to include this point
  double height() const { return height_; }
  bool empty() const { return body_.empty(); }

  std::string svg(std::string_view description) const;

 private:
  std::string body_;
  double width_ = 0;
  double height_ = 0;
};

}  // namespace lowmm::bench
