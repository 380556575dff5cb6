#include "check/conv_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "check/sampled_rows.hpp"
#include "reference/conv.hpp"
#include "reference/reference.hpp"

namespace lowmm::bench {
namespace {

constexpr int64_t kCorners = 8;

core::Dims3 spatial_dims(const Dims& shape) {
  return {static_cast<int>(shape[2]), static_cast<int>(shape[3]), static_cast<int>(shape[4])};
}

int64_t index_in(const View& view, int64_t outer, int64_t channel, const core::Dims3& at) {
  const Dims& strides = view.strides;
  return outer * strides[0] + channel * strides[1] + at[0] * strides[2] + at[1] * strides[3] +
         at[2] * strides[4];
}

// About a quarter of a million values for each operand, so that the reference takes milliseconds.
int64_t sample_count(const Dims& filter) {
  return std::clamp<int64_t>((1 << 18) / (filter[1] * core::product(spatial_dims(filter))), 8, 64);
}

}  // namespace

ConvCheck::ConvCheck(Machine& machine, const Conv3d& problem)
    : machine_(machine), filters_(pick(problem.out.shape[1], sample_count(problem.filter.data.shape))) {
  const int64_t batch = problem.out.shape[0];
  const core::Dims3 out_dims = spatial_dims(problem.out.shape);
  const int64_t pixels = core::product(out_dims);
  for (const int64_t row : pick(batch * pixels, sample_count(problem.filter.data.shape)))
    pixels_.push_back({row / pixels, core::place_in(out_dims, row % pixels)});
  // The first and the last corner are sampled already.
  for (int64_t corner = 1; corner < kCorners - 1; ++corner) {
    core::Dims3 at = core::place_in({2, 2, 2}, corner);
    for (size_t axis = 0; axis < at.size(); ++axis) at[axis] *= out_dims[axis] - 1;
    pixels_.push_back({corner % batch, at});
  }
}

std::vector<double> ConvCheck::fetch(const View& view, const std::vector<int64_t>& indices) const {
  if (indices.empty()) return {};
  const std::vector<std::byte> bytes = machine_.gather(view.data, dense_bytes(view.type, {1}), indices);
  std::vector<double> values(indices.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = reference::decode(bytes.data(), view.type, i);
  return values;
}

ConvCheck::Rows ConvCheck::windows(const Conv3d& problem) const {
  const View& x = problem.x.data;
  const core::Dims3 window = spatial_dims(problem.filter.data.shape);
  const int64_t taps = core::product(window);
  Rows rows(pixels_.size(), std::vector<double>(x.shape[1] * taps));
  std::vector<int64_t> indices;
  std::vector<double*> targets;
  for (size_t row = 0; row < rows.size(); ++row) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      core::Dims3 at = core::place_in(window, tap);
      bool inside = true;
      for (size_t axis = 0; axis < at.size(); ++axis) {
        at[axis] = pixels_[row].at[axis] * problem.stride[axis] + at[axis] * problem.dilation[axis] -
                   problem.pad_before[axis];
        inside = inside && at[axis] >= 0 && at[axis] < x.shape[2 + axis];
      }
      for (int64_t channel = 0; inside && channel < x.shape[1]; ++channel) {
        indices.push_back(index_in(x, pixels_[row].batch, channel, at));
        targets.push_back(&rows[row][channel * taps + tap]);
      }
    }
  }
  const double scale = problem.x.format.scaled ? fetch(problem.x.scales, {0})[0] : 1;
  const std::vector<double> values = fetch(x, indices);
  for (size_t i = 0; i < values.size(); ++i) *targets[i] = values[i] * scale;
  return rows;
}

ConvCheck::Rows ConvCheck::filters(const Operand& filter) const {
  const Dims& shape = filter.data.shape;
  const core::Dims3 window = spatial_dims(shape);
  const int64_t taps = core::product(window);
  const int64_t k = shape[1] * taps;
  const std::vector<std::byte> bytes =
      machine_.gather(filter.data.data, dense_bytes(filter.data.type, {k}), filters_);
  std::vector<double> scales{1};
  if (filter.format.scaled)
    scales = fetch(filter.scales, filter.format.block_rows == 1 ? filters_ : std::vector<int64_t>{0});
  Rows rows(filters_.size(), std::vector<double>(k));
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const core::Dims3 at = core::place_in(window, tap);
      for (int64_t channel = 0; channel < shape[1]; ++channel) {
        rows[row][channel * taps + tap] =
            reference::decode(bytes.data(), filter.data.type, index_in(filter.data, row, channel, at)) *
            scales[row % std::ssize(scales)];
      }
    }
  }
  return rows;
}

SampledOutput ConvCheck::convolve(const Conv3d& problem, bool as_ours) const {
  Rows x = windows(problem);
  Rows w = filters(problem.filter);
  if (as_ours && (problem.options.as_bf16 || problem.options.fp4_block_size != 0)) {
    if (const int block = problem.options.fp4_block_size; block != 0) {
      const auto act_amax = static_cast<float>(fetch(problem.options.act_amax, {0})[0]);
      for (std::vector<double>& row : x) reference::fake_quantize(row, block, act_amax);
    }
    for (Rows* rows : {&x, &w}) std::ranges::for_each(*rows, reference::round_to_bf16);
  }
  std::vector<double> w_squares;
  for (const std::vector<double>& filter : w)
    w_squares.push_back(dot(filter.data(), filter.data(), std::ssize(filter)));
  SampledOutput output;
  for (const std::vector<double>& window : x) {
    const double mean_square =
        dot(window.data(), window.data(), std::ssize(window)) / static_cast<double>(window.size());
    for (size_t i = 0; i < w.size(); ++i) {
      output.values.push_back(dot(window.data(), w[i].data(), std::ssize(window)));
      output.typical.push_back(std::sqrt(mean_square * w_squares[i]));
    }
  }
  if (const View& residual = problem.options.residual; residual.type != DType::none)
    std::ranges::transform(output.values, samples_of(residual), output.values.begin(), std::plus());
  return output;
}

std::vector<double> ConvCheck::samples_of(const View& out) const {
  std::vector<int64_t> indices;
  for (const Pixel& pixel : pixels_) {
    for (const int64_t filter : filters_) indices.push_back(index_in(out, pixel.batch, filter, pixel.at));
  }
  return fetch(out, indices);
}

Verdict ConvCheck::judge(const View& out, const SampledOutput& expected, const SampledOutput& unquantized,
                         double limit) const {
  const auto count = static_cast<int64_t>(dense_bytes(DType::i8, out.shape));
  if (const int64_t bad = machine_.count_non_finite(out.data, out.type, count)) {
    return {.fault = fmt::format("{} of {} outputs are unwritten or not finite", bad, count)};
  }
  return judge_samples(samples_of(out), out.type, expected, unquantized, limit, [this](size_t i) {
    const auto& [batch, at] = pixels_[i / filters_.size()];
    return fmt::format("{}, {}, {}, {}, {}", batch, filters_[i % filters_.size()], at[0], at[1], at[2]);
  });
}

}  // namespace lowmm::bench
