// pack and unpack. None of these kernels lets the next one start early.
#include <cstdint>

#include "cuda/alignment.hpp"
#include "cuda/cuda.hpp"
#include "cuda/grid_stride.cuh"
#include "cuda/runtime/device.hpp"

namespace lowmm::cuda {
namespace {

constexpr int kChunkBytes = sizeof(uint4);

// The chunk of a row that starts at `first`, with zeros past the matrix's edges.
template <class Element>
__device__ __forceinline__ void copy_chunk(const core::ReorderProblem& problem, const Position& first,
                                           bool aligned) {
  constexpr int kCount = kChunkBytes / sizeof(Element);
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

__global__ void __launch_bounds__(kStrideThreads, 4)
    reorder_elements(const core::ReorderProblem problem, const Extent chunks, bool aligned) {
  for_each_position(chunks, [&](const Position& at) {
    if (core::element_bytes(problem.from.elements.type) == 1) {
      copy_chunk<uint8_t>(problem, {at.batch, at.row, at.column * kChunkBytes}, aligned);
    } else {
      copy_chunk<uint16_t>(problem, {at.batch, at.row, at.column * kChunkBytes / 2}, aligned);
    }
  });
}

__global__ void __launch_bounds__(kStrideThreads)
    copy_scales(const core::Array from, const core::MutableArray to, const Extent blocks) {
  for_each_position(blocks, [&](const Position& at) {
    static_cast<float*>(to.data)[to.index(at.batch, at.row, at.column)] =
        static_cast<const float*>(from.data)[from.index(at.batch, at.row, at.column)];
  });
}

// A dependent kernel may start once the CTAs ahead of it have ended, before their writes are visible. With
// this one between, it can read packed weights without waiting.
__global__ void separate() {}

// A side that the target broadcasts is written once.
int64_t batches_of(const core::MutableArray& to, int64_t batch) {
  return to.batch_stride == 0 && batch > 1 ? 1 : batch;
}

Extent chunks_of(const core::ReorderProblem& problem) {
  const core::MutableMatrix& to = problem.to;
  const int64_t batches = batches_of(to.elements, problem.batch);
  if (to.packing == Packing::plain) {
    return {batches, to.rows, ceil_div(to.k * core::element_bytes(to.elements.type), kChunkBytes)};
  }
  const core::SlabLayout layout = to.slab_layout();
  return {batches, layout.padded_rows, layout.slabs * (core::SlabLayout::kSlabBytes / kChunkBytes)};
}

}  // namespace

void reorder(const core::ReorderProblem& problem, const Context& context) {
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const DeviceGuard guard(problem.device.index);
  const core::MutableMatrix& to = problem.to;
  if (const Extent chunks = chunks_of(problem); chunks.count() > 0) {
    const bool aligned = rows_aligned(problem.from, kChunkBytes) && rows_aligned(to, kChunkBytes);
    launch_kernel(reorder_elements, stride_over(chunks, device, /*dependent=*/false), context.stream, problem,
                  chunks, aligned);
  }
  if (const Extent blocks = blocks_of(to, batches_of(to.scales, problem.batch)); blocks.count() > 0) {
    launch_kernel(copy_scales, stride_over(blocks, device, /*dependent=*/false), context.stream,
                  problem.from.scales, to.scales, blocks);
  }
  if (to.packing != Packing::plain)
    launch_kernel(separate, {.grid = dim3(1), .block = dim3(1)}, context.stream);
}

}  // namespace lowmm::cuda
