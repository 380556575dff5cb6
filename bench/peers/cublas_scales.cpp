#include "peers/cublas_scales.hpp"

#include "core/portability.hpp"

namespace lowmm::bench {
namespace {

constexpr int64_t kBlock = 128;

// The index of the block of `size` elements that holds block `index` of `finer_size` elements.
int64_t enclosing(int64_t index, int64_t finer_size, int64_t size) {
  return size == 0 ? 0 : index * finer_size / size;
}

}  // namespace

ScaleLayout ScaleLayout::of(const Format& format, const Format& other, bool is_weights, int64_t rows,
                            int64_t k) {
  const auto layout = [&](ScaleMode mode, int64_t block_rows, int64_t block_k, int64_t row_stride,
                          int64_t k_stride, int64_t count) {
    constexpr int64_t kAlignment = 64;
    return ScaleLayout{mode,
                       {format.element, block_rows, block_k, true},
                       rows,
                       k,
                       row_stride,
                       k_stride,
                       round_up(count, kAlignment)};
  };
  if (format.block_k == 0 && other.block_k == 0) {
    if (format.block_rows == 0 && other.block_rows == 0) return layout(ScaleMode::scalar, 0, 0, 1, 1, 1);
    return layout(ScaleMode::outer_vector, 1, 0, 1, 1, rows);
  }
  // At most one operand may have square blocks. Their rows of scales are padded to four.
  const int64_t padded = round_up(ceil_div(k, kBlock), 4);
  if (format.block_rows == kBlock && (is_weights || other.block_rows != kBlock)) {
    return layout(ScaleMode::block_128x128, kBlock, kBlock, padded, 1, ceil_div(rows, kBlock) * padded);
  }
  return layout(ScaleMode::vector_128, 1, kBlock, 1, rows, rows * padded);
}

std::vector<float> ScaleLayout::arrange(std::span<const float> scales, const Format& format,
                                        int64_t batch) const {
  const int64_t given_rows = block_count(rows, format.block_rows);
  const int64_t given_columns = block_count(k, format.block_k);
  const int64_t columns = block_count(k, blocks.block_k);
  std::vector<float> arranged(batch * matrix_stride);
  for (int64_t matrix = 0; matrix < batch; ++matrix) {
    for (int64_t row = 0; row < block_count(rows, blocks.block_rows); ++row) {
      const int64_t given_row = matrix * given_rows + enclosing(row, blocks.block_rows, format.block_rows);
      for (int64_t column = 0; column < columns; ++column) {
        arranged[matrix * matrix_stride + row * row_stride + column * k_stride] =
            scales[given_row * given_columns + (given_columns == 1 ? 0 : column)];
      }
    }
  }
  return arranged;
}

}  // namespace lowmm::bench
