#include "check/quantize_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "check/sampled_rows.hpp"
#include "core/portability.hpp"
#include "lowmm/quantize.hpp"

namespace lowmm::bench {
namespace {

std::vector<std::byte> fetch_rows(Machine& machine, const View& matrix, int64_t first, int64_t count) {
  const size_t row_bytes = dense_bytes(matrix.type, {matrix.shape[1]});
  std::vector<std::byte> bytes(row_bytes * count);
  machine.copy(bytes.data(), static_cast<const std::byte*>(matrix.data) + row_bytes * first, bytes.size());
  machine.synchronize();
  return bytes;
}

// A block row is the `block_height` rows that share one row of scales.
bool block_row_matches_cpu(Machine& machine, const View& source, const Operand& quantized, int64_t block_row,
                           int64_t block_height) {
  const Format& format = quantized.format;
  const int64_t first = block_row * block_height;
  const Dims shape{std::min(block_height, source.shape[0] - first), source.shape[1]};
  const std::vector<std::byte> values = fetch_rows(machine, source, first, shape[0]);
  const View view{values.data(), source.type, shape};

  // The block row's data, scales and offsets, from the device and from the CPU quantizer.
  std::vector<std::vector<std::byte>> theirs;
  std::vector<std::vector<std::byte>> ours;
  const auto add_part = [&](const View& part, int64_t first_row, const Dims& dims) {
    theirs.push_back(fetch_rows(machine, part, first_row, dims[0]));
    return MutableView{ours.emplace_back(theirs.back().size()).data(), part.type, dims};
  };
  MutableOperand out{add_part(quantized.data, first, shape), format};
  if (format.scaled) out.scales = add_part(quantized.scales, block_row, format.scale_shape(shape));
  if (format.offset) out.offsets = add_part(quantized.offsets, block_row, format.scale_shape(shape));
  // The global scale depends on the whole matrix, so the CPU quantizer is given the device's.
  float global = 0;
  float global_copy = 0;
  QuantizeOptions options;
  if (format.global) {
    machine.copy(&global, quantized.global_scale.data, sizeof(global));
    machine.synchronize();
    options.global_scale = {&global, DType::f32};
    out.global_scale = {&global_copy, DType::f32};
  }
  quantize(view, out, {}, options);
  return ours == theirs;
}

int64_t non_finite(Machine& machine, const View& matrix) {
  if (matrix.type == DType::none) return 0;
  return machine.count_non_finite(matrix.data, matrix.type, matrix.shape[0] * matrix.shape[1]);
}

}  // namespace

Verdict judge_quantized(Machine& machine, const Operand& source, const Operand& quantized) {
  if (const int64_t bad = non_finite(machine, quantized.data) + non_finite(machine, quantized.scales)) {
    return {.fault = fmt::format("{} elements or scales are unwritten or not finite", bad)};
  }
  const int64_t rows = source.data.shape[0];
  const std::array<int64_t, 1> batch{0};
  const std::vector<int64_t> sampled = pick(rows, 16);
  const Noise noise = noise_of(dequantized_rows(machine, quantized, batch, sampled),
                               dequantized_rows(machine, source, batch, sampled));
  Verdict verdict{Accuracy{std::nullopt, noise.sqnr_db, noise.mean_squared_error}};
  double half_step = quantized.data.type == DType::e5m2 ? 0x1p-3 : 0x1p-4;
  if (bit_width(quantized.data.type) == 4) half_step = 0x1p-2;
  if (std::isnan(noise.sqnr_db) || noise.sqnr_db < -20 * std::log10(half_step)) {
    verdict.fault = fmt::format("an SQNR of {:.1f} dB is more noise than rounding makes", noise.sqnr_db);
    return verdict;
  }

  int64_t block_height = quantized.format.scaled ? quantized.format.block_rows : 1;
  if (block_height == 0) block_height = rows;
  for (const int64_t block_row : pick(ceil_div(rows, block_height), block_height == 1 ? 16 : 3)) {
    if (block_row_matches_cpu(machine, source.data, quantized, block_row, block_height)) continue;
    verdict.fault =
        fmt::format("the blocks from row {} differ from the CPU quantizer's", block_row * block_height);
    break;
  }
  return verdict;
}

}  // namespace lowmm::bench
