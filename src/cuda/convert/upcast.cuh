// MXFP4 and NVFP4 to BF16, exactly.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/condition_flags.hpp"
#include "cuda/convert/job.cuh"
#include "cuda/icache_warmup.cuh"

namespace lowmm::cuda::conversion {

template <bool kPacked, int kVectors>
__device__ __forceinline__ void upcast_piece(const Job& job, const Piece& at, bool live = true) {
  auto* row = reinterpret_cast<uint16_t*>(job.to + at.number * job.row_bytes);
  const RowReader<DType::e2m1, kPacked> reader(job.from, at.batch, at.row);
  // With half a vector for each lane, a store fills whole sectors.
  constexpr int kHalves = kPacked ? 2 : 1;
  for_each_vector<2 * kVectors / kHalves, kRowVector / 2 * kHalves>(
      reader, at.index * kVectors * kWarpColumns,
      [&](uint32_t column, const auto& vector) {
#pragma unroll
        for (int half = 0; half < kHalves; ++half) {
          const Pairs pairs = reader.upcast(vector, half);
          if (live) reinterpret_cast<uint4*>(row + column)[half] = core::bit_cast<uint4>(pairs);
        }
      },
      live);
}

// With kFewVectors it upcasts only A, in so few registers that it fits beside the CTAs of two GEMMs.
template <int kVectors>
__global__ void __launch_bounds__(kPieceThreads, kVectors == kManyVectors ? 8 : 16)
    upcast(const __grid_constant__ Jobs jobs, const ConditionFlags condition, const Gain gain, int batch) {
  ptx::launch_dependents();
  const bool last = blockIdx.x + 1 == gridDim.x;  // this CTA has the least to do
  ptx::prefetch_word(gain.a.data, last && gain.a.present());
  ptx::prefetch_word(gain.w.data, last && gain.w.present());
  after_previous_grid(kVectors == kFewVectors, [&](bool live) {
    if (live && condition.skips()) return;
    int piece = first_piece<kPieceThreads>();
    for_each_piece<kPieceThreads>(jobs.a, piece,
                                  [&](const Piece& at) { upcast_piece<false, kVectors>(jobs.a, at, live); });
    if constexpr (kVectors == kManyVectors) {
      for_each_piece<kPieceThreads>(jobs.w, piece, [&](const Piece& at) {
        jobs.w.from.packed ? upcast_piece<true, kVectors>(jobs.w, at)
                           : upcast_piece<false, kVectors>(jobs.w, at);
      });
    }
    if (!live || !last) return;
#pragma unroll 1
    for (auto i = static_cast<int>(threadIdx.x); i < batch; i += kPieceThreads) jobs.a.scales[i] = gain.at(i);
  });
}

}  // namespace lowmm::cuda::conversion
