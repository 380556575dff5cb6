// A thread's share of the copies that fill the typed main loop's ring.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/portable/typed_operand.hpp"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/typed_mma.cuh"
#include "cuda/shared_memory.cuh"

namespace lowmm::cuda::portable {

// The part of an operand that a work item reads.
struct TypedRows {
  int64_t batch;
  int64_t first;
  int count;
};

// The thread copies one chunk of every few rows. Rows past the edge are left as they are, since only results
// that are never stored depend on them.
template <class Config, int kRows, int kBegin>
class RowLoader {
  static constexpr int kRowBytes = Config::kRowBytes;
  static constexpr int kChunks = kRowBytes / kChunkBytes;
  static constexpr int kRowStep = Config::kThreads / kChunks;

 public:
  static constexpr int kCopies = kRows / kRowStep;
  static_assert(kRows % kRowStep == 0 && kRowStep % 8 == 0);

  __device__ __forceinline__ RowLoader(const TypedOperand& operand, const TypedRows& rows, int64_t first_byte)
      : operand_(operand),
        from_(operand.data + rows.batch * operand.batch_stride + (rows.first + row()) * operand.row_stride +
              operand.along_k(first_byte) + chunk() * kChunkBytes),
        advance_(operand.along_k(kRowBytes)),
        rows_left_(rows.count - row()) {}

  // Fills the ring's first slot from `byte` bytes further along K, with zeros after the first `bytes`.
  __device__ __forceinline__ void copy_ragged(int64_t byte, int bytes) const {
    const int valid = min(max(bytes - chunk() * kChunkBytes, 0), kChunkBytes);
    const std::byte* from = from_ + operand_.along_k(byte) - (valid > 0 ? 0 : chunk() * kChunkBytes);
    if (valid % kChunkBytes != 0) return copy_row_ends(from, valid);
#pragma unroll
    for (int copy = 0; copy < kCopies; ++copy) {
      if (copy * kRowStep >= rows_left_) break;
      ptx::copy_async<kChunkBytes>(shared_memory + place(copy), from + copy * kRowStep * operand_.row_stride,
                                   valid);
    }
  }

  __device__ __forceinline__ void copy(int copy, uint32_t stage) const {
    ptx::copy_16_async_if(copy * kRowStep < rows_left_, stage + place(copy),
                          from_ + copy * kRowStep * operand_.row_stride);
  }

  __device__ __forceinline__ void advance() {
    from_ += advance_;
    if (kRowBytes < TypedOperand::kBlockBytes) advance_ = operand_.block_stride - advance_;
  }

  __device__ __forceinline__ void stop() { rows_left_ = 0; }

 private:
  // cp.async would read the whole chunk, which may end past the operand.
  __device__ __forceinline__ void copy_row_ends(const std::byte* from, int valid) const {
#pragma unroll 1
    for (int copy = 0; copy < kCopies && copy * kRowStep < rows_left_; ++copy) {
      const auto* row_end = reinterpret_cast<const uint8_t*>(from + copy * kRowStep * operand_.row_stride);
      std::array<uint32_t, kChunkBytes / 4> words{};
#pragma unroll
      for (int at = 0; at < kChunkBytes; ++at)
        words[at / 4] |= (at < valid ? row_end[at] : 0U) << 8 * (at % 4);
      shared_at<uint4>(place(copy)) = {words[0], words[1], words[2], words[3]};
    }
  }

  __device__ __forceinline__ static int row() { return static_cast<int>(threadIdx.x / kChunks); }
  __device__ __forceinline__ static int chunk() { return static_cast<int>(threadIdx.x % kChunks); }
  __device__ __forceinline__ static int place(int copy) {
    return kBegin + swizzled<kRowBytes>(row(), chunk()) + copy * kRowStep * kRowBytes;
  }

  const TypedOperand& operand_;
  const std::byte* from_;
  int64_t advance_;
  int rows_left_;
};

// The thread copies the scale of one row, for a loop that promotes.
template <class Config, int kRows, int kBegin>
class ScaleLoader {
  static_assert(kRows <= Config::kThreads);

 public:
  __device__ __forceinline__ ScaleLoader(const TypedOperand& operand, const TypedRows& rows, int64_t block)
      : operand_(operand),
        from_(operand.scale(rows.batch, rows.first + threadIdx.x, block)),
        wanted_(static_cast<int>(threadIdx.x) < rows.count) {}

  // `slot` counts bytes from the ring's start.
  __device__ __forceinline__ void copy(int slot, int blocks_on = 0) const {
    if (!wanted_) return;
    ptx::copy_async<sizeof(float)>(&shared_at<float>(slot + kBegin) + threadIdx.x,
                                   from_ + blocks_on * operand_.scales.column_stride, sizeof(float));
  }

  __device__ __forceinline__ void advance() { from_ += operand_.scales.column_stride; }
  __device__ __forceinline__ void stop() { wanted_ = false; }

 private:
  const TypedOperand& operand_;
  const float* from_;
  bool wanted_;
};

}  // namespace lowmm::cuda::portable
