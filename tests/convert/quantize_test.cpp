// The CPU's quantizer against the rule of docs/formats.md, and the GPU's against the CPU's, bit for bit.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "convert/quantize_cases.hpp"
#include "support/nearest_code.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

struct Bits {
  std::vector<uint32_t> elements;
  std::vector<uint32_t> scales;
};

// The largest magnitude in each block; NaN where one is not finite.
std::vector<float> block_maxima(const QuantizeRig& rig, const std::vector<float>& source) {
  const int64_t k = rig.source.columns();
  std::vector<float> maxima(rig.out.scales().rows() * rig.out.scales().columns());
  for (int64_t i = 0; i < std::ssize(source); ++i) {
    float& amax = maxima[rig.out.block_of(i / k, i % k)];
    amax = std::isfinite(source[i]) && !std::isnan(amax) ? std::max(amax, std::abs(source[i])) : kNan;
  }
  return maxima;
}

struct BlockRule {
  float scale;
  float multiplier;
};

std::vector<BlockRule> block_rules(const QuantizeCase& problem, const QuantizeRig& rig,
                                   const std::vector<float>& source) {
  const std::vector<float> option = rig.option.values();
  const float largest = problem.format.element == DType::e4m3 ? 448 : 57344;
  std::vector<BlockRule> rules;
  for (float amax : block_maxima(rig, source)) {
    if (rig.options.scale.data != nullptr) {
      const float scale = option[rules.size() % option.size()];
      rules.push_back({scale, 1 / scale});
    } else if (std::isnan(amax)) {
      rules.push_back({kNan, kNan});
    } else {
      if (problem.option == QuantizeCase::scale_ub) amax = std::min(amax, option.front());
      const float multiplier = largest / std::max(amax, 1e-12F);
      rules.push_back({1 / multiplier, multiplier});
    }
  }
  return rules;
}

Bits by_the_rule(const QuantizeCase& problem) {
  const QuantizeRig rig(problem, kCpu);
  std::vector<float> values = rig.source.values();
  Bits bits;
  if (problem.format.scaled) {
    const std::vector<BlockRule> rules = block_rules(problem, rig, values);
    for (const BlockRule& rule : rules) bits.scales.push_back(std::bit_cast<uint32_t>(rule.scale));
    const int64_t k = rig.source.columns();
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const float multiplier = rules[rig.out.block_of(i / k, i % k)].multiplier;
      const float scaled = std::isinf(multiplier) ? 0 : values[i] * multiplier;
      values[i] = std::isfinite(values[i]) ? scaled : kNan;
    }
  }
  for (const float value : values) bits.elements.push_back(nearest_code(problem.format.element, value));
  return bits;
}

Bits quantized(const QuantizeCase& problem, Device device) {
  const QuantizeRig rig(problem, device);
  EXPECT_TRUE(quantize_guarded(rig.source.view(), rig.out.operand(), rig.options, problem.cap))
      << "a write outside the workspace";
  for (const Tensor* part : {&rig.out.elements(), &rig.out.scales()}) {
    EXPECT_TRUE(part->only_elements_written(part->image()))
        << "a write beside the " << name(part->view().type) << " part";
  }
  return {rig.out.elements().codes(), rig.out.scales().codes()};
}

using Quantize = DeviceTest;

TEST_P(Quantize, GivesTheRightBits) {
  const std::vector<QuantizeCase> cases = quantize_cases();
  for (size_t i = 0; i < cases.size() && !failed_enough(); i += quick() ? 7 : 1) {
    const QuantizeCase& problem = cases[i];
    SCOPED_TRACE(text(problem));
    const Bits expected = GetParam() == kCpu ? by_the_rule(problem) : quantized(problem, kCpu);
    const Bits actual = quantized(problem, GetParam());
    const size_t k_axis = problem.shape.size() - 1;
    EXPECT_TRUE(
        same_codes(actual.scales, expected.scales, problem.format.scale_shape(problem.shape)[k_axis]));
    EXPECT_TRUE(same_codes(actual.elements, expected.elements, problem.shape[k_axis]));
  }
}

TEST_P(Quantize, ScaleUbCapsAmaxAndNotTheScale) {
  const Tensor source(GetParam(), DType::f32, {1, 2});
  const Tensor cap(GetParam(), DType::f32, {1});
  const OwnedOperand out(GetParam(), Format::parse("fp8_row"), {1, 2});
  source.fill([](int64_t /*row*/, int64_t column) { return column == 0 ? 7.0F : -1000.0F; });
  cap.fill(constant(14));
  ASSERT_TRUE(quantize_guarded(source.view(), out.operand(), {.scale_ub = cap.view()}));
  EXPECT_EQ(out.scales().values(), std::vector{1.0F / 32});
  EXPECT_EQ(out.values(), (std::vector{7.0F, -14.0F}));
}

TEST_P(Quantize, AnEmptyTensorWritesNothing) {
  for (const NamedFormat& format : formats()) {
    for (const Dims& shape : {Dims{0, 8}, Dims{3, 0}, Dims{0, 3, 8}}) {
      const Tensor plain(GetParam(), DType::f32, shape);
      const OwnedOperand out(GetParam(), format.format, shape);
      quantize(plain.view(), out.operand(), context_for(GetParam()));
      dequantize(out.operand(), plain.view(), context_for(GetParam()));
      EXPECT_TRUE(plain.untouched() && out.elements().untouched() && out.scales().untouched());
    }
  }
}

LOWMM_ON_EVERY_DEVICE(Quantize);

}  // namespace
}  // namespace lowmm::test
