// The CPU's quantizer against the rule of docs/formats.md, and the GPU's against the CPU's, bit for bit.
#include <algorithm>
#include <array>
#include <bit>

#include "convert/quantize_rule.hpp"
#include "support/nearest_code.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

// FP32 keeps whichever NaN it is handed.
std::vector<uint32_t> codes_of(const Tensor& part) {
  std::vector<uint32_t> codes = part.codes();
  if (part.view().type != DType::f32) return codes;
  for (uint32_t& code : codes) code = nearest_code(DType::f32, std::bit_cast<float>(code));
  return codes;
}

PartCodes quantized(const QuantizeCase& problem, Device device) {
  const QuantizeRig rig(problem, device);
  EXPECT_TRUE(quantize_guarded(rig.source.view(), rig.out.operand(), rig.options, problem.cap))
      << "a write outside the workspace";
  PartCodes codes;
  for (const Tensor* part : rig.out.parts()) {
    EXPECT_TRUE(part->only_elements_written(part->image())) << "a write beside part " << codes.size();
    codes.push_back(codes_of(*part));
  }
  return codes;
}

// One FP32 row, quantized.
OwnedOperand quantized_row(Device device, const char* format, const std::vector<float>& row,
                           const QuantizeOptions& options = {}) {
  const Dims shape{1, std::ssize(row)};
  const Tensor source(device, DType::f32, shape);
  source.fill([&](int64_t /*row*/, int64_t column) { return row[column]; });
  OwnedOperand out(device, Format::parse(format), shape);
  EXPECT_TRUE(quantize_guarded(source.view(), out.operand(), options));
  return out;
}

using Quantize = DeviceTest;

TEST_P(Quantize, GivesTheRightBits) {
  const std::vector<QuantizeCase> cases = quantize_cases();
  for (size_t i = 0; i < cases.size() && !failed_enough(); i += quick() ? 7 : 1) {
    const QuantizeCase& problem = cases[i];
    SCOPED_TRACE(text(problem));
    const PartCodes expected = GetParam() == kCpu ? by_the_rule(problem) : quantized(problem, kCpu);
    const PartCodes actual = quantized(problem, GetParam());
    for (size_t part = 0; part < actual.size(); ++part) {
      const Dims shape = part == 0 ? problem.shape : problem.format.scale_shape(problem.shape);
      EXPECT_TRUE(same_codes(actual[part], expected[part], shape[shape.size() - 1])) << "in part " << part;
    }
  }
}

TEST_P(Quantize, MxScalesFollowTheRounding) {
  struct Known {
    float amax;
    ScaleRounding rounding;
    uint32_t byte;
    float value;
  };
  using enum ScaleRounding;
  for (const auto& [amax, rounding, byte, value] : std::to_array<Known>({
           {500, floor, 127, 448},
           {500, rceil, 128, 512},
           {500, even, 128, 512},
           {480, even, 127, 448},
           {448, rceil, 127, 448},
           {448, ceil, 128, 448},
           {256, ceil, 127, 256},
           {511.5, floor, 127, 448},
           {0, rceil, 0, 0},
       })) {
    const OwnedOperand out = quantized_row(GetParam(), "mxfp8", {amax, 0}, {.rounding = rounding});
    EXPECT_EQ(out.scales().codes().front(), byte) << amax;
    EXPECT_EQ(out.values().front(), value) << amax;
  }
}

TEST_P(Quantize, AZeroBlockDoesNotOverflowNvfp4Scales) {
  std::vector<float> row(32);
  std::fill(row.begin() + 16, row.end(), 1.0F);
  const OwnedOperand out = quantized_row(GetParam(), "nvfp4", row);
  EXPECT_EQ(out.scales().codes(), (std::vector<uint32_t>{0, 0x7E}));
  EXPECT_TRUE(same_values(out.values(), row, 32, 1e-6));
}

TEST_P(Quantize, Int4LiesLowHalfFirstAndEndsOnZeros) {
  const auto bytes_of = [](const OwnedOperand& out) {
    const Tensor copy = raw_memory(GetParam(), 2);
    copy.restore(out.elements().image());
    return copy.codes();
  };
  using Codes = std::vector<uint32_t>;
  EXPECT_EQ(bytes_of(quantized_row(GetParam(), "int4_row", {-7, 2.5, 3.5})), (Codes{0x29, 0x04}));
  EXPECT_EQ(bytes_of(quantized_row(GetParam(), "int4_row", {-8, 8, 1}, {.int4_rule = Int4Rule::amax_over_8})),
            (Codes{0x78, 0x01}));
  const OwnedOperand shifted = quantized_row(GetParam(), "int4z_row", {10, 40, 28});
  EXPECT_EQ(bytes_of(shifted), (Codes{0x78, 0x01}));
  EXPECT_EQ(shifted.offsets(), std::vector{26.0F});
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
      EXPECT_TRUE(plain.untouched() && std::ranges::all_of(out.parts(), &Tensor::untouched));
    }
  }
}

LOWMM_ON_EVERY_DEVICE(Quantize);

}  // namespace
}  // namespace lowmm::test
