// What the 4-bit, integer and microscaled formats refuse.
#include <algorithm>

#include "gemm/rig.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

class BadFormat : public DeviceTest {
 protected:
  // Spoils the weights [2, 6, 70] of a valid GEMM.
  static testing::AssertionResult gemm_refuses(const char* format, const std::function<void(Operand&)>& spoil,
                                               std::string_view argument, std::string_view words,
                                               Error::Code code = Error::value) {
    const Rig rig({.kernel = std::string("bf16:") + format, .m = 3, .n = 6, .k = 70, .batch = 2}, GetParam());
    Gemm call = rig.gemm();
    spoil(call.w);
    const testing::AssertionResult result =
        refuses([&] { gemm(call, rig.context()); }, argument, words, code);
    EXPECT_TRUE(rig.out().untouched());
    return result;
  }

  using Spoil = std::function<void(MutableOperand&, QuantizeOptions&, const View& one_value)>;

  static testing::AssertionResult quantize_refuses(const char* format, const Spoil& spoil,
                                                   std::string_view argument, std::string_view words) {
    const Tensor source(GetParam(), DType::bf16, {2, 6, 70});
    const Tensor one_value(GetParam(), DType::f32, {});
    const OwnedOperand owned(GetParam(), Format::parse(format), source.view().shape);
    MutableOperand out = owned.operand();
    QuantizeOptions options;
    spoil(out, options, one_value.view());
    const testing::AssertionResult result =
        refuses([&] { quantize_guarded(source.view(), out, options); }, argument, words);
    EXPECT_TRUE(std::ranges::all_of(owned.parts(), &Tensor::untouched));
    return result;
  }
};

TEST_P(BadFormat, Scales) {
  const auto as = [](DType type) { return [type](Operand& w) { w.scales.type = type; }; };
  EXPECT_TRUE(gemm_refuses("mxfp4", as(DType::e4m3), "w.scales", "must be e8m0 for mxfp4", Error::type));
  EXPECT_TRUE(gemm_refuses("mxfp8", as(DType::f32), "w.scales", "must be e8m0 for mxfp8", Error::type));
  EXPECT_TRUE(gemm_refuses("nvfp4", as(DType::e8m0), "w.scales", "must be e4m3 for nvfp4", Error::type));
  EXPECT_TRUE(gemm_refuses("int8_row", as(DType::bf16), "w.scales", "must be fp32", Error::type));
  EXPECT_TRUE(gemm_refuses("int4_g32", as(DType::e4m3), "w.scales", "fp32, bf16 or fp16", Error::type));
  EXPECT_TRUE(
      gemm_refuses("nvfp4", [](Operand& w) { w.scales.shape[2] = 4; }, "w.scales", "needs [2, 6, 5]"));
  EXPECT_TRUE(gemm_refuses(
      "int4_g32", [](Operand& w) { w.scales.shape = {2, 3, 6}; }, "w.scales", "needs [2, 6, 3]"));
}

TEST_P(BadFormat, OffsetsAndGlobalScales) {
  EXPECT_TRUE(gemm_refuses("int4z_g32", [](Operand& w) { w.offsets = {}; }, "w.offsets", "needs offsets"));
  EXPECT_TRUE(
      gemm_refuses("int4_g32", [](Operand& w) { w.offsets = w.scales; }, "w.offsets", "has no offsets"));
  EXPECT_TRUE(gemm_refuses(
      "int4z_g32", [](Operand& w) { w.offsets.type = DType::f16; }, "w.offsets", "or the type of the scales",
      Error::type));
  EXPECT_TRUE(
      gemm_refuses("int4z_g64", [](Operand& w) { w.offsets.shape[2] = 1; }, "w.offsets", "needs [2, 6, 2]"));
  EXPECT_TRUE(
      gemm_refuses("int4z_row", [](Operand& w) { w.offsets.data = nullptr; }, "w.offsets", "null pointer"));
  EXPECT_TRUE(
      gemm_refuses("nvfp4", [](Operand& w) { w.global_scale = {}; }, "w.global_scale", "nvfp4 needs"));
  EXPECT_TRUE(
      gemm_refuses("mxfp4", [](Operand& w) { w.global_scale = w.scales; }, "w.global_scale", "mxfp4 has no"));
  EXPECT_TRUE(gemm_refuses(
      "nvfp4", [](Operand& w) { w.global_scale.shape = {3}; }, "w.global_scale", "one value or [B]"));
  EXPECT_TRUE(gemm_refuses(
      "nvfp4", [](Operand& w) { w.global_scale.type = DType::bf16; }, "w.global_scale", "must be fp32",
      Error::type));
  EXPECT_TRUE(gemm_refuses(
      "nvfp4", [](Operand& w) { w.global_scale.device.index = 9; }, "w.global_scale", "one device",
      Error::device));
}

TEST_P(BadFormat, FourBitElements) {
  for (const Dims& strides : {Dims{426, 71, 1}, Dims{421, 70, 1}, Dims{420, 1, 6}, Dims{420, 70, 0}}) {
    EXPECT_TRUE(
        gemm_refuses("mxfp4", [&](Operand& w) { w.data.strides = strides; }, "w", "rows start on a byte"));
  }
  EXPECT_TRUE(gemm_refuses(
      "int4_row", [](Operand& w) { w.data.type = DType::e2m1; }, "w", "has int4 elements", Error::type));
  EXPECT_TRUE(gemm_refuses(
      "int4_row", [](Operand& w) { w.format = {}; }, "w.format", "the formats are", Error::type));
}

TEST_P(BadFormat, QuantizeOptions) {
  const auto given = [](View QuantizeOptions::* option) -> Spoil {
    return [option](MutableOperand& /*out*/, QuantizeOptions& options, const View& one) {
      options.*option = one;
    };
  };
  const auto all = [](const QuantizeOptions& chosen) -> Spoil {
    return [chosen](MutableOperand& /*out*/, QuantizeOptions& options, const View& /*one*/) {
      options = chosen;
    };
  };
  EXPECT_TRUE(quantize_refuses("mxfp8", given(&QuantizeOptions::scale), "scale", "always searches"));
  EXPECT_TRUE(quantize_refuses("nvfp4", given(&QuantizeOptions::scale), "scale", "always searches"));
  EXPECT_TRUE(quantize_refuses("int4z_g32", given(&QuantizeOptions::scale_ub), "scale_ub", "block's range"));
  EXPECT_TRUE(
      quantize_refuses("mxfp4", given(&QuantizeOptions::global_scale), "global_scale", "mxfp4 has none"));
  EXPECT_TRUE(
      quantize_refuses("nvfp4", all({.rounding = ScaleRounding::floor}), "rounding", "no e8m0 scales"));
  EXPECT_TRUE(quantize_refuses("int4z_row", all({.int4_rule = Int4Rule::amax_over_8}), "int4_rule",
                               "without offsets"));
}

TEST_P(BadFormat, QuantizeOutputs) {
  EXPECT_TRUE(quantize_refuses(
      "nvfp4", [](MutableOperand& out, auto&&...) { out.global_scale.shape = {}; }, "out.global_scale",
      "written for a batch are [2]"));
  EXPECT_TRUE(quantize_refuses(
      "int4z_row", [](MutableOperand& out, auto&&...) { out.offsets = out.scales; }, "out.offsets",
      "overlaps out.scales"));
  EXPECT_TRUE(quantize_refuses(
      "mxfp4", [](MutableOperand& out, auto&&...) { out.data.strides = {420, 68, 1}; }, "out",
      "overlaps itself"));
}

TEST_P(BadFormat, UnpackKeepsTheTypeOfTheScales) {
  const Format format = Format::parse("int4_g32");
  const OwnedOperand from(GetParam(), format, {4, 64}, {.types = {DType::bf16}});
  const OwnedOperand to(GetParam(), format, {4, 64});
  EXPECT_TRUE(refuses([&] { unpack(from.operand(), to.operand()); }, "plain.scales",
                      "that of packed.scales, bf16", Error::type));
}

LOWMM_ON_EVERY_DEVICE(BadFormat);

}  // namespace
}  // namespace lowmm::test
