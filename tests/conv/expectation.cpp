#include "conv/expectation.hpp"

#include <cmath>
#include <numeric>

#include "core/volume.hpp"
#include "reference/conv.hpp"
#include "support/call.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

using Row = std::vector<double>;

double dot(const Row& x, const Row& y) { return std::transform_reduce(x.begin(), x.end(), y.begin(), 0.0); }

Row window_of(const ConvCase& c, const std::vector<float>& x, int64_t batch, const Three& pixel) {
  const int64_t taps = core::product(c.window);
  Row window(c.channels * taps);
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Three step = core::place_in(c.window, tap);
    int64_t place = 0;
    bool inside = true;
    for (size_t axis = 0; axis < 3; ++axis) {
      const int at = pixel[axis] * c.stride[axis] + step[axis] * c.dilation[axis] - c.pad_before[axis];
      inside = inside && at >= 0 && at < c.input[axis];
      place = place * c.input[axis] + at;
    }
    for (int64_t channel = 0; inside && channel < c.channels; ++channel)
      window[channel * taps + tap] = x[(batch * c.channels + channel) * core::product(c.input) + place];
  }
  return window;
}

std::vector<Row> filters_of(const ConvRig& rig) {
  const std::vector<float> values = rig.filter.values();
  const std::vector<float> scales = rig.filter_scales.values();
  const int64_t k = std::ssize(values) / rig.problem.filters;
  std::vector<Row> filters;
  for (int64_t i = 0; i < rig.problem.filters; ++i) {
    Row& row = filters.emplace_back(values.begin() + i * k, values.begin() + (i + 1) * k);
    if (rig.kernel.filter.element == DType::f32 && rig.kernel.name != "tf32") reference::round_to_bf16(row);
    for (double& value : row) value *= rig.kernel.filter.scaled ? scales[i % std::ssize(scales)] : 1;
  }
  return filters;
}

}  // namespace

ConvExpectation::ConvExpectation(const ConvRig& rig) : rig_(&rig) {
  const ConvCase& c = rig.problem;
  const Dims shape = c.out_shape();
  const Three output{static_cast<int>(shape[2]), static_cast<int>(shape[3]), static_cast<int>(shape[4])};
  const int64_t pixels = core::product(output);
  const std::vector<float> x = rig.x.values();
  const std::vector<Row> filters = filters_of(rig);
  Row filter_norms;
  for (const Row& filter : filters) filter_norms.push_back(std::sqrt(dot(filter, filter)));
  const std::vector<float> bias = rig.bias.values();
  const double x_scale = rig.kernel.x.scaled ? rig.x_scale.values()[0] : 1;
  const float act_amax = rig.act_amax.values()[0];
  rig.reset_out();
  const std::vector<float> before = rig.out.values();

  // As for a GEMM: FP32 accumulation, FP8 tensor cores that align terms to about 14 bits, and one rounding.
  const bool fp8_cores = rig.kernel.x.scaled && rig.out.view().device == kGpu;
  const bool tf32 = rig.kernel.name == "tf32" && rig.out.view().device == kGpu;
  const double per_norm =
      static_cast<double>(filters[0].size() + 16) * 0x1p-23 + (fp8_cores || tf32 ? 0x1p-10 : 0);
  const double rounding = c.out_type == DType::f32 ? 0x1p-24 : c.out_type == DType::f16 ? 0x1p-11 : 0x1p-8;
  values_.resize(before.size());
  bounds_.resize(before.size());
  for (int64_t row = 0; row < c.batch * pixels; ++row) {
    Row window = window_of(c, x, row / pixels, core::place_in(output, row % pixels));
    if (rig.kernel.fp4) reference::fake_quantize(window, c.fp4_block_size, act_amax);
    if (rig.kernel.as_bf16) reference::round_to_bf16(window);
    const double norm = x_scale * std::sqrt(dot(window, window));
    for (int64_t filter = 0; filter < c.filters; ++filter) {
      const int64_t i = (row / pixels * c.filters + filter) * pixels + row % pixels;
      const double offset = c.bias_type != DType::none ? bias[filter] : 0;
      const double old = c.accumulate ? before[i] : 0;
      values_[i] = x_scale * dot(window, filters[filter]) + offset + old;
      bounds_[i] = per_norm * norm * filter_norms[filter] + 0x1p-21 * (std::abs(offset) + std::abs(old)) +
                   1.01 * rounding * std::abs(values_[i]) + 0x1p-25;
    }
  }
}

testing::AssertionResult ConvExpectation::met_by(const Bytes& image) const {
  const std::vector<float> actual = rig_->out.values(image);
  const Dims shape = rig_->problem.out_shape();
  Mismatches wrong(shape[2] * shape[3] * shape[4]);  // a row is a channel, and a column a pixel
  double error_squares = 0;
  double value_squares = 0;
  for (int64_t i = 0; i < std::ssize(actual); ++i) {
    if (!std::isfinite(values_[i])) {
      if (std::isfinite(actual[i])) wrong.add(i, actual[i], values_[i]);
      continue;
    }
    const double error = std::abs(actual[i] - values_[i]);
    if (std::isnan(error) || error > bounds_[i]) wrong.add(i, actual[i], values_[i]);
    error_squares += error * error;
    value_squares += values_[i] * values_[i];
  }
  if (testing::AssertionResult result = wrong.result(actual.size()); !result) return result;
  if (!rig_->out.only_elements_written(image))
    return testing::AssertionFailure() << "a write beside the output";
  // The relative error of only a few elements is mostly noise.
  const double relative_error = std::sqrt(error_squares / value_squares);
  if (actual.size() >= 128 && relative_error > 4e-3)
    return testing::AssertionFailure() << "the relative L2 error is " << relative_error;
  return testing::AssertionSuccess();
}

testing::AssertionResult ConvExpectation::met_under(const Conv3dPlan* plan) const {
  const std::string label =
      text(rig_->problem) + " | " +
      (plan != nullptr ? *plan : conv3d_plan(rig_->conv(), {}, rig_->context())).describe();
  return labelled(label, [&] { return met_by(rig_->run(plan)); });
}

}  // namespace lowmm::test
