// pack, unpack and the 128x4 order of scales. None of these kernels calls launch_dependents().
#include <cstdint>

#include "core/scale_tiles.hpp"
#include "cuda/alignment.hpp"
#include "cuda/convert/rewrite.hpp"
#include "cuda/cuda.hpp"
#include "cuda/grid_stride.cuh"
#include "cuda/runtime/device.hpp"

namespace lowmm::cuda {
namespace {

constexpr int kChunkBytes = sizeof(uint4);

// One chunk of a row, with zeros past the matrix's edges.
template <class Element>
__device__ __forceinline__ void copy_chunk(const core::ReorderProblem& problem, const Position& chunk,
                                           bool aligned) {
  constexpr int kCount = kChunkBytes / sizeof(Element);
  const Position first{chunk.batch, chunk.row, chunk.column * kCount};
  const core::Matrix& from = problem.from;
  const core::MutableMatrix& to = problem.to;
  const auto source = [&](int64_t column) {
    return static_cast<const Element*>(from.elements.data) +
           from.element_index(first.batch, first.row, column);
  };
  const auto target = [&](int64_t column) {
    return static_cast<Element*>(to.elements.data) + to.element_index(first.batch, first.row, column);
  };
  const int64_t end = first.row < from.rows ? from.k : 0;
  if (aligned && first.column + kCount <= end) {
    *reinterpret_cast<uint4*>(target(first.column)) = *reinterpret_cast<const uint4*>(source(first.column));
    return;
  }
#pragma unroll 1
  for (int64_t column = first.column; column < first.column + kCount; ++column) {
    if (column < end) {
      *target(column) = *source(column);
    } else if (to.packing != Packing::plain) {
      *target(column) = 0;
    }
  }
}

// Zero past the matrix's edges.
__device__ __forceinline__ uint32_t nibble_at(const core::Matrix& from, int64_t batch, int64_t row,
                                              int64_t column) {
  if (row >= from.rows || column >= from.k) return 0;
  return from.nibble(batch, row, column);
}

// A thread writes a byte of a plain row, or copies a word from one atom to another.
__device__ __forceinline__ void copy_nibbles(const core::ReorderProblem& problem, const Position& at) {
  const core::MutableMatrix& to = problem.to;
  if (to.packing == Packing::plain) {
    const auto nibble = [&](int odd) {
      return nibble_at(problem.from, at.batch, at.row, 2 * at.column + odd);
    };
    static_cast<uint8_t*>(to.elements.data)[to.element_index(at.batch, at.row, 2 * at.column) / 2] =
        static_cast<uint8_t>(nibble(0) | nibble(1) << 4);
    return;
  }
  const int64_t top = at.row / 8 * 16 + at.row % 8;
  const int64_t left = at.column / 4 * 16 + at.column % 4 * 2;
  static_cast<uint32_t*>(to.elements.data)[to.element_index(at.batch, top, left) / 8] =
      static_cast<const uint32_t*>(
          problem.from.elements.data)[problem.from.element_index(at.batch, top, left) / 8];
}

__global__ void __launch_bounds__(kStrideThreads, 4)
    reorder_elements(const __grid_constant__ core::ReorderProblem problem, const Extent chunks,
                     bool aligned) {
  for_each_position(chunks, [&](const Position& at) {
    switch (core::element_bits(problem.from.elements.type)) {
      case 4: copy_nibbles(problem, at); break;
      case 8: copy_chunk<uint8_t>(problem, at, aligned); break;
      case 16: copy_chunk<uint16_t>(problem, at, aligned); break;
      default: copy_chunk<uint32_t>(problem, at, aligned);
    }
  });
}

// Copies one value as it is, or writes zero in its place.
__device__ __forceinline__ void copy_bits(const core::Array& from, int64_t source,
                                          const core::MutableArray& to, int64_t target, bool inside) {
  const int size = core::element_bytes(to.type);
#pragma unroll 1
  for (int byte = 0; byte < size; ++byte) {
    static_cast<uint8_t*>(to.data)[target * size + byte] =
        inside ? static_cast<const uint8_t*>(from.data)[source * size + byte] : 0;
  }
}

__global__ void __launch_bounds__(kStrideThreads, 4)
    copy_scales(const __grid_constant__ core::ReorderProblem problem, const Extent blocks) {
  const core::Matrix& from = problem.from;
  const core::MutableMatrix& to = problem.to;
  for_each_position(blocks, [&](const Position& at) {
    const int64_t row = at.row * to.format.block_rows;
    const int64_t column = at.column * to.format.block_k;
    const bool inside = row < from.rows && column < from.k;
    copy_bits(from.scales, from.scale_index(at.batch, row, column), to.scales,
              to.scale_index(at.batch, row, column), inside);
    if (to.format.offset) {
      copy_bits(from.offsets, from.offset_index(at.batch, row, column), to.offsets,
                to.offset_index(at.batch, row, column), inside);
    }
    if (to.format.global && row == 0 && column == 0) {
      static_cast<float*>(to.global_scale.data)[to.global_scale.index(at.batch, 0, 0)] =
          from.global(at.batch);
    }
  });
}

__global__ void __launch_bounds__(kStrideThreads)
    move_scale_tiles(const core::ScaleTilesProblem problem, const core::ScaleTiles tiles,
                     const Extent scales) {
  for_each_position(scales, [&](const Position& at) {
    uint8_t& tiled = problem.tiled[tiles.offset(at.batch, at.row, at.column)];
    auto* plain = static_cast<uint8_t*>(problem.plain.data);
    const int64_t index = problem.plain.index(at.batch, at.row, at.column);
    if (problem.to_tiles) {
      tiled = at.row < problem.rows && at.column < problem.columns ? plain[index] : 0;
    } else {
      plain[index] = tiled;
    }
  });
}

// Under PDL a kernel may start once the CTAs ahead of it have ended, before their writes are visible. With
// this one between, it can read packed weights without waiting.
__global__ void separate() {}

Extent chunks_of(const core::MutableMatrix& to, int64_t batch) {
  const int64_t row_bytes = core::bytes_of(to.elements.type, to.k);
  if (to.packing == Packing::plain) {
    return {batch, to.rows, core::is_4bit(to.elements.type) ? row_bytes : ceil_div(row_bytes, kChunkBytes)};
  }
  if (to.packing == core::kAtomPacking) {
    const core::AtomLayout layout = to.atom_layout();
    return {batch, layout.row_atoms * core::AtomLayout::kRows / 2,
            layout.k_blocks * core::AtomLayout::kDepth / 4};
  }
  const core::KBlockLayout layout = to.k_block_layout();
  return {batch, layout.padded_rows, layout.k_blocks * (core::KBlockLayout::kKBlockBytes / kChunkBytes)};
}

Extent padded_blocks_of(const core::MutableMatrix& to, int64_t batch) {
  if (!to.scales_in_atoms()) return blocks_of(to, batch);
  const core::AtomLayout layout = to.atom_layout();
  return {batch, layout.row_atoms * core::AtomLayout::kRows, layout.k_blocks * layout.scale_groups};
}

}  // namespace

void reorder(const core::ReorderProblem& problem, const Context& context) {
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const ContextGuard guard(problem.device.index);
  const core::MutableMatrix& to = problem.to;
  if (problem.from.packing == Packing::plain && to.packing == core::kAtomPacking) {
    pack_atoms({problem.from, problem.batch, to.rows}, to.elements.data, device, context);
  } else if (const Extent chunks = chunks_of(to, problem.batch); chunks.count() > 0) {
    const bool aligned = rows_aligned(problem.from, kChunkBytes) && rows_aligned(to, kChunkBytes);
    launch_kernel(reorder_elements, stride_over(chunks, device, /*dependent=*/false), context.stream, problem,
                  chunks, aligned);
  }
  if (const Extent blocks = padded_blocks_of(to, problem.batch); blocks.count() > 0) {
    launch_kernel(copy_scales, stride_over(blocks, device, /*dependent=*/false), context.stream, problem,
                  blocks);
  }
  if (to.packing != Packing::plain)
    launch_kernel(separate, {.grid = dim3(1), .block = dim3(1)}, context.stream);
}

void convert_scale_tiles(const core::ScaleTilesProblem& problem, const Context& context) {
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const ContextGuard guard(problem.device.index);
  const auto tiles = core::ScaleTiles::of(problem.rows, problem.columns);
  const Extent scales = problem.to_tiles ? Extent(problem.batch, tiles.padded_rows, tiles.padded_columns)
                                         : Extent(problem.batch, problem.rows, problem.columns);
  launch_kernel(move_scale_tiles, stride_over(scales, device, /*dependent=*/false), context.stream, problem,
                tiles, scales);
}

}  // namespace lowmm::cuda
