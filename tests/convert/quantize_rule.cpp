#include "convert/quantize_rule.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/element.hpp"
#include "support/nearest_code.hpp"

namespace lowmm::test {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

struct Range {
  float min = HUGE_VALF;  // of the finite values
  float max = -HUGE_VALF;
  bool finite = true;

  void add(float value) {
    if (!std::isfinite(value)) {
      finite = false;
      return;
    }
    min = std::min(min, value);
    max = std::max(max, value);
  }
  float amax() const { return min > max ? 0 : std::max(std::abs(min), std::abs(max)); }
};

struct Block {
  float scale;
  float inverse;  // infinite where the codes are zeros
  float offset = 0;
};

// The nearest finite value of the type.
float stored(DType type, float value) {
  if (type == DType::f32) return value;
  const uint32_t code = nearest_code(type, value);
  return static_cast<float>(decoded(type, std::isinf(decoded(type, code)) ? code - 1 : code));
}

int mx_exponent(double amax, DType element, ScaleRounding rounding) {
  if (amax == 0) return -127;
  const int emax = element == DType::e4m3 ? 8 : 2;
  const int floor = std::ilogb(amax);
  const int fraction_bits = element == DType::e4m3 ? 3 : 1;
  int exponent = floor - emax;
  if (rounding == ScaleRounding::ceil && amax > std::ldexp(1.0, floor)) ++exponent;
  if (rounding == ScaleRounding::even)
    exponent += std::ilogb(std::nearbyint(std::ldexp(amax, fraction_bits - floor))) - fraction_bits;
  if (rounding == ScaleRounding::rceil)
    exponent = static_cast<int>(std::ceil(std::log2(amax / largest_value(element))));
  return std::clamp(exponent, -127, 127);
}

class Rule {
 public:
  explicit Rule(const QuantizeCase& problem)
      : problem_(problem), rig_(problem, kCpu), out_(rig_.out.operand()), option_(rig_.option.values()) {}

  PartCodes apply() const {
    std::vector<float> values = rig_.source.values();
    PartCodes parts(rig_.out.parts().size());
    if (problem_.format.scaled) {
      const std::vector<float> globals = global_scales(values);
      const std::vector<Block> blocks = blocks_of(values, globals);
      for (const Block& block : blocks) {
        parts[1].push_back(nearest_code(out_.scales.type, block.scale));
        if (problem_.format.offset) parts[2].push_back(nearest_code(out_.offsets.type, block.offset));
      }
      for (const float global : globals) parts[2].push_back(nearest_code(DType::f32, global));
      for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = element(values[i], blocks[block_of(i)]);
    }
    for (const float value : values) parts[0].push_back(nearest_code(problem_.format.element, value));
    return parts;
  }

 private:
  bool scales_given() const { return rig_.options.scale.data != nullptr; }
  int64_t block_of(int64_t i) const {
    return rig_.out.block_of(i / rig_.source.columns(), i % rig_.source.columns());
  }

  float capped_amax(const Range& range) const {
    return problem_.option == QuantizeCase::scale_ub ? std::min(range.amax(), option_.front()) : range.amax();
  }

  std::vector<float> global_scales(const std::vector<float>& values) const {
    if (!problem_.format.global) return {};
    std::vector<Range> matrices(problem_.shape.size() == 3 ? problem_.shape[0] : 1);
    for (size_t i = 0; i < values.size(); ++i) matrices[i * matrices.size() / values.size()].add(values[i]);
    std::vector<float> globals(matrices.size());
    const bool given = rig_.options.global_scale.data != nullptr;
    for (size_t i = 0; i < globals.size(); ++i)
      globals[i] = given ? option_[i % option_.size()] : capped_amax(matrices[i]) / 2688;
    return globals;
  }

  std::vector<Block> blocks_of(const std::vector<float>& values, const std::vector<float>& globals) const {
    std::vector<Range> ranges(rig_.out.scales().rows() * rig_.out.scales().columns());
    for (int64_t i = 0; i < std::ssize(values); ++i) ranges[block_of(i)].add(values[i]);
    std::vector<Block> blocks(ranges.size());
    for (size_t i = 0; i < blocks.size(); ++i) {
      blocks[i] =
          scales_given()
              ? with_scale(option_[i % option_.size()])
              : searched(ranges[i], globals.empty() ? 1 : globals[i * globals.size() / blocks.size()]);
    }
    return blocks;
  }

  Block with_scale(float wanted, float global = 1) const {
    const float scale = stored(out_.scales.type, wanted);
    return {scale, 1 / (scale * global)};
  }

  Block searched(const Range& range, float global) const {
    const Format& format = problem_.format;
    if (!range.finite) return {kNan, kNan};
    if (format.offset) {
      const float width = std::abs(range.max - range.min);
      Block block = with_scale(std::isinf(width) ? range.max / 15 - range.min / 15 : width / 15);
      block.offset = stored(out_.offsets.type, static_cast<float>(range.min + 8.0 * block.scale));
      return block;
    }
    const float amax = capped_amax(range);
    const auto largest = static_cast<float>(largest_value(format.element));
    if (format.global) return with_scale(std::isinf(1 / global) ? 0 : amax / largest / global, global);
    if (format.narrow_scale == DType::e8m0)
      return with_scale(std::ldexp(1.0F, mx_exponent(amax, format.element, problem_.rounding)));
    if (core::is_integer(format.element))
      return with_scale(amax / (problem_.int4_rule == Int4Rule::amax_over_8 ? 8 : largest));
    const float inverse = largest / std::max(amax, 1e-12F);
    return {1 / inverse, inverse};
  }

  float element(float value, const Block& block) const {
    const bool integer = core::is_integer(problem_.format.element);
    if (!integer && !std::isfinite(value)) return kNan;
    if (std::isinf(block.inverse)) return 0;
    if (!integer) return value * block.inverse;
    return ((std::isnan(value) ? HUGE_VALF : value) - block.offset) / block.scale;
  }

  QuantizeCase problem_;
  QuantizeRig rig_;
  Operand out_;
  std::vector<float> option_;
};

}  // namespace

PartCodes by_the_rule(const QuantizeCase& problem) { return Rule(problem).apply(); }

}  // namespace lowmm::test
