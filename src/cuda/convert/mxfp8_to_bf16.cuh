// MXFP8 to BF16, exactly. It flags a block whose values BF16 cannot hold, as mx_to_rowwise does.
#pragma once

#include <cstdint>

#include "cuda/convert/mx_to_rowwise.cuh"

namespace lowmm::cuda::conversion {

template <bool kPacked>
__device__ __forceinline__ bool upcast_mxfp8_piece(const Job& job, const Piece& at) {
  constexpr int kMostExponent = 116;
  using Math = PairMath<DType::bf16>;
  auto* row = reinterpret_cast<uint16_t*>(job.to + at.number * job.row_bytes);
  const RowReader<DType::e4m3, kPacked> reader(job.from, at.batch, at.row);
  uint32_t lost = 0;
  for_each_vector<kManyVectors>(
      reader, at.index * job.piece_columns, [&](uint32_t column, const auto& vector) {
        const uint32_t code = vector.scale;
        const uint32_t scale = code == 0xFF ? 0x7FFF : e8m0_pair_to_bf16(code, 0);
        const uint4& codes = vector.codes;
        if (abs(static_cast<int>(code) - 127) > kMostExponent) lost |= codes.x | codes.y | codes.z | codes.w;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          Pairs pairs = reader.decode(vector, half);
#pragma unroll
          for (uint32_t& pair : pairs) pair = Math::mul(Math::from_f16(pair), Math::both(scale, 0));
          reinterpret_cast<uint4*>(row + column)[half] = core::bit_cast<uint4>(pairs);
        }
      });
  return (lost & 0x7F7F7F7FU) != 0;  // zeros fit at any scale
}

__global__ void __launch_bounds__(kRowwiseThreads, kRowwiseCtasPerSm)
    mxfp8_to_bf16(const __grid_constant__ Jobs jobs, void* flags) {
  ptx::launch_dependents_and_wait();
  bool flagged = false;
  int piece = first_piece<kRowwiseThreads>();
  for_each_piece<kRowwiseThreads>(jobs.a, piece,
                                  [&](const Piece& at) { flagged |= upcast_mxfp8_piece<false>(jobs.a, at); });
  for_each_piece<kRowwiseThreads>(jobs.w, piece, [&](const Piece& at) {
    flagged |=
        jobs.w.from.packed ? upcast_mxfp8_piece<true>(jobs.w, at) : upcast_mxfp8_piece<false>(jobs.w, at);
  });
  write_flags(flagged, flags);
}

}  // namespace lowmm::cuda::conversion
