#include "charts/panel.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace lowmm::bench {
namespace {

// The ends of an axis on its own scale. One that holds a single value is given some length.
std::pair<double, double> ends(const Axis& axis) {
  const double low = axis.logarithmic ? std::log10(axis.least) : axis.least;
  const double high = axis.logarithmic ? std::log10(axis.most) : axis.most;
  const double margin = std::max((high - low) * 0.06, axis.logarithmic ? 0.05 : 1 + std::abs(high) * 0.01);
  return {low - margin, high + margin};
}

std::vector<double> even_ticks(double low, double high, double most_ticks) {
  const double least_step = (high - low) / most_ticks;
  double step = std::pow(10, std::floor(std::log10(least_step)));
  for (const double factor : {2.0, 2.5, 2.0}) step *= step < least_step ? factor : 1;
  std::vector<double> ticks;
  const double first = std::ceil(low / step);
  for (int i = 0; (first + i) * step <= high; ++i) ticks.push_back((first + i) * step);
  return ticks;
}

}  // namespace

void Axis::include(double value) {
  least = std::min(least, value);
  most = std::max(most, value);
}

double Axis::fraction(double value) const {
  const auto [low, high] = ends(*this);
  return ((logarithmic ? std::log10(value) : value) - low) / (high - low);
}

std::vector<double> Axis::ticks(double most_ticks) const {
  const auto [low, high] = ends(*this);
  if (!logarithmic) return even_ticks(low, high, most_ticks);
  if (high - low < 0.8)
    return even_ticks(std::pow(10, low), std::pow(10, high), std::min(most_ticks * 0.7, 8.0));
  const std::vector<double> leads =
      3 * (high - low) <= most_ticks ? std::vector{1.0, 2.0, 5.0} : std::vector{1.0};
  std::vector<double> values;
  const auto step = static_cast<int>(std::ceil((high - low) / most_ticks));
  for (auto power = static_cast<int>(std::floor(low)); power <= high; power += step) {
    for (const double lead : leads) {
      const double value = lead * std::pow(10, power);
      if (fraction(value) >= 0 && fraction(value) <= 1) values.push_back(value);
    }
  }
  return values;
}

Panel::Panel(Canvas& canvas, const Box& box, std::string_view title, Axis x, Axis y)
    : area_{box.left + 66, box.top + 24, box.width - 78, box.height - 66},
      x_(std::move(x)),
      y_(std::move(y)) {
  constexpr std::string_view kGrid = "#e2e2e2";
  const auto label = [](const Axis& axis, double tick) {
    return fmt::format("{:g}{}", tick + 0.0, axis.unit);
  };
  canvas.rectangle(area_, "#fafafa");
  for (const double tick : x_.ticks(area_.width / 36)) {
    const double position = at(tick, y_.least).x;
    canvas.line({{position, area_.top}, {position, area_.bottom()}}, kGrid);
    canvas.text({position, area_.bottom() + 14}, label(x_, tick), {.anchor = Font::middle, .size = 11});
  }
  for (const double tick : y_.ticks(area_.height / 24)) {
    const double position = at(x_.least, tick).y;
    canvas.line({{area_.left, position}, {area_.right(), position}}, kGrid);
    canvas.text({area_.left - 5, position + 4}, label(y_, tick), {.anchor = Font::end, .size = 11});
  }
  const Point middle{area_.left + area_.width / 2, area_.top + area_.height / 2};
  canvas.text({middle.x, area_.top - 7}, title, {.anchor = Font::middle, .bold = true});
  canvas.text({middle.x, area_.bottom() + 30}, x_.title, {.anchor = Font::middle, .color = "#555"});
  canvas.text({box.left + 18, middle.y}, y_.title, {.anchor = Font::middle, .color = "#555", .degrees = -90});
  canvas.reach({box.right(), box.bottom()});
}

Point Panel::at(double x, double y) const {
  return {area_.left + area_.width * x_.fraction(x), area_.bottom() - area_.height * y_.fraction(y)};
}

}  // namespace lowmm::bench
