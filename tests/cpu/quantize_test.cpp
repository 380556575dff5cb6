// Each way in which the quantizer cuts its work, against the scalar rules, bit for bit.
#include <cmath>

#include "each_instruction_set.hpp"
#include "quantized.hpp"

namespace lowmm::cpu {
namespace {

core::BlockRange range_of(const Quantized& quantized, const Block& block) {
  core::BlockRange range{0, INFINITY, -INFINITY};
  block.for_each_run([&](const Run& run) {
    for (int64_t k = run.column; k < run.column + run.count; ++k) {
      const float value = quantized.source[run.row * quantized.matrix.k + k];
      range = {std::max(range.amax_bits, core::magnitude_bits(value)), std::min(range.min, value),
               std::max(range.max, value)};
    }
  });
  return range;
}

float rounded(float value, DType type) {
  uint32_t code = 0;
  if (core::is_4bit(type)) {
    core::store_pair(&code, type, 0, value, 0);
  } else {
    core::store(&code, type, 0, value);
  }
  return core::load(&code, type, 0);
}

void expect_scalar_rules(const Quantized& quantized, int threads) {
  const core::Matrix& matrix = quantized.matrix;
  const Format& format = matrix.format;
  const Block whole{.rows = matrix.rows, .columns = matrix.k};
  const float global =
      format.global ? core::searched_global_scale(range_of(quantized, whole).amax_bits, nullptr) : 1;
  ASSERT_EQ(quantized.global, global);
  std::vector<float> values(quantized.source.size());
  dequantize({1, matrix, {values.data(), DType::f32, 0, matrix.k, 1}, {}}, threads);

  const Grid blocks(whole, 1, format.block_rows, format.block_k);
  int64_t wrong = 0;
  for (int64_t index = 0; index < blocks.size(); ++index) {
    const core::BlockScale block =
        core::searched_block(range_of(quantized, blocks[index]), quantized.rule, nullptr, global);
    blocks[index].for_each_run([&](const Run& run) {
      for (int64_t i = run.row * matrix.k + run.column, end = i + run.count; i < end; ++i) {
        const float element =
            rounded(core::to_element(quantized.source[i], block, format.element), format.element);
        wrong += values[i] != core::dequantized(element, block.scale, block.offset, global) ? 1 : 0;
      }
    });
  }
  EXPECT_EQ(wrong, 0);
}

TEST(CpuQuantize, EveryScaledFormatAcrossRunsAndBack) {
  for_each_instruction_set([](const simd::Kernels& /*simd*/) {
    for (const NamedFormat& format : formats()) {
      if (!format.format.scaled) continue;
      SCOPED_TRACE(format.name);
      for (const bool column_major : {false, true}) {
        expect_scalar_rules(Quantized(format.format, 3, kTaskElements + kRunFloats + 77, column_major, 3), 3);
      }
    }
  });
}

TEST(CpuQuantize, ThreadsShareALargeBlock) {
  for (const int threads : {1, 5}) {
    expect_scalar_rules(Quantized(Format::parse("fp8_tensor"), 19, kTaskElements + 77, false, threads),
                        threads);
    expect_scalar_rules(Quantized(Format::parse("int4z_row"), 2, 17 * kTaskElements + 77, false, threads),
                        threads);
  }
}

}  // namespace
}  // namespace lowmm::cpu
