// The charts that have axes.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "charts/charts.hpp"
#include "charts/panel.hpp"
#include "report/means.hpp"
#include "timing/sample_plan.hpp"

namespace lowmm::bench {
namespace {

constexpr size_t kMostSeries = 100;

std::span<const Series> shown_series(const Section& section) {
  return std::span(section.series).first(std::min(section.series.size(), kMostSeries));
}

// A canvas with its heading and the legend.
Canvas start_chart(const Section& section, const std::string& title, std::string explanation) {
  if (section.series.size() > kMostSeries)
    explanation += fmt::format(" The first {} kernels are shown.", kMostSeries);
  Canvas canvas;
  canvas.heading(title, explanation);
  Point at{12, canvas.height() + 8};
  for (const Series& series : shown_series(section)) {
    const std::string label = shortened(series.label, 44);
    const double width = 44 + text_width(label);
    if (at.x + width > kChartWidth) at = {12, at.y + 18};
    canvas.line({at, {at.x + 26, at.y}}, series.look.color(), 1.5, series.look.peer);
    canvas.marker({at.x + 13, at.y}, series.look, 4);
    canvas.text({at.x + 31, at.y + 4}, label);
    at.x += width;
  }
  canvas.reach({0, at.y + 14});
  return canvas;
}

// Shapes that differ only in M.
struct Family {
  std::string name;
  Axis tokens{"M"};
  Axis time{"time, us"};
  std::map<const Series*, std::map<double, const StoredRow*>> lines{};
};

std::vector<Family> families_of(const Section& section) {
  std::map<std::string, size_t> numbers;
  std::vector<Family> families;
  for (const Series& series : shown_series(section)) {
    for (const auto& [shape, row] : series.rows) {
      if (!row->us || row->family.empty()) continue;
      const size_t number = numbers.try_emplace(row->family, families.size()).first->second;
      if (number == families.size()) families.push_back({row->family});
      Family& family = families[number];
      family.tokens.include(row->m);
      family.time.include(*row->us);
      family.lines[&series][row->m] = row;
    }
  }
  std::erase_if(families, [](const Family& family) { return family.tokens.least == family.tokens.most; });
  return families;
}

// Where many points coincide, one stands for all. That bounds the size of the file.
class Crowd {
 public:
  bool admits(const Series& series, Point at) {
    return taken_.emplace(&series, std::lround(at.x / 3), std::lround(at.y / 3)).second;
  }

 private:
  std::set<std::tuple<const Series*, int64_t, int64_t>> taken_;
};

void draw_family(Canvas& canvas, const Box& box, const Family& family) {
  const Panel panel(canvas, box, shortened(family.name, 36), family.tokens, family.time);
  Crowd crowd;
  for (const auto& [series, rows] : family.lines) {
    std::vector<Point> points;
    for (const auto& [m, row] : rows) {
      const Point at = panel.at(m, row->us.value_or(1));
      if (!crowd.admits(*series, at)) continue;
      points.push_back(at);
      canvas.marker(at, series->look, 2.8, tooltip(*series, *row));
    }
    canvas.line(points, series->look.color(), 1.2, series->look.peer);
  }
}

std::optional<Point> roofline_point(const StoredRow& row) {
  if (!row.tflops || !row.gbps) return std::nullopt;
  return Point{1e3 * *row.tflops / *row.gbps, *row.tflops};
}

void draw_roofs(Canvas& canvas, const Panel& panel, const Axis& intensity, const Peaks& peaks) {
  const double slope = peaks.gbps * 1e-3;
  std::set<double> drawn{0};
  for (const auto& [tflops, name] :
       {std::pair(peaks.tflops_16bit, "16-bit"), std::pair(peaks.tflops_8bit, "8-bit"),
        std::pair(peaks.tflops_4bit, "4-bit")}) {
    if (!drawn.insert(tflops).second) continue;
    const Point end = panel.at(intensity.most, tflops);
    const Point ridge = panel.at(tflops / slope, tflops);
    canvas.line({panel.at(intensity.least, intensity.least * slope), ridge, end}, "#888", 1.5);
    canvas.text({ridge.x - 14, ridge.y + 1}, fmt::format("{}: {:.0f} TFLOPS", name, tflops),
                {.anchor = Font::end, .size = 11, .color = "#555"});
  }
}

// Above this SQNR only the output's rounding is left, and FP32 kernels would stretch the axis.
constexpr double kMostSqnr = 60;

struct Tradeoff {
  const Series* series;
  double speedup;
  double sqnr_db;
};

std::vector<Tradeoff> tradeoffs(const Section& section, bool few_tokens) {
  std::vector<Tradeoff> points;
  for (const Series& series : shown_series(section)) {
    GeometricMean speedup;
    std::vector<double> ratios;
    for (const auto& [shape, row] : series.rows) {
      if ((row->m <= 128 || row->op == "conv") != few_tokens || !row->sqnr_db) continue;
      speedup.add(section.speedup(shape, *row));
      ratios.push_back(std::clamp(*row->sqnr_db, -kMostSqnr, kMostSqnr));
    }
    if (const auto mean = speedup.value()) points.push_back({&series, *mean, percentile(ratios, 0.5)});
  }
  return points;
}

// The nearest place beside `at` that is free and within the panel, if there is one.
std::optional<Box> place_label(Point at, double width, const Box& area, const std::vector<Box>& taken) {
  for (int step = 0; step < 16; ++step) {
    const int lines = step % 2 == 0 ? step / 2 : -(step + 1) / 2;
    for (const double left : {at.x + 9, at.x - 9 - width}) {
      const Box box{left, at.y - 6 + 13.0 * lines, width, 12};
      const auto overlaps = [&box](const Box& other) {
        return box.left < other.right() && other.left < box.right() && box.top < other.bottom() &&
               other.top < box.bottom();
      };
      const bool inside = box.left >= area.left && box.right() <= area.right() && box.top >= area.top &&
                          box.bottom() <= area.bottom();
      if (inside && std::ranges::none_of(taken, overlaps)) return box;
    }
  }
  return std::nullopt;
}

void draw_tradeoffs(Canvas& canvas, const Box& box, std::string_view title,
                    const std::vector<Tradeoff>& points) {
  Axis speedup{"speed-up", true, "x"};
  Axis sqnr{"SQNR, dB", false};
  speedup.include(1);
  for (const Tradeoff& point : points) {
    speedup.include(point.speedup);
    sqnr.include(point.sqnr_db);
  }
  const Panel panel(canvas, box, title, speedup, sqnr);
  const double even = panel.at(1, 0).x;
  canvas.line({{even, panel.area().top}, {even, panel.area().bottom()}}, "#999");
  std::vector<Box> taken;
  for (const Tradeoff& point : points) {
    const Point at = panel.at(point.speedup, point.sqnr_db);
    taken.push_back({at.x - 6, at.y - 6, 12, 12});
  }
  for (const auto& [series, mean, sqnr_db] : points) {
    const Point at = panel.at(mean, sqnr_db);
    const std::string label = shortened(series->label, 36);
    if (const auto place = place_label(at, text_width(label, 10), panel.area(), taken)) {
      const bool on_right = place->left > at.x;
      const Point near{on_right ? place->left : place->right(), place->top + 6};
      canvas.line({at, near}, "#bbb", 0.7);
      canvas.text({near.x, near.y + 4}, label,
                  {.anchor = on_right ? Font::start : Font::end, .size = 11, .color = series->look.color()});
      taken.push_back(*place);
    }
    canvas.marker(at, series->look, 5, fmt::format("{}: {:.2f}x, {:.1f} dB", label, mean, sqnr_db));
  }
}

}  // namespace

Canvas time_chart(const Section& section) {
  constexpr size_t kMostPanels = 24;
  const std::vector<Family> families = families_of(section);
  if (families.empty()) return {};
  const size_t panels = std::min(families.size(), kMostPanels);
  std::string explanation = "One panel for each weight. Lower is faster, and a peer is dashed.";
  if (panels < families.size())
    explanation += fmt::format(" The first {} of {} are shown.", panels, families.size());
  Canvas canvas = start_chart(section, "Time against M", explanation);
  const size_t across = panels == 4 ? 2 : std::min<size_t>(panels, 3);
  Box box{0, 0, kChartWidth / static_cast<double>(across), 330};
  for (size_t i = 0; i < panels; ++i) {
    if (i % across == 0) box.top = canvas.height();
    box.left = box.width * static_cast<double>(i % across);
    draw_family(canvas, box, families[i]);
  }
  return canvas;
}

Canvas roofline_chart(const Section& section) {
  Axis intensity{"operations for each byte moved"};
  Axis rate{"TFLOPS"};
  for (const Series& series : shown_series(section)) {
    for (const auto& [shape, row] : series.rows) {
      const std::optional<Point> point = roofline_point(*row);
      if (!point) continue;
      intensity.include(point->x);
      rate.include(point->y);
    }
  }
  if (rate.empty()) return {};
  const Peaks& peaks = section.peaks;
  const bool has_roof = peaks.gbps > 0 && peaks.tflops_16bit > 0;
  if (has_roof) {
    const double highest = std::max({peaks.tflops_16bit, peaks.tflops_8bit, peaks.tflops_4bit});
    rate.include(highest);
    intensity.include(2e3 * highest / peaks.gbps);
    intensity.include(0.5e3 * peaks.tflops_16bit / peaks.gbps);
    rate.include(intensity.least * peaks.gbps * 1e-3);
  }
  Canvas canvas = start_chart(
      section, "Roofline",
      has_roof ? fmt::format("The slope is the memory's {:.0f} GB/s, and the roofs are the dense rates.",
                             peaks.gbps)
               : "The limits of this device are unknown, so no roof is drawn.");
  const Panel panel(canvas, {0, canvas.height(), kChartWidth, 520}, "", intensity, rate);
  if (has_roof) draw_roofs(canvas, panel, intensity, peaks);
  Crowd crowd;
  for (const Series& series : shown_series(section)) {
    for (const auto& [shape, row] : series.rows) {
      const std::optional<Point> point = roofline_point(*row);
      if (!point) continue;
      const Point at = panel.at(point->x, point->y);
      if (crowd.admits(series, at)) canvas.marker(at, series.look, 3, tooltip(series, *row));
    }
  }
  return canvas;
}

Canvas accuracy_chart(const Section& section) {
  std::vector<std::pair<std::string_view, std::vector<Tradeoff>>> panels{
      {"M up to 128", tradeoffs(section, true)}, {"M above 128", tradeoffs(section, false)}};
  std::erase_if(panels, [](const auto& panel) { return panel.second.empty(); });
  if (panels.empty()) return {};
  Canvas canvas =
      start_chart(section, "Accuracy against speed",
                  fmt::format("The median SQNR, up to {} dB, and the mean speed-up over {}. Up and to the "
                              "right is better.",
                              kMostSqnr, section.reference));
  Box box{0, canvas.height(), kChartWidth / static_cast<double>(panels.size()), 440};
  for (const auto& [title, points] : panels) {
    draw_tradeoffs(canvas, box, section.shapes.front()->op == "conv" ? "" : title, points);
    box.left += box.width;
  }
  return canvas;
}

}  // namespace lowmm::bench
