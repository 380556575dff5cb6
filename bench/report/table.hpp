// The table on standard output. Its columns are fixed in advance, so that each shape's rows can be
// printed as soon as they are measured.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "report/result.hpp"

namespace lowmm::bench {

// A column for one of Result::details, or for "fast_accum" or "beyond_us".
struct DetailColumn {
  std::string title;
  std::string detail;
};

class Table {
 public:
  using Cell = std::function<std::string(const Result&)>;

  Table(const Environment& environment, size_t shape_width, size_t kernel_width,
        const std::vector<DetailColumn>& details = {}, const Cell& short_plan = {});

  void hide_rows() { hidden_ = true; }  // which leaves the line that names the device

  std::string heading() const;
  std::string rows(std::span<const Result> of_one_shape) const;
  // The geometric mean of each of our kernels' speed-ups, in each setting, for kernels that have two.
  // For a noisy run, why there are none.
  std::string summary(std::span<const Result> results) const;

 private:
  struct Column {
    std::string title;
    size_t width;
    Cell cell;
  };

  std::string geometric_means(std::span<const Result> results) const;
  std::string lead(std::string_view shape, std::string_view kernel, std::string_view provider) const;

  Environment environment_;
  size_t shape_width_;
  size_t kernel_width_;
  std::vector<Column> columns_;
  Cell plan_;
  bool hidden_ = false;
};

// Six characters at most below a million, and never an exponent.
std::string figure(std::optional<double> value);

}  // namespace lowmm::bench
