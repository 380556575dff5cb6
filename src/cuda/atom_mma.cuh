// One warp's product of an atom of 4-bit weights in shared memory with few tokens, by mma.sync.
//
// The tensor cores multiply the bare codes, and a group's scale applies to its FP32 sum. That takes fewer
// instructions than scaling each weight, and scales of any type are exact. An offset meets the sum of the
// group's tokens, from an MMA with ones. NVFP4's groups are too small for that, so it scales the codes.
#pragma once

#include <array>

#include "cuda/atom_scales.hpp"
#include "cuda/pair_math.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/shared_memory.cuh"

namespace lowmm::cuda {

// The FP32 value of a word's first or second element.
__device__ __forceinline__ float to_float(uint32_t word, const FloatType& type, int element = 0) {
  const float2 halves = upcast_pair(word, DType::f16);
  if (element == 0) return type.is_f16 ? halves.x : __uint_as_float(__byte_perm(word, 0, type.low));
  return type.is_f16 ? halves.y : __uint_as_float(__byte_perm(word, 0, type.high));
}

// acc += part x the factors of the lane's two rows.
__device__ __forceinline__ void add_scaled(ptx::MmaAcc& acc, const ptx::MmaAcc& part, float2 rows) {
#pragma unroll
  for (int i = 0; i < 4; ++i) acc[i] = fmaf(part[i], i < 2 ? rows.x : rows.y, acc[i]);
}

// kType is the tokens'. INT4 with a kGroupDepth of 32 also takes groups of 64.
template <DType kType, DType kElement, int kGroupDepth, bool kOffsets>
class AtomMma {
  using Math = PairMath<kType>;
  static constexpr bool kScalesCodes = kGroupDepth == 16;
  static constexpr int kGroupQuarters = kScalesCodes ? 1 : kGroupDepth / 32;

 public:
  static constexpr bool kHasOffsets = kOffsets;
  static constexpr bool kPlain = kGroupDepth == 128 && !kOffsets;
  // The accumulators are too small by this.
  static constexpr float kGain = kScalesCodes            ? Nvfp4Factors<kType>::kGain
                                 : kElement == DType::i4 ? Int4Codes<kType>::kGain
                                                         : 1;

  __device__ explicit AtomMma(const AtomScales& layout)
      : layout_(layout),
        own_pair_(2 * pair_of(kGroupQuarters == 4 ? 0 : lane() % 4 * layout.scale_groups >> 2)) {}

  // Where groups are small, the four lanes that share two rows each read the scales of a quarter of the atom.
  __device__ __forceinline__ void read(int atom) {
    const int scales = atom + core::AtomLayout::kCodeBytes;
    words_ = core::bit_cast<std::array<uint32_t, 8>>(
        std::array{shared_at<uint4>(atom + 16 * lane()), shared_at<uint4>(atom + 512 + 16 * lane())});
    if constexpr (kScalesCodes) {
#pragma unroll
      for (int i = 0; i < 2; ++i)
        factors_[i] = Nvfp4Factors<kType>::of(shared_at<uint16_t>(scales + 2 * pair_of(lane() % 4 * 2 + i)));
    } else if constexpr (kElement == DType::e2m1) {
      const uint32_t bytes = shared_at<uint16_t>(scales + 2 * pair_of(lane() % 4));
      scales_ = {core::decode_e8m0(bytes & 0xFF), core::decode_e8m0(bytes >> 8)};
    } else {
      scales_ = float_pair(scales, layout_.scale_type);
      if (kOffsets) offsets_ = float_pair(atom + layout_.offsets_begin, layout_.offset_type);
    }
  }

  // GPTQ's and AWQ's offsets are their scales times a whole zero point, which can join the codes exactly. If
  // all of the atom's are, this returns true, and multiply<true>() then needs no sums of the tokens.
  __device__ __forceinline__ bool find_zero_points() {
    static_assert(kOffsets && kGroupQuarters == 4);
    constexpr float kMostZeroPoint = 16;
    const float2 points{rintf(__fdividef(offsets_.x, scales_.x)), rintf(__fdividef(offsets_.y, scales_.y))};
    addends_ = Int4Codes<kType>::addends_for(points);
    return __all_sync(~0U, fmaf(points.x, scales_.x, -offsets_.x) == 0 &&
                               fmaf(points.y, scales_.y, -offsets_.y) == 0 &&
                               fmaxf(fabsf(points.x), fabsf(points.y)) <= kMostZeroPoint) != 0;
  }

  // A unit is 8 tokens. tokens(unit, quarter) gives their B fragments for two MMAs: a quarter of the atom's
  // K.
  template <bool kZeroPoints = false, size_t kUnits, class Tokens>
  __device__ __forceinline__ void multiply(std::array<ptx::MmaAcc, kUnits>& acc, const Tokens& tokens) const {
    multiply_each<kZeroPoints, 1, kUnits>(this, &acc, tokens);
  }

  // The same for kAtoms atoms, which share the fragments, and for their first kUsed units.
  template <bool kZeroPoints, int kAtoms, int kUsed, size_t kUnits, class Tokens>
  __device__ __forceinline__ static void multiply_each(const AtomMma* atoms,
                                                       std::array<ptx::MmaAcc, kUnits>* acc,
                                                       const Tokens& tokens) {
    constexpr bool kSumsTokens = kOffsets && !kZeroPoints;
    constexpr uint2 kOnes{Int4Codes<kType>::kOverGain, Int4Codes<kType>::kOverGain};
#pragma unroll
    for (int first = 0; first < 4; first += kGroupQuarters) {
      std::array<std::array<ptx::MmaAcc, kUsed>, kAtoms> parts{};
      std::array<ptx::MmaAcc, kUsed> token_sums{};
#pragma unroll
      for (int quarter = first; quarter < first + kGroupQuarters; ++quarter) {
        std::array<std::array<uint2, 2>, kUsed> columns{};
#pragma unroll
        for (int unit = 0; unit < kUsed; ++unit) columns[unit] = tokens(unit, quarter);
#pragma unroll
        for (int i = 0; i < 2 * kAtoms; ++i) {
          const int half = i / kAtoms;
          const int at = i % kAtoms;
          const AtomMma& atom = atoms[at];
          const Pairs a = atom.template fragment<kZeroPoints>(quarter, half);
#pragma unroll
          for (int unit = 0; unit < kUsed; ++unit) {
            const uint2 b = columns[unit][half];
            ptx::mma_16bit<kType>(kScalesCodes ? acc[at][unit] : parts[at][unit], {a[0], a[2]}, {a[1], a[3]},
                                  b);
            if (kSumsTokens && at == 0) ptx::mma_16bit<kType>(token_sums[unit], kOnes, kOnes, b);
          }
        }
      }
#pragma unroll
      for (int i = 0; i < kAtoms * kUsed; ++i) {
        const int at = i / kUsed;
        const int unit = i % kUsed;
        if (!kScalesCodes) add_scaled(acc[at][unit], parts[at][unit], of_quarter(atoms[at].scales_, first));
        if (kSumsTokens) add_scaled(acc[at][unit], token_sums[unit], of_quarter(atoms[at].offsets_, first));
      }
    }
  }

 private:
  __device__ static int lane() { return static_cast<int>(threadIdx.x % 32); }
  __device__ static int pair_of(int group) { return 8 * group + lane() / 4; }

  __device__ __forceinline__ float2 float_pair(int begin, const FloatType& type) const {
    const int at = begin + own_pair_ * type.bytes;
    return {to_float(shared_at<uint32_t>(at), type),
            to_float(shared_at<uint32_t>(at + (type.bytes & 4)), type, 1)};
  }

  __device__ __forceinline__ static float2 of_quarter(float2 own, int quarter) {
    return kGroupQuarters == 4
               ? own
               : float2{__shfl_sync(~0U, own.x, quarter, 4), __shfl_sync(~0U, own.y, quarter, 4)};
  }

  template <bool kZeroPoints>
  __device__ __forceinline__ Pairs fragment(int quarter, int half) const {
    const uint32_t word = words_[2 * quarter + half];
    const uint32_t factors = kScalesCodes ? __shfl_sync(~0U, factors_[half], quarter, 4) : 0;
    Pairs pairs;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kElement == DType::i4) {
        pairs[i] = kZeroPoints ? Int4Codes<kType>::pair(word, i, addends_) : Int4Codes<kType>::pair(word, i);
      } else if constexpr (kScalesCodes) {
        pairs[i] = Math::mul(NibbleBits<kType>::small_spread_e2m1(word, i), Math::both(factors, i % 2));
      } else {
        pairs[i] = dequant_nibble_pair<kElement, kType, /*kInAtom=*/true>(word, i);
      }
    }
    return pairs;
  }

  const AtomScales& layout_;
  int own_pair_;  // the index of its first INT4 scale
  std::array<uint32_t, 8> words_{};
  float2 scales_{};
  float2 offsets_{};
  uint32_t addends_ = 0;  // from biased codes to codes plus zero points
  std::array<uint32_t, 2> factors_{};
};

}  // namespace lowmm::cuda
