// Speed-ups as a coloured table, which stays legible at hundreds of cells where bars would not.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "charts/charts.hpp"
#include "report/means.hpp"

namespace lowmm::bench {
namespace {

constexpr size_t kMostShapes = 400;
constexpr size_t kMostColumns = 100;
constexpr double kCellWidth = 52;
constexpr double kCellHeight = 18;
constexpr double kHeaderDegrees = 35;

using Measure = std::function<std::optional<double>(size_t shape, const StoredRow& row)>;

struct Column {
  const Series* series;
  GeometricMean mean;
};

// Blue for faster and orange for slower, at full strength from a factor of 4.
void draw_cell(Canvas& canvas, Point corner, std::optional<double> value, std::string_view otherwise,
               std::string_view tooltip, bool bold = false) {
  const double strength = value ? std::pow(std::min(std::abs(std::log2(*value)) / 2, 1.0), 0.7) : 0;
  const std::array full = value > 1.0 ? std::array{80, 160, 230} : std::array{245, 140, 60};
  std::string color = "#";
  for (const int channel : full)
    color += fmt::format("{:02x}", std::lround(std::lerp(247, channel, strength)));
  canvas.rectangle({corner.x, corner.y, kCellWidth - 1, kCellHeight - 1}, color, tooltip);
  std::string text(otherwise);
  if (value)
    text = *value >= 0.01 && *value < 100 ? fmt::format("{:.2f}", *value) : fmt::format("{:.3g}", *value);
  canvas.text({corner.x + kCellWidth / 2, corner.y + 13}, shortened(text, 7),
              {.anchor = Font::middle, .size = 11, .bold = bold});
}

std::string shape_text(const StoredRow& row) {
  return row.name.empty() ? shortened(row.shape, 44)
                          : shortened(row.name, 40) + "  " + shortened(row.shape, 44);
}

class Grid {
 public:
  Grid(const Section& section, Measure measure) : section_(section), measure_(std::move(measure)) {
    for (const Series& series : section.series) {
      Column column{&series, {}};
      for (const auto& [shape, row] : series.rows) column.mean.add(measure_(shape, *row));
      if (column.mean.count > 0 && series.label != section.reference) columns_.push_back(column);
    }
    all_columns_ = columns_.size();
    columns_.resize(std::min(all_columns_, kMostColumns));
  }

  Canvas draw(const std::string& title) {
    if (columns_.empty()) return {};
    const size_t shapes = std::min(section_.shapes.size(), kMostShapes);
    std::string explanation = "Blue is faster and orange slower. Shapes are MxNxK; the mean is geometric.";
    if (section_.shapes.front()->op != "gemm")
      explanation = "Blue is faster and orange slower; the mean is geometric.";
    if (shapes < section_.shapes.size() || columns_.size() < all_columns_) {
      explanation +=
          fmt::format(" The first {} of {} shapes and {} of {} kernels are shown; a mean covers all shapes.",
                      shapes, section_.shapes.size(), columns_.size(), all_columns_);
    }
    canvas_.heading(title, explanation);

    double label_width = text_width("all shapes");
    for (size_t i = 0; i < shapes; ++i)
      label_width = std::max(label_width, text_width(shape_text(*section_.shapes[i])));
    double header = 0;
    for (const Column& column : columns_)
      header = std::max(header, text_width(shortened(column.series->label, 44)));
    const double overhang = header * 0.82;  // the cosine of its angle
    const double block_width = label_width + 24 + kCellWidth * static_cast<double>(columns_.size());
    // Few kernels leave room for the shapes to go on in further blocks, side by side.
    const auto room =
        static_cast<size_t>(std::max(1.0, (kChartWidth - overhang + kCellWidth / 2) / block_width));
    const size_t blocks = std::clamp<size_t>(shapes / 8, 1, room);
    const size_t per_block = (shapes + blocks - 1) / blocks;
    Point corner{label_width + 20, canvas_.height() + header * 0.57 + 12};
    for (size_t first = 0; first < shapes; first += per_block, corner.x += block_width) {
      draw_block(corner, first, std::min(first + per_block, shapes));
      canvas_.reach({corner.x + block_width - label_width - 24 - kCellWidth / 2 + overhang, 0});
    }
    return std::move(canvas_);
  }

 private:
  void draw_block(Point corner, size_t first, size_t end) {
    const bool with_mean = first == 0 && section_.shapes.size() > 1;
    const double top = corner.y + (section_.shapes.size() > 1 ? kCellHeight + 5 : 0);
    const auto y_of = [&](size_t shape) { return top + kCellHeight * static_cast<double>(shape - first); };
    if (with_mean)
      canvas_.text({corner.x - 6, corner.y + 13}, "all shapes", {.anchor = Font::end, .bold = true});
    for (size_t shape = first; shape < end; ++shape) {
      canvas_.text({corner.x - 6, y_of(shape) + 13}, shape_text(*section_.shapes[shape]),
                   {.anchor = Font::end});
    }
    for (const auto& [series, mean] : columns_) {
      canvas_.text({corner.x + kCellWidth / 2 - 4, corner.y - 5}, shortened(series->label, 44),
                   {.color = series->look.peer ? "#777" : "#222", .degrees = -kHeaderDegrees});
      if (with_mean) {
        draw_cell(canvas_, corner, mean.value(), "", fmt::format("{}: {} shapes", series->label, mean.count),
                  true);
      }
      for (auto cell = series->rows.lower_bound(first); cell != series->rows.lower_bound(end); ++cell) {
        const auto& [shape, row] = *cell;
        draw_cell(canvas_, {corner.x, y_of(shape)}, measure_(shape, *row),
                  row->status == "wrong" ? "WRONG" : "–", tooltip(*series, *row));
      }
      corner.x += kCellWidth;
    }
    canvas_.reach({0, y_of(end) + 8});
  }

  const Section& section_;
  Measure measure_;
  std::vector<Column> columns_;
  size_t all_columns_ = 0;
  Canvas canvas_;
};

}  // namespace

Canvas speedup_chart(const Section& section) {
  return Grid(section, [&](size_t shape, const StoredRow& row) { return section.speedup(shape, row); })
      .draw("Speed-up over " + section.reference);
}

Canvas peer_chart(const Section& section) {
  // Where the baseline is every kernel's peer, this chart would repeat the first.
  const bool says_more = std::ranges::any_of(section.series, [](const Series& series) {
    const StoredRow& row = *series.rows.begin()->second;
    return row.role == Role::peer && row.op != "quantize";
  });
  if (!says_more) return {};
  return Grid(section,
              [](size_t, const StoredRow& row) {
                return row.role == Role::ours ? row.over_peer : std::nullopt;
              })
      .draw("Speed-up over the vendor's kernel in the same formats");
}

}  // namespace lowmm::bench
