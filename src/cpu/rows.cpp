#include "cpu/rows.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstring>

namespace lowmm::cpu {
namespace {

// Room for a run of any element type, where strided elements are gathered to be contiguous.
using Staging = std::array<float, kRunFloats>;

constexpr simd::ScaleLayout kOneScale;

template <int kBytes>
void copy_strided(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
                  int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * to_stride * kBytes, from + i * from_stride * kBytes, kBytes);
  }
}

template <class Void>
auto* start_of(const core::BasicArray<Void>& array, const Run& run) {
  return address(array, run.batch, run.row, run.column);
}

void dequant_run(const simd::Kernels& simd, const core::Array& array, const Run& run, simd::RowScales scales,
                 const simd::ScaleLayout& layout, float* values) {
  const auto decode = simd.codec(array.type).decode;
  if (array.column_stride == 1) {
    decode(array.data, array.index(run.batch, run.row, run.column), run.count, scales, layout, values);
    return;
  }
  Staging codes;
  simd::ScaleLayout rest = layout;
  for (int64_t done = 0; done < run.count; done += kRunFloats, rest.skipped += kRunFloats) {
    const int64_t count = std::min(kRunFloats, run.count - done);
    copy_run({address(array, run.batch, run.row, run.column + done), array.type, 0, 0, array.column_stride},
             {codes.data(), array.type, 0, 0, 1}, {0, 0, 0, count});
    decode(codes.data(), 0, count, scales, rest, values + done);
  }
}

}  // namespace

ScaleReader::ScaleReader(const simd::Kernels& simd, const core::Matrix& matrix, const Block& block)
    : simd_(simd), matrix_(matrix), blocks_{block.batch, 0, 0, 1} {
  layout_.stride = matrix.scales.type == DType::f32 ? matrix.scales.column_stride : 1;
  layout_.global = matrix.global(block.batch);
  if (const int64_t size = matrix.format.block_k; size != 0) {
    layout_.block_bits = std::countr_zero(static_cast<uint64_t>(size));
    layout_.skipped = block.column & (size - 1);
    blocks_.column = block.column >> layout_.block_bits;
    blocks_.count = layout_.block_of(block.columns - 1) + 1;
  }
}

const float* ScaleReader::decoded(const core::Array& array, Buffer& buffer) const {
  read_run(simd_, array, blocks_, kNoScale, buffer.data());
  return buffer.data();
}

void copy_run(const core::Array& from, const core::MutableArray& to, const Run& run) {
  const int bytes = core::element_bytes(from.type);
  if (from.column_stride == 1 && to.column_stride == 1) {
    std::byte* start = start_of(to, run);
    std::memcpy(start, start_of(from, run), core::bytes_of(from.type, run.count));
    if (core::is_4bit(from.type) && run.count % 2 == 1) start[run.count / 2] &= std::byte{0x0F};
    return;
  }
  const auto copy = bytes == 1 ? copy_strided<1> : bytes == 2 ? copy_strided<2> : copy_strided<4>;
  copy(start_of(from, run), from.column_stride, start_of(to, run), to.column_stride, run.count);
}

void read_run(const simd::Kernels& simd, const core::Array& array, const Run& run, float factor,
              float* values) {
  dequant_run(simd, array, run, {&factor}, kOneScale, values);
}

void read_block(const simd::Kernels& simd, const core::Matrix& matrix, const Block& block, float* values,
                int64_t pitch) {
  ScaleReader reader(simd, matrix, block);
  for (int64_t row = block.row; row < block.row + block.rows; ++row, values += pitch) {
    dequant_run(simd, matrix.elements, {block.batch, row, block.column, block.columns}, reader.read(row),
                reader.layout(), values);
  }
}

void prefetch_block(const core::Array& array, const Block& block) {
  if (array.column_stride != 1) return;
  const int64_t bytes = core::bytes_of(array.type, block.columns);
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

}  // namespace lowmm::cpu
