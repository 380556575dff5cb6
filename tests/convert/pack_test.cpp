// pack, unpack and dequantize, which all keep the values that they are given.
#include <array>

#include "core/problem.hpp"
#include "core/sizes.hpp"
#include "support/nearest_code.hpp"
#include "support/owned_operand.hpp"
#include "support/random.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

Layout any_layout(Random& random) {
  return random.pick<Layout>({{},
                              {},
                              {},
                              kAlignedRows,
                              {.offset = 1},
                              {.pad = 3},
                              {.step = 2},
                              {.transposed = true},
                              {.exact = true}});
}

class Weights : public DeviceTest {
 protected:
  // Every format and some shapes, in drawn layouts.
  void for_each_operand(const std::function<void(const OwnedOperand&)>& check) {
    for (const NamedFormat& format : formats()) {
      for (const Dims& shape : std::to_array<Dims>(
               {{1, 1}, {15, 17}, {16, 128}, {129, 272}, {3, 4099}, {3, 131, 144}, {2, 5, 33}})) {
        if (failed_enough() || (quick() && !random_.one_in(3))) continue;
        const OperandLayout layout{any_layout(random_), any_layout(random_), random_.one_in(3),
                                   kScaleTypes[random_.below(kScaleTypes.size())]};
        SCOPED_TRACE(std::string(format.name) + text(format.format, layout.types) + core::text(shape) +
                     text("elements", layout.elements) + text("scales", layout.scales) +
                     (layout.shared_scales ? " shared scales" : ""));
        const OwnedOperand weights(GetParam(), format.format, shape, layout);
        weights.fill(random_contents(format.format, 1));
        check(weights);
      }
    }
  }

  void expect_dequantized(const Operand& source, const std::vector<float>& values) {
    for (const DType type : {DType::f32, DType::bf16, DType::f16}) {
      const Layout layout = any_layout(random_);
      SCOPED_TRACE("to " + std::string(name(type)) + text("out", layout));
      const Tensor out(GetParam(), type, source.data.shape, layout);
      dequantize(source, out.view(), context_for(GetParam()));
      std::vector<float> expected = values;
      if (type != DType::f32) {
        for (float& value : expected) value = static_cast<float>(decoded(type, nearest_code(type, value)));
      }
      EXPECT_TRUE(same_values(out.values(), expected, out.columns()));
      EXPECT_TRUE(out.only_elements_written(out.image()));
    }
  }

  Layout draw_layout() { return any_layout(random_); }

 private:
  Random random_{1};
};

TEST_P(Weights, DequantizeRoundsElementTimesScale) {
  for_each_operand([this](const OwnedOperand& weights) {
    expect_dequantized(weights.operand(), weights.values());
    expect_dequantized(PackedOperand(weights.operand(), Format::parse("bf16")).operand, weights.values());
  });
}

TEST_P(Weights, DequantizeReadsEveryCode) {
  for (const char* name : {"bf16", "fp16", "fp8_tensor", "e5m2_tensor", "int8_row"}) {
    SCOPED_TRACE(name);
    const Format format = Format::parse(name);
    const int64_t count = int64_t{1} << bit_width(format.element);
    const Buffer codes(GetParam(), dense_bytes(format.element, {count}), false);
    Bytes bytes;
    std::vector<float> values;
    for (int64_t code = 0; code < count; ++code) {
      for (int shift = 0; shift < bit_width(format.element); shift += 8)
        bytes.push_back(static_cast<std::byte>(code >> shift));
      values.push_back(static_cast<float>(decoded(format.element, code)));
    }
    codes.write(0, bytes);
    const OwnedOperand ones(GetParam(), format, {count / 128, 128});
    ones.fill({});
    Operand source = ones.operand();
    source.data.data = codes.data();
    expect_dequantized(source, values);
  }
}

TEST_P(Weights, DequantizeReadsEveryCodeUnderEveryScale) {
  for (const char* name : {"mxfp8", "mxfp4", "nvfp4", "int4_g32"}) {
    SCOPED_TRACE(name);
    const Format format = Format::parse(name);
    const DType scale_type = format.element == DType::i4 ? DType::e4m3 : format.narrow_scale;
    const OwnedOperand weights(GetParam(), format, {256, 256});
    // Each 4-bit code comes in both halves of a byte.
    const auto element = [&](int64_t /*row*/, int64_t column) {
      return static_cast<float>(
          decoded(format.element, bit_width(format.element) == 4 ? (column + column / 16) % 16 : column));
    };
    weights.fill(
        {element,
         [&](int64_t row, int64_t /*column*/) { return static_cast<float>(decoded(scale_type, row)); },
         {},
         constant(0.3F)});
    expect_dequantized(weights.operand(), weights.values());
  }
}

TEST_P(Weights, PackingAddsLittleToWholeTiles) {
  for (const NamedFormat& format : formats()) {
    const OwnedOperand weights(GetParam(), format.format, {128, 384}, {.types = {DType::bf16}});
    size_t plain_bytes = 0;
    for (const Tensor* part : weights.parts()) plain_bytes += part->span().size();
    EXPECT_LE(packed_bytes(weights.operand(), Format::parse("bf16")) * 100, plain_bytes * 105) << format.name;
  }
}

TEST_P(Weights, UnpackUndoesPack) {
  for_each_operand([this](const OwnedOperand& weights) {
    const Operand plain = weights.operand();
    const PackedOperand packed(plain, plain.format);
    EXPECT_TRUE(packed.operand.constant);
    EXPECT_EQ(packed.operand.data.shape, plain.data.shape);
    EXPECT_TRUE(packed.memory.guards_intact());

    const OwnedOperand back(
        GetParam(), plain.format, plain.data.shape,
        {draw_layout(), draw_layout(), false, {plain.scales.type, plain.offsets.type == DType::f32}});
    unpack(packed.operand, back.operand(), context_for(GetParam()));
    EXPECT_TRUE(same_codes(back.elements().codes(), weights.elements().codes(), back.elements().columns()));
    EXPECT_TRUE(same_values(back.values(), weights.values(), back.elements().columns()));
    for (const Tensor* part : back.parts()) EXPECT_TRUE(part->only_elements_written(part->image()));
  });
}

TEST_P(Weights, PackedBytesServeAgainWithoutTheirOperand) {
  for_each_operand([this](const OwnedOperand& weights) {
    Operand described = weights.operand();
    const PackedOperand packed(described, described.format);
    for (View* part : {&described.data, &described.scales, &described.offsets, &described.global_scale})
      part->data = nullptr;
    const std::span<const std::byte> bytes = packed.memory.span();
    expect_dequantized(as_packed(described, described.format, bytes), weights.values());
    EXPECT_TRUE(refuses([&] { as_packed(described, described.format, bytes.first(bytes.size() - 1)); },
                        "bytes", "packed_bytes()", Error::value));
  });
}

TEST_P(Weights, PackingPackedWeightsCopiesThem) {
  const OwnedOperand weights(GetParam(), Format::parse("fp8_block"), {2, 131, 144});
  weights.fill(random_contents(weights.operand().format, 1));
  const PackedOperand once(weights.operand(), weights.operand().format);
  const PackedOperand twice(once.operand, weights.operand().format);
  EXPECT_TRUE(twice.memory.image() == once.memory.image());
}

TEST_P(Weights, EmptyOnesPack) {
  for (const Dims& shape : {Dims{0, 8}, Dims{3, 0}, Dims{0, 3, 8}}) {
    const OwnedOperand weights(GetParam(), Format::parse("fp8_row"), shape);
    const PackedOperand packed(weights.operand(), Format::parse("fp8_row"));
    unpack(packed.operand, weights.operand(), context_for(GetParam()));
    EXPECT_TRUE(packed.memory.untouched() && weights.elements().untouched());
  }
}

LOWMM_ON_EVERY_DEVICE(Weights);

TEST_P(GpuOnly, ScalesInsideAtomsCannotBeReplaced) {
  const OwnedOperand weights(kGpu, Format::parse("int4z_g64"), {19, 150});
  const PackedOperand packed(weights.operand(), Format::parse("bf16"));
  const Operand plain = weights.operand();
  const auto refused = [&](const Operand& altered, std::string_view argument) {
    return refuses([&] { unpack(altered, weights.operand(), context_for(kGpu)); }, argument,
                   "not as pack() left it", Error::value);
  };
  Operand altered = packed.operand;
  altered.scales = plain.scales;
  EXPECT_TRUE(refused(altered, "packed.scales"));
  altered = packed.operand;
  altered.offsets = plain.offsets;
  EXPECT_TRUE(refused(altered, "packed.offsets"));
  altered = packed.operand;
  altered.format.block_k = 32;
  EXPECT_TRUE(refused(altered, "packed.scales"));
}

// The Hopper kernels sum the padding, so it must be zeros.
TEST_P(GpuOnly, KBlocksHoldTheElementsAndZeros) {
  constexpr int64_t kRows = 19;
  constexpr int64_t kK = 150;
  for (const char* name : {"bf16", "fp8_row"}) {
    const Format format = Format::parse(name);
    const OwnedOperand weights(kGpu, format, {2, kRows, kK});
    weights.fill(random_contents(format, 1));
    const PackedOperand packed(weights.operand(), format);

    const int size = core::element_bytes(format.element);
    const auto layout = core::KBlockLayout::of(kRows, kK * size);
    const std::vector<uint32_t> codes = weights.elements().codes();
    std::vector<uint32_t> expected(2 * layout.matrix_bytes());
    for (int64_t i = 0; i < std::ssize(codes); ++i) {
      const int64_t at =
          i / kK / kRows * layout.matrix_bytes() + layout.offset(i / kK % kRows, i % kK * size);
      for (int byte = 0; byte < size; ++byte) expected[at + byte] = codes[i] >> (8 * byte) & 0xFFU;
    }
    std::vector<uint32_t> actual = packed.memory.codes();
    actual.resize(expected.size());
    EXPECT_TRUE(same_codes(actual, expected, core::KBlockLayout::kKBlockBytes)) << name;
  }
}

TEST(Pack, TakesTheFormatOfAnOperandThatIsOnlyAView) {
  const std::array<float, 2> row{1, 2};
  const Operand a{{row.data(), DType::f32, {1, 2}}};
  alignas(16) std::array<std::byte, 256> storage{};
  float out = 0;
  gemm({.a = a, .w = pack(a, a.format, storage), .out = {&out, DType::f32, {1, 1}}});
  EXPECT_EQ(out, 5);
}

}  // namespace
}  // namespace lowmm::test
