// One row of a microscaled matrix, plain or packed, or of a packed INT4 one, in vectors of 16 elements.
// Loading and decoding are apart, so that a thread can have several loads in flight.
#pragma once

#include <cstdint>

#include "cuda/convert/rows.hpp"
#include "cuda/pair_math.cuh"
#include "cuda/ptx/global_load.cuh"

namespace lowmm::cuda {

inline constexpr int kRowVector = 16;

// `kPacked` means atoms for 4-bit elements, and K blocks for 8-bit ones.
template <DType kElement, bool kPacked>
class RowReader {
  static constexpr bool kNibbles = core::is_4bit(kElement);
  static constexpr bool kAtoms = kNibbles && kPacked;
  using Atom = core::AtomLayout;

 public:
  struct Vector {
    uint4 codes;
    uint32_t scale;
  };

  __device__ RowReader(const Rows& rows, uint32_t batch, uint32_t row)
      : rows_(rows), lower_(static_cast<int>(row / 8 % 2)) {
    const uint32_t index = kAtoms ? row / Atom::kRows : row;
    codes_ = rows.codes + batch * rows.batch_stride + index * rows.row_stride +
             (kAtoms ? Atom::nibble(row, 0) / 2 : 0);
    scales_ = rows.scales + batch * rows.scale_batch_stride + index * rows.scale_row_stride +
              (kAtoms ? row % 8 * 2 + lower_ : 0);
  }

  __device__ __forceinline__ uint32_t k() const { return rows_.k; }

  // Prefetches the code and the scale at `column` of a plain row into L2.
  __device__ __forceinline__ void prefetch(uint32_t column) const {
    ptx::prefetch_word(codes_ + column / (kNibbles ? 2 : 1), column < k());
    ptx::prefetch_word(scales_ + (column >> rows_.block_shift) * rows_.scale_stride, column < k());
  }

  __device__ __forceinline__ uint32_t scale(uint32_t column) const {
    if (!kAtoms) return scales_[(column >> rows_.block_shift) * rows_.scale_stride];
    return scales_[column / Atom::kDepth * rows_.k_block_stride +
                   (column % Atom::kDepth >> rows_.block_shift) * Atom::kRows];
  }

  // For plain 4-bit rows, kWidth may be half a vector.
  template <int kWidth = kRowVector>
  __device__ __forceinline__ Vector load(uint32_t column) const {
    static_assert(kWidth == kRowVector || (kNibbles && !kPacked && 2 * kWidth == kRowVector));
    const uint8_t* k_block = codes_ + column / Atom::kDepth * rows_.k_block_stride;
    if constexpr (kAtoms) {
      // One word from each of the four lanes that share this row of the fragment.
      const auto* words =
          reinterpret_cast<const uint32_t*>(k_block) + column % Atom::kDepth / 64 * 128 + column % 64 / 16;
      return {{words[0], words[4], words[8], words[12]}, scale(column)};
    } else if constexpr (kWidth < kRowVector) {
      return {{*reinterpret_cast<const uint32_t*>(codes_ + column / 2), 0, 0, 0}, scale(column)};
    } else if constexpr (kNibbles) {
      const uint2 codes = *reinterpret_cast<const uint2*>(codes_ + column / 2);
      return {{codes.x, codes.y, 0, 0}, scale(column)};
    } else {
      return {*reinterpret_cast<const uint4*>(kPacked ? k_block + column % Atom::kDepth : codes_ + column),
              scale(column)};
    }
  }

  // One half's elements in order, as FP16. E2M1 values are too small by NibbleBits::kE2m1Factor.
  __device__ __forceinline__ Pairs decode(const Vector& vector, int half) const {
    if constexpr (kNibbles) {
      return small_e2m1<DType::f16>(vector, half);
    } else {
      const uint4& codes = vector.codes;
      return bytes_to_f16<kElement>(half == 0 ? uint2{codes.x, codes.y} : uint2{codes.z, codes.w});
    }
  }

  // One half of a vector of E2M1 times its scale, exactly, as BF16. MXFP4 values are too small by kMxfp4Gain.
  __device__ __forceinline__ Pairs upcast(const Vector& vector, int half) const {
    using Math = PairMath<DType::bf16>;
    using Bits = NibbleBits<DType::bf16>;
    const uint32_t code = vector.scale;
    const uint32_t e8m0 = code == 0xFF ? 0x7FFF : e8m0_pair_to_bf16(code, 0);
    const uint32_t scale = rows_.e8m0 ? e8m0 : Math::from_f16(fp8_pair_to_f16<DType::e4m3>(code, 0));
    const uint32_t factor = rows_.e8m0 ? Math::power_of_two(126 - 3) : Bits::kE2m1Factor;
    Pairs pairs = small_e2m1<DType::bf16>(vector, half);
#pragma unroll
    for (uint32_t& pair : pairs) pair = Math::mul(Math::mul(pair, factor), Math::both(scale, 0));
    return pairs;
  }

  // Packed INT4 elements in order, as int4_to_small_e4m3() gives them.
  __device__ __forceinline__ uint4 small_e4m3(const Vector& vector) const {
    const auto four = [&](uint32_t left, uint32_t right, uint32_t selector) {
      return int4_to_small_e4m3(__byte_perm(left, right, selector) >> 4 * lower_, 0);
    };
    const uint4& codes = vector.codes;
    return {four(codes.x, codes.y, 0x6420), four(codes.z, codes.w, 0x6420), four(codes.x, codes.y, 0x7531),
            four(codes.z, codes.w, 0x7531)};
  }

 private:
  template <DType kType>
  __device__ __forceinline__ Pairs small_e2m1(const Vector& vector, int half) const {
    using Bits = NibbleBits<kType>;
    const uint4& codes = vector.codes;
    if constexpr (kAtoms) {
      const auto pair = [&](uint32_t word) { return Bits::small_spread_e2m1(word, lower_ + 2 * half); };
      return {pair(codes.x), pair(codes.y), pair(codes.z), pair(codes.w)};
    } else {
      const uint32_t word = half == 0 ? codes.x : codes.y;
      const auto pair = [&](uint32_t i) {
        return Bits::small_e2m1(__byte_perm(word, word >> 4, 0x0400 + 0x0101 * i));
      };
      return {pair(0), pair(1), pair(2), pair(3)};
    }
  }

  const Rows& rows_;
  int lower_;
  const uint8_t* codes_;
  const uint8_t* scales_;
};

inline constexpr int kWarpColumns = 32 * kRowVector;

// Each lane of a warp visits kVectorsInFlight vectors from the column `first` on, as far as the row reaches.
// Unless `live`, it prefetches them and visits zeros.
template <int kVectorsInFlight, int kWidth = kRowVector, class Reader, class Visit>
__device__ __forceinline__ void for_each_vector(const Reader& reader, uint32_t first, Visit visit,
                                                bool live = true) {
  const uint32_t k = reader.k();
  const auto column = [&](int i) { return first + (32 * i + threadIdx.x % 32) * kWidth; };
  typename Reader::Vector vectors[kVectorsInFlight];
#pragma unroll
  for (int i = 0; i < kVectorsInFlight; ++i) {
    if (!live) reader.prefetch(column(i));
    vectors[i] = live ? reader.template load<kWidth>(min(column(i), (k - 1) / kWidth * kWidth))
                      : typename Reader::Vector{};
  }
#pragma unroll
  for (int i = 0; i < kVectorsInFlight; ++i) {
    if (column(i) < k) visit(column(i), vectors[i]);
  }
}

}  // namespace lowmm::cuda
