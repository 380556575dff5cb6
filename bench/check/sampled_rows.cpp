#include "check/sampled_rows.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "device/random.hpp"
#include "reference/reference.hpp"

namespace lowmm::bench {

std::vector<int64_t> pick(int64_t count, int64_t most) {
  std::vector<int64_t> picked(std::min(count, most));
  std::iota(picked.begin(), picked.end(), 0);
  if (count <= most) return picked;
  for (int64_t i = 1; i + 1 < most; ++i) {
    const int64_t first = 1 + (count - 2) * (i - 1) / (most - 2);
    const int64_t end = 1 + (count - 2) * i / (most - 2);
    picked[i] = first + static_cast<int64_t>(random_bits(0, count + i) % static_cast<uint64_t>(end - first));
  }
  picked.back() = count - 1;
  return picked;
}

std::vector<double> dequantized_rows(Machine& machine, const Operand& operand,
                                     std::span<const int64_t> batches, std::span<const int64_t> rows) {
  const Dims& shape = operand.data.shape;
  const int64_t k = shape[shape.size() - 1];
  // The rows of scales or offsets, of which there is one for every `block_rows` rows of the operand.
  const auto fetch = [&](const View& array, int64_t block_rows) {
    const size_t last = array.shape.size() - 1;
    std::vector<int64_t> runs;
    for (const int64_t batch : batches) {
      for (const int64_t row : rows) {
        runs.push_back(batch * array.shape[last - 1] + (block_rows == 0 ? 0 : row / block_rows));
      }
    }
    return machine.gather(array.data, dense_bytes(array.type, {array.shape[last]}), runs);
  };

  const int64_t count = std::ssize(rows);
  const auto array_of = [count](const std::vector<std::byte>& bytes, const View& view) {
    const int64_t pitch = round_up(view.shape[view.shape.size() - 1], core::is_4bit(view.type) ? 2 : 1);
    return core::Array{bytes.data(), view.type, count * pitch, pitch, 1};
  };
  const Format& format = operand.format;
  const std::vector<std::byte> elements = fetch(operand.data, 1);
  std::vector<std::byte> scales;
  std::vector<std::byte> offsets;
  std::vector<std::byte> globals;
  core::Matrix matrix;
  matrix.elements = array_of(elements, operand.data);
  matrix.format = format;
  matrix.format.block_rows = 1;  // each fetched row brings its own scales
  if (format.scaled) {
    scales = fetch(operand.scales, format.block_rows);
    matrix.scales = array_of(scales, operand.scales);
  }
  if (format.offset) {
    offsets = fetch(operand.offsets, format.block_rows);
    matrix.offsets = array_of(offsets, operand.offsets);
  }
  if (format.global) {
    globals = machine.gather(operand.global_scale.data, sizeof(float), batches);
    matrix.global_scale = {globals.data(), DType::f32, 1};
  }

  const int64_t lines = std::ssize(batches) * count;
  std::vector<double> values(lines * k);
#pragma omp parallel for
  for (int64_t line = 0; line < lines; ++line) {
    for (int64_t column = 0; column < k; ++column) {
      values[line * k + column] = reference::value(matrix, line / count, line % count, column);
    }
  }
  return values;
}

std::vector<double> dequantized_rows(Machine& machine, const Operand& matrix,
                                     const std::vector<int64_t>& rows) {
  return dequantized_rows(machine, matrix, std::array<int64_t, 1>{0}, rows);
}

double dot(const double* left, const double* right, int64_t count) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) sum += left[i] * right[i];
  return sum;
}

Noise noise_of(std::span<const double> values, std::span<const double> exact) {
  double signal = 0;
  double noise = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    signal += exact[i] * exact[i];
    noise += (values[i] - exact[i]) * (values[i] - exact[i]);
  }
  return {noise == 0 ? std::numeric_limits<double>::infinity() : 10 * std::log10(signal / noise),
          noise / static_cast<double>(values.size())};
}

}  // namespace lowmm::bench
