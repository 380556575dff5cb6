// MXFP4 and NVFP4 to BF16, exactly.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/convert/job.cuh"
#include "cuda/gate.hpp"
#include "cuda/pair_math.cuh"
#include "cuda/rehearsal.cuh"

namespace lowmm::cuda::conversion {

// What an MXFP4 value is divided by, so that BF16 holds it at any scale.
inline constexpr float kMxfp4Gain = 8;

template <bool kPacked, int kVectors>
__device__ __forceinline__ void widen_piece(const Job& job, const Piece& at, bool live = true) {
  auto* row = reinterpret_cast<uint16_t*>(job.to + at.number * job.row_bytes);
  const RowReader<DType::e2m1, kPacked> reader(job.from, at.batch, at.row);
  // With half a vector for each lane, a store fills whole sectors.
  constexpr int kHalves = kPacked ? 2 : 1;
  for_each_vector<2 * kVectors / kHalves, kRowVector / 2 * kHalves>(
      reader, at.index * kVectors * kWarpColumns,
      [&](uint32_t column, const auto& vector) {
        const uint32_t code = vector.scale;
        const float scale = job.from.e8m0 ? core::decode_e8m0(code) * (1 / kMxfp4Gain)
                                          : widen_pair(fp8_pair_to_f16<DType::e4m3>(code, 0), DType::f16).x;
#pragma unroll
        for (int half = 0; half < kHalves; ++half) {
          Pairs pairs = reader.decode(vector, half);
#pragma unroll
          for (uint32_t& pair : pairs) {
            const float2 values =
                widen_pair(PairMath<DType::f16>::mul(pair, NibbleBits<DType::f16>::kE2m1Factor), DType::f16);
            pair = narrow_pair({values.x * scale, values.y * scale}, DType::bf16);
          }
          if (live) reinterpret_cast<uint4*>(row + column)[half] = core::bit_cast<uint4>(pairs);
        }
      },
      live);
}

// The global scales are multiplied here, since either alone may overflow a sum.
struct Gain {
  core::Array a;
  core::Array w;
  float factor;
  int batch;

  __device__ static const float* at(const core::Array& global, int batch) {
    return static_cast<const float*>(global.data) + batch * global.batch_stride;
  }

  __device__ __forceinline__ void prefetch() const {
    ptx::prefetch_word(a.data, a.present());
    ptx::prefetch_word(w.data, w.present());
  }

  // For one CTA.
  __device__ __forceinline__ void write(float* scales) const {
#pragma unroll 1
    for (auto i = static_cast<int>(threadIdx.x); i < batch; i += kPieceThreads)
      scales[i] = (a.present() ? *at(a, i) : 1) * (w.present() ? *at(w, i) : 1) * factor;
  }
};

// With few vectors it takes only tokens, and so few registers that it fits beside two products' CTAs.
template <int kVectors>
__global__ void __launch_bounds__(kPieceThreads, kVectors == kManyVectors ? 8 : 16)
    widen(const __grid_constant__ Jobs jobs, const Gate gate, const Gain gain) {
  ptx::launch_dependents();
  const bool last = blockIdx.x + 1 == gridDim.x;  // which has the least to do
  if (last) gain.prefetch();
  after_previous_grid(kVectors == kFewVectors, [&](bool live) {
    if (live && gate.is_closed()) return;
    int piece = first_piece<kPieceThreads>();
    for_each_piece<kPieceThreads>(jobs.a, piece,
                                  [&](const Piece& at) { widen_piece<false, kVectors>(jobs.a, at, live); });
    if constexpr (kVectors == kManyVectors) {
      for_each_piece<kPieceThreads>(jobs.w, piece, [&](const Piece& at) {
        jobs.w.from.packed ? widen_piece<true, kVectors>(jobs.w, at)
                           : widen_piece<false, kVectors>(jobs.w, at);
      });
    }
    if (live && last) gain.write(jobs.a.scales);
  });
}

}  // namespace lowmm::cuda::conversion
