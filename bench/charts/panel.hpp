// A pair of axes on a canvas.
#pragma once

#include <limits>
#include <string>
#include <vector>

#include "charts/canvas.hpp"

namespace lowmm::bench {

struct Axis {
  std::string title;
  bool logarithmic = true;
  std::string unit{};  // follows each tick's number
  double least = std::numeric_limits<double>::infinity();
  double most = -std::numeric_limits<double>::infinity();

  void include(double value);
  bool empty() const { return least > most; }

  double fraction(double value) const;                 // of the way along it, with a margin at both ends
  std::vector<double> ticks(double most_ticks) const;  // round values
};

class Panel {
 public:
  // Draws the axes, which are not empty. `box` includes their labels and the title.
  Panel(Canvas& canvas, const Box& box, std::string_view title, Axis x, Axis y);

  Point at(double x, double y) const;
  const Box& area() const { return area_; }

 private:
  Box area_;
  Axis x_;
  Axis y_;
};

}  // namespace lowmm::bench
