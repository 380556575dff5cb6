#pragma once

#include <algorithm>
#include <random>
#include <vector>

#include "cpu/cpu.hpp"
#include "cpu/grid.hpp"

namespace lowmm::cpu {

// Seeded normal values, quantized as if from BF16. `column_major` makes K the strided dimension of the scales
// and, unless they have four bits, of the elements.
struct Quantized {
  Quantized(const Format& format, int64_t rows, int64_t k, bool column_major, int threads = 1)
      : source(rows * k),
        codes(rows * (k + 1)),
        scales(rows * blocks_along(k, format.block_k)),
        offsets(scales.size()) {
    std::mt19937 random(rows + k);
    std::normal_distribution<float> normal;
    std::ranges::generate(source, [&] { return normal(random); });
    const auto array = [&](void* data, DType type, int64_t columns) {
      if (core::is_4bit(type)) return core::MutableArray{data, type, 0, round_up(columns, 2), 1};
      return core::MutableArray{data, type, 0, column_major ? 1 : columns, column_major ? rows : 1};
    };
    const DType scale_type = format.scale_type(DType::bf16);
    const int64_t blocks = blocks_along(k, format.block_k);
    core::MutableMatrix out{array(codes.data(), format.element, k), array(scales.data(), scale_type, blocks),
                            format, rows, k};
    if (format.offset) out.offsets = array(offsets.data(), DType::f32, blocks);
    if (format.global) out.global_scale = {&global, DType::f32};
    rule = {format.element, scale_type, out.offsets.type};
    quantize({1, {source.data(), DType::f32, 0, k, 1}, out, nullptr, {}, {}, rule}, threads);
    const auto readable = [](const core::MutableArray& array) {
      return core::Array{array.data, array.type, 0, array.row_stride, array.column_stride};
    };
    matrix = {readable(out.elements), readable(out.scales), format, rows, k};
    matrix.offsets = readable(out.offsets);
    matrix.global_scale = readable(out.global_scale);
  }
  Quantized(const Quantized&) = delete;

  std::vector<float> source;
  std::vector<uint32_t> codes;
  std::vector<float> scales;
  std::vector<float> offsets;
  float global = 1;
  core::ScaleRule rule;
  core::Matrix matrix;
};

}  // namespace lowmm::cpu
