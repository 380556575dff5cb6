// Packing filters, and the FP8 quantizer for 5-D tensors.
#include <limits>

#include "conv/owned_volume.hpp"
#include "core/codec.hpp"
#include "lowmm/conv.hpp"
#include "support/owned_operand.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

constexpr std::array kLayouts{kNdhwc, kNcdhw, VolumeLayout{.offset = 1, .pad = 3, .outer_pad = 2}};

class ConvConversions : public DeviceTest {
 protected:
  // Against quantize() of the same values as a matrix on the CPU.
  static void check_quantize(const Format& format, const OwnedVolume& source, const VolumeLayout& layout,
                             float cap = 0, float given = 0) {
    const Dims& shape = source.view().shape;
    const std::vector<float> values = source.values();
    const Dims flat{shape[0], std::ssize(values) / shape[0]};
    const auto options_on = [&](const Tensor& value) {
      value.fill(constant(cap + given));
      return QuantizeOptions{cap > 0 ? View(value.view()) : View{}, given > 0 ? View(value.view()) : View{}};
    };
    const OwnedOperand expected(kCpu, format, flat);
    quantize({values.data(), DType::f32, flat}, expected.operand(), {},
             options_on(Tensor(kCpu, DType::f32, {})));

    const OwnedVolume out(GetParam(), DType::e4m3, shape, layout);
    const Tensor scales(GetParam(), DType::f32, {format.block_rows == 1 ? shape[0] : 1}, {.step = 2});
    const Tensor workspace =
        raw_memory(GetParam(), conv3d_quantize_workspace_bytes(source.view(), format), 1);
    const Tensor option(GetParam(), DType::f32, {});
    Context context = context_for(GetParam());
    context.workspace = workspace.span();
    conv3d_quantize(source.view(), {out.view(), format, scales.view()}, context, options_on(option));
    EXPECT_TRUE(same_values(out.values(), expected.elements().values(), flat[1]));
    EXPECT_TRUE(same_values(scales.values(), expected.scales().values(), 1));
    EXPECT_TRUE(out.only_elements_written(out.image()) && workspace.guards_intact());
  }
};

TEST_P(ConvConversions, QuantizingGivesTheMatrixQuantizersBitsInAnyLayouts) {
  size_t turn = 0;
  for (const Dims& shape : {Dims{2, 48, 3, 9, 13}, Dims{5, 3, 2, 3, 40}, Dims{1, 272, 1, 2, 3}}) {
    for (const VolumeLayout& from : kLayouts) {
      for (const VolumeLayout& to : kLayouts) {
        const DType type = std::array{DType::f32, DType::bf16, DType::f16, DType::f32}[turn++ % 4];
        SCOPED_TRACE(testing::PrintToString(shape) + text("from", from) + text("to", to) +
                     std::string(name(type)));
        const OwnedVolume source(GetParam(), type, shape, from);
        source.fill(normal(turn));
        for (const char* format : {"fp8_tensor", "fp8_row"})
          check_quantize(Format::parse(format), source, to);
        check_quantize(Format::parse("fp8_tensor"), source, to, /*cap=*/1.5F);
        check_quantize(Format::parse("fp8_row"), source, to, 0, /*given=*/0.01F);
      }
    }
  }
}

TEST_P(ConvConversions, InfinityNeverBecomesAPlausibleNumber) {
  const OwnedVolume source(GetParam(), DType::f32, {2, 32, 1, 2, 3}, kNcdhw);
  source.fill([](int64_t row, int64_t column) {
    return row == 1 && column == 7 ? std::numeric_limits<float>::infinity() : 1;
  });
  for (const char* format : {"fp8_tensor", "fp8_row"}) {
    check_quantize(Format::parse(format), source, kNdhwc);
    check_quantize(Format::parse(format), source, kNdhwc, 0, /*given=*/0.5F);
  }
}

TEST_P(ConvConversions, UnpackingGivesBackWhatAConvolutionMultiplies) {
  size_t turn = 0;
  for (const char* format_name : {"bf16", "fp16", "fp32", "fp8_tensor", "fp8_row"}) {
    const Format format = Format::parse(format_name);
    for (const Dims& shape : {Dims{5, 3, 3, 3, 3}, Dims{17, 120, 1, 2, 3}, Dims{2, 64, 1, 1, 1}}) {
      for (const bool for_fp4 : {false, true}) {
        if (for_fp4 && format.scaled) continue;
        SCOPED_TRACE(format_name + testing::PrintToString(shape) + (for_fp4 ? " for FP4" : ""));
        const OwnedVolume filter(GetParam(), format.element, shape, kLayouts[++turn % 3]);
        const Tensor scales(GetParam(), DType::f32, {format.block_rows == 1 ? shape[0] : 1}, {.step = 3});
        filter.fill(normal(turn));
        scales.fill(normal(9));
        const Operand plain{filter.view(), format, format.scaled ? View(scales.view()) : View{}};
        const Tensor memory = raw_memory(GetParam(), packed_filter_bytes(plain, {for_fp4}));
        const Operand packed = pack_filter(plain, memory.span(), context_for(GetParam()), {for_fp4});
        const Operand again = as_packed_filter(plain, memory.span(), {for_fp4});
        EXPECT_TRUE(again.data.data == packed.data.data && again.data.strides == packed.data.strides &&
                    again.scales.data == packed.scales.data && again.packing == packed.packing);
        EXPECT_TRUE(packed.constant && memory.guards_intact());

        const Format wide = format.scaled || turn % 2 == 0 ? packed.format : Format{DType::f32};
        const OwnedVolume back(GetParam(), wide.element, shape, kLayouts[turn / 3 % 3]);
        const Tensor scales_back(GetParam(), DType::f32, scales.view().shape);
        unpack_filter(packed, {back.view(), wide, format.scaled ? scales_back.view() : MutableView{}},
                      context_for(GetParam()));
        std::vector<float> expected = filter.values();
        if (for_fp4) {
          for (float& value : expected) value = core::decode_bf16(core::encode_bf16(value));
        }
        EXPECT_TRUE(same_values(back.values(), expected, std::ssize(expected) / shape[0]));
        EXPECT_TRUE(back.only_elements_written(back.image()));
        EXPECT_TRUE(!format.scaled || same_values(scales_back.values(), scales.values(), 1));
      }
    }
  }
}

LOWMM_ON_EVERY_DEVICE(ConvConversions);

}  // namespace
}  // namespace lowmm::test
