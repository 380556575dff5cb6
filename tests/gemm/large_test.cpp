// Tensors past 2^31 elements, where a 32-bit offset would wrap. They are filled on the device, and only
// the rows round the boundaries come back.
#include <algorithm>

#include "core/codec.hpp"
#include "core/element.hpp"
#include "gemm/rig.hpp"
#include "support/gpu.hpp"
#include "support/nearest_code.hpp"
#include "support/skinny.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

constexpr int64_t kLong = 65537;
constexpr int64_t kWide = 32768;

const char* why_skipped() {
  if (quick()) return "too large for a quick run";
  return gpu::free_bytes() < (size_t{8} << 30) ? "needs 8 GiB of GPU memory" : nullptr;
}

std::vector<float> read_row(const Buffer& buffer, DType type, int64_t row, int64_t columns) {
  const size_t row_bytes = dense_bytes(type, {columns});
  const Bytes bytes = buffer.read(row * row_bytes, row_bytes);
  std::vector<float> values(columns);
  for (int64_t i = 0; i < columns; ++i) values[i] = core::load(bytes.data(), type, i);
  return values;
}

// Ones with scales of 1, but for a last row of twos: a wrapped offset would read ones there.
struct Ones {
  Ones(const Format& format, const Dims& shape) : elements(kGpu, dense_bytes(format.element, shape), true) {
    const bool nibbles = core::is_4bit(format.element);
    const auto byte_of = [&](float value) {
      return static_cast<std::byte>(nearest_code(format.element, value) * (nibbles ? 0x11 : 1));
    };
    const Bytes last_row(dense_bytes(format.element, {shape[shape.size() - 1]}), byte_of(2));
    elements.fill(byte_of(1));
    elements.write(elements.size() - last_row.size(), last_row);
    scale.fill(constant(1));
    const Dims blocks = format.scale_shape(shape);
    const Dims broadcast = shape.size() == 2 ? Dims{0, 0} : Dims{0, 0, 0};
    operand = {{elements.data(), format.element, shape, {}, kGpu},
               format,
               {scale.view().data, DType::f32, blocks, broadcast, kGpu}};
  }

  Buffer elements;
  Tensor scale{kGpu, DType::f32, {}};
  Operand operand;
};

class Past2To31 : public BackendTest {
 protected:
  void SetUp() override {
    BackendTest::SetUp();
    if (IsSkipped()) return;
    if (const char* reason = why_skipped()) GTEST_SKIP() << reason;
  }

  // The least M that the back end takes, as the naive kernel is slow.
  static int64_t few_rows() { return GetParam().name == "tiled" ? 40 : 1; }

  // A has one matrix, and W has `batch`.
  static void check(int64_t batch, int64_t m, int64_t n, int64_t k, bool packed = false,
                    const char* name = "fp8_tensor") {
    const Kernel kernel = Kernel::parse(name);
    const Ones a(kernel.a, {m, k});
    const Ones w(kernel.w, {batch, n, k});
    const Buffer out(kGpu, dense_bytes(DType::bf16, {batch, m, n}), true);
    const Buffer packed_memory(kGpu, packed ? packed_bytes(w.operand, a.operand.format) : 0, true);
    Context context = context_for(kGpu);
    Gemm problem{a.operand, w.operand, {out.data(), DType::bf16, {batch, m, n}, {}, kGpu}};
    if (packed)
      problem.w = pack(w.operand, a.operand.format, {packed_memory.data(), packed_memory.size()}, context);
    const Plan forced = plan(problem, GetParam().name);
    SCOPED_TRACE(forced.describe());
    const Tensor workspace = raw_memory(kGpu, forced.workspace_bytes());
    context.workspace = workspace.span();
    gemm(problem, context, &forced);

    const int64_t last = batch * m - 1;
    for (const int64_t row : {int64_t{0}, last / 2, std::max<int64_t>(last - 1, 0), last}) {
      std::vector<float> expected(n, static_cast<float>(row % m == m - 1 ? 2 * k : k));
      if (row / m == batch - 1) expected.back() *= 2;
      ASSERT_TRUE(same_values(read_row(out, DType::bf16, row, n), expected, n)) << "in row " << row;
    }
  }
};

TEST_P(Past2To31, Output) { check(1, kLong, kWide, 32); }
TEST_P(Past2To31, Activations) { check(1, kLong, 8, kWide); }
TEST_P(Past2To31, Weights) { check(1, few_rows(), kLong, kWide); }
TEST_P(Past2To31, PackedWeights) { check(1, few_rows(), kLong, kWide, true); }
TEST_P(Past2To31, LastMatrixOfABatch) { check(256, few_rows(), 4096, 6144); }

LOWMM_ON_BACKENDS(Past2To31, general_gpu_backends());

class NarrowPast2To31 : public Past2To31 {};

TEST_P(NarrowPast2To31, Int8Output) { check(1, kLong, kWide, 32, false, "int8_row"); }

TEST_P(NarrowPast2To31, Int4Weights) {
  check(1, few_rows(), 2 * kLong, kWide, true, "fp8_row:int4_g128");
  // The Hopper kernels dequantize only packed weights.
  if (GetParam().name != "tiled" && GetParam().name != "streaming")
    check(1, 1, 2 * kLong, kWide, false, "fp8_row:int4_g128");
}

LOWMM_ON_BACKENDS(NarrowPast2To31, general_gpu_backends());

class SkinnyPast2To31 : public Past2To31 {};

// It takes plain weights only in whole tiles of 16 rows.
TEST_P(SkinnyPast2To31, Weights) { check(1, 1, kLong + 15, kWide); }
TEST_P(SkinnyPast2To31, PackedWeights) { check(1, 7, kLong, kWide, true); }
TEST_P(SkinnyPast2To31, Int4Weights) { check(1, 1, 2 * kLong, kWide, true, "fp8_row:int4_g128"); }

LOWMM_ON_BACKENDS(SkinnyPast2To31, std::vector{*std::ranges::find_if(backends(), is_skinny)});

TEST_P(GpuOnly, Past2To31QuantizeAndDequantize) {
  if (const char* reason = why_skipped()) GTEST_SKIP() << reason;
  constexpr uint16_t kCode = 0x3C3C;  // in BF16; one byte, repeated
  const float value = core::decode_bf16(kCode);
  const Dims shape{kLong, kWide};
  const Buffer source(kGpu, dense_bytes(DType::bf16, shape), true);
  const Buffer elements(kGpu, dense_bytes(DType::e4m3, shape), true);
  const MutableView plain{source.data(), DType::bf16, shape, {}, kGpu};
  const std::vector<uint16_t> doubled(kWide, core::encode_bf16(2 * value));

  for (const char* name : {"fp8_tensor", "fp8_row", "fp8_group", "fp8_block", "int8_row", "int4_g128"}) {
    SCOPED_TRACE(name);
    source.fill(std::byte{kCode & 0xFFU});
    source.write(source.size() - 2 * kWide, std::as_bytes(std::span(doubled)));
    elements.fill(kPoison);
    const Format format = Format::parse(name);
    const Dims blocks = format.scale_shape(shape);
    const Buffer scales(kGpu, dense_bytes(DType::f32, blocks), true);
    const MutableOperand out{{elements.data(), format.element, shape, {}, kGpu},
                             format,
                             {scales.data(), DType::f32, blocks, {}, kGpu}};
    ASSERT_TRUE(quantize_guarded(plain, out));
    const float last_scale = read_row(scales, DType::f32, blocks[0] - 1, blocks[1]).back();
    EXPECT_FLOAT_EQ(last_scale, 2 * value / static_cast<float>(largest_value(format.element)));
    EXPECT_EQ(read_row(scales, DType::f32, 0, blocks[1]).front(),
              blocks[0] == 1 ? last_scale : last_scale / 2);

    source.fill(kPoison);
    dequantize(out, plain, context_for(kGpu));
    for (const int64_t row : {int64_t{0}, kLong - 2, kLong - 1}) {
      const std::vector<float> expected(kWide, row == kLong - 1 ? 2 * value : value);
      EXPECT_TRUE(same_values(read_row(source, DType::bf16, row, kWide), expected, kWide))
          << "in row " << row;
    }
  }
}

}  // namespace
}  // namespace lowmm::test
