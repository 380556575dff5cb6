#include "reference/conv.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "reference/reference.hpp"

namespace lowmm::reference {
namespace {

constexpr int64_t kBlockElements = int64_t{1} << 22;  // filter elements that share one gather of a window

double scale_at(const core::Array& scales, int64_t row) {
  return scales.present() ? decode(scales.data, scales.type, scales.index(0, row, 0)) : 1.0;
}

// To a float type with this many fraction bits and this least normal exponent, which saturates at `largest`.
float nearest(float value, int fraction_bits, int least_exponent, double largest) {
  const double magnitude = std::min<double>(std::abs(value), largest);
  const int exponent = magnitude == 0 ? least_exponent : std::max(std::ilogb(magnitude), least_exponent);
  const double step = std::ldexp(1.0, exponent - fraction_bits);
  return static_cast<float>(std::copysign(std::nearbyint(magnitude / step) * step, value));
}

void fake_quantize_block(std::span<double> block, float global) {
  if (!std::isfinite(global) ||
      !std::ranges::all_of(block, [](double value) { return std::isfinite(value); })) {
    std::ranges::fill(block, std::numeric_limits<double>::quiet_NaN());
    return;
  }
  float amax = 0;
  for (const double value : block) amax = std::max(amax, static_cast<float>(std::abs(value)));
  const float scale = global == 0 ? 0 : nearest(amax / (6 * global), 3, -6, 448) * global;
  for (double& value : block) {
    value = std::isnormal(scale) ? nearest(static_cast<float>(value) / scale, 1, 0, 6) * scale : 0;
  }
}

}  // namespace

std::vector<double> window(const core::ConvProblem& problem, int64_t row) {
  const core::ConvShape& shape = problem.shape;
  const core::Dims3 pixel = core::place_in(shape.output, row % shape.pixels());
  const double scale = scale_at(problem.x_scale, 0);
  std::vector<double> values(static_cast<size_t>(shape.channels) * shape.taps());
  for (int tap = 0; tap < shape.taps(); ++tap) {
    core::Dims3 at = core::place_in(shape.window, tap);
    bool inside = true;
    for (int axis = 0; axis < 3; ++axis) {
      at[axis] = pixel[axis] * shape.stride[axis] - shape.pad_before[axis] + at[axis] * shape.dilation[axis];
      inside = inside && at[axis] >= 0 && at[axis] < shape.input[axis];
    }
    for (int channel = 0; channel < shape.channels; ++channel) {
      const int64_t index = problem.x.index(row / shape.pixels(), channel, at);
      values[channel * shape.taps() + tap] =
          (inside ? decode(problem.x.data, problem.x.type, index) : 0) * scale;
    }
  }
  return values;
}

std::vector<double> filter_row(const core::ConvProblem& problem, int64_t filter) {
  const core::ConvShape& shape = problem.shape;
  const core::Volume& elements = problem.filter.elements;
  const double scale = scale_at(problem.filter.scales, filter);
  std::vector<double> values;
  for (int channel = 0; channel < shape.channels; ++channel) {
    for (int tap = 0; tap < shape.taps(); ++tap) {
      const int64_t index = problem.filter.index(filter, channel, tap, core::place_in(shape.window, tap));
      values.push_back(decode(elements.data, elements.type, index) * scale);
    }
  }
  return values;
}

void round_to_bf16(std::vector<double>& values) {
  for (double& value : values) value = rounded(value, DType::bf16);
}

void fake_quantize(std::vector<double>& window, int block, float act_amax) {
  for (size_t first = 0; first < window.size(); first += block) {
    fake_quantize_block(std::span(window).subspan(first, std::min<size_t>(block, window.size() - first)),
                        act_amax / 2688);
  }
  round_to_bf16(window);
}

void conv3d(const core::ConvProblem& problem, int threads) {
  const core::ConvShape& shape = problem.shape;
  const int64_t matrix_rows = problem.batch_merged ? shape.rows() : shape.pixels();
  const int64_t block_filters =
      std::max<int64_t>(kBlockElements / (int64_t{shape.channels} * shape.taps() + 1), 1);
  for (int64_t first = 0; first < shape.filters; first += block_filters) {
    std::vector<std::vector<double>> filters;
    for (int64_t filter = first; filter < std::min(first + block_filters, shape.filters); ++filter) {
      filters.push_back(filter_row(problem, filter));
      if (problem.filter.elements.type != problem.operands) round_to_bf16(filters.back());
    }
#pragma omp parallel for num_threads(threads)
    for (int64_t row = 0; row < shape.rows(); ++row) {
      std::vector<double> values = window(problem, row);
      if (problem.fp4_block != 0) {
        fake_quantize(values, problem.fp4_block, *problem.act_amax);
      } else if (problem.x.type != problem.operands) {
        round_to_bf16(values);
      }
      for (size_t i = 0; i < filters.size(); ++i) {
        finish(problem.out, row / matrix_rows, row % matrix_rows, first + static_cast<int64_t>(i),
               std::inner_product(values.begin(), values.end(), filters[i].begin(), 0.0));
      }
    }
  }
}

}  // namespace lowmm::reference
