#include "cpu/rows.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>

namespace lowmm::cpu {
namespace {

// Room for a run of any element type, where strided elements are gathered to be contiguous.
using Staging = std::array<float, kRunFloats>;

template <int kBytes>
void copy_strided(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
                  int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * to_stride * kBytes, from + i * from_stride * kBytes, kBytes);
  }
}

void add_run(const simd::Kernels& simd, const core::Array& array, const Run& run, float* sums) {
  Staging values;
  read_run(simd, array, run, 1, values.data());
  for (int64_t i = 0; i < run.count; ++i) sums[i] += values[i];
}

template <class Void>
auto* start_of(const core::BasicArray<Void>& array, const Run& run) {
  return address(array, run.batch, run.row, run.column);
}

}  // namespace

void copy_run(const core::Array& from, const core::MutableArray& to, const Run& run) {
  const int bytes = core::element_bytes(from.type);
  if (from.column_stride == 1 && to.column_stride == 1) {
    std::memcpy(start_of(to, run), start_of(from, run), run.count * bytes);
    return;
  }
  const auto copy = bytes == 1 ? copy_strided<1> : bytes == 2 ? copy_strided<2> : copy_strided<4>;
  copy(start_of(from, run), from.column_stride, start_of(to, run), to.column_stride, run.count);
}

void read_run(const simd::Kernels& simd, const core::Array& array, const Run& run, float factor,
              float* values) {
  const auto decode = simd.codec(array.type).decode;
  if (array.column_stride == 1) {
    decode(array.data, array.index(run.batch, run.row, run.column), run.count, factor, values);
    return;
  }
  Staging codes;
  for (int64_t done = 0; done < run.count; done += kRunFloats) {
    const int64_t count = std::min(kRunFloats, run.count - done);
    copy_run({address(array, run.batch, run.row, run.column + done), array.type, 0, 0, array.column_stride},
             {codes.data(), array.type, 0, 0, 1}, {0, 0, 0, count});
    decode(codes.data(), 0, count, factor, values + done);
  }
}

void read_run(const simd::Kernels& simd, const core::Matrix& matrix, const Run& run, float* values) {
  const int64_t block = matrix.format.block_k;
  const int64_t end = run.column + run.count;
  for (int64_t column = run.column; column < end;) {
    const int64_t stop = block == 0 ? end : std::min(end, (column / block + 1) * block);
    read_run(simd, matrix.elements, {run.batch, run.row, column, stop - column},
             *scale_address(matrix, run.batch, run.row, column), values + (column - run.column));
    column = stop;
  }
}

void read_block(const simd::Kernels& simd, const core::Matrix& matrix, const Block& block, float* values,
                int64_t pitch) {
  for (int64_t row = 0; row < block.rows; ++row) {
    read_run(simd, matrix, {block.batch, block.row + row, block.column, block.columns}, values + row * pitch);
  }
}

void prefetch_block(const core::Array& array, const Block& block) {
  if (array.column_stride != 1) return;
  const int64_t bytes = block.columns * core::element_bytes(array.type);
  for (int64_t row = 0; row < block.rows; ++row) {
    const std::byte* start = address(array, block.batch, block.row + row, block.column);
    for (int64_t offset = 0; offset < bytes; offset += kLineBytes) __builtin_prefetch(start + offset, 0, 2);
  }
}

void write_run(const simd::Kernels& simd, const float* values, const core::MutableArray& array,
               const Run& run) {
  const auto encode = simd.codec(array.type).encode;
  if (array.column_stride == 1) {
    encode(values, run.count, array.data, array.index(run.batch, run.row, run.column));
    return;
  }
  Staging codes;
  encode(values, run.count, codes.data(), 0);
  copy_run({codes.data(), array.type, 0, 0, 1}, {start_of(array, run), array.type, 0, 0, array.column_stride},
           {0, 0, 0, run.count});
}

void write_sums(const simd::Kernels& simd, float* sums, int64_t pitch, const core::Output& out,
                const Block& block) {
  const core::MutableArray& to = out.values;
  const core::Array old{to.data, to.type, to.batch_stride, to.row_stride, to.column_stride};
  block.for_each_run([&](const Run& run) {
    float* values = sums + (run.row - block.row) * pitch + (run.column - block.column);
    if (out.bias.present()) add_run(simd, out.bias, {run.batch, 0, run.column, run.count}, values);
    if (out.accumulate) add_run(simd, old, run, values);
    write_run(simd, values, to, run);
  });
}

}  // namespace lowmm::cpu
