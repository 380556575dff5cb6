// Dequantizers: from a warp's 16 rows of a stage to 16-bit wgmma A fragments, one for each 16 of K.
//
// One is made for each tile. open() starts on a stage, and fragment() is then called for each of its steps in
// order. The accumulators are too small by kGain, which keeps scaled weights within the type's range.
#pragma once

#include <type_traits>

#include "core/packed_layout.hpp"
#include "cuda/hopper/loops/atom_reader.cuh"
#include "cuda/pair_math.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace lowmm::cuda::hopper {

// Registers 0 and 2 of a fragment belong to the lane's upper row, and 1 and 3 to its lower one.
template <class Register>
__device__ __forceinline__ ptx::Fragment fragment_of(Register at) {
  return {at(0), at(1), at(2), at(3)};
}

template <DType kPairs>
class NibbleDequantizer : protected AtomReader {
 public:
  static constexpr DType kType = kPairs;
  static constexpr bool kReadsBlockScales = false;
  static constexpr float kGain = 1;

  __device__ __forceinline__ void open(int atom, int /*block_scales*/) { AtomReader::open(atom); }

 protected:
  using AtomReader::AtomReader;
  using Math = PairMath<kType>;

  // The four lanes that share two rows each load the scales of one scale group, so four groups a turn.
  __device__ __forceinline__ uint32_t scale_bytes(int turn) const {
    return pair_at<uint16_t>(core::AtomLayout::kCodeBytes, 4 * turn + lane() % 4);
  }
  __device__ __forceinline__ static uint32_t of_group(uint32_t own, int group) {
    return __shfl_sync(~0U, own, group % 4, 4);
  }

  __device__ __forceinline__ uint32_t int4_pair(int step, int i) const {
    return Int4Codes<kType>::pair(word(step), i);
  }
  __device__ __forceinline__ uint32_t small_e2m1_pair(int step, int i) const {
    return NibbleBits<kType>::small_spread_e2m1(word(step), i);
  }
};

// Looks at the scales of a warpgroup's four atoms, so that its four warps give the same answer. An atom has
// kWords words of them for each of eight lanes.
template <int kWords>
class WarpgroupScales {
 public:
  __device__ WarpgroupScales(const Params& params, const Consumer& self)
      : offset_((self.lane / 8 - self.warp) * params.atoms.bytes + core::AtomLayout::kCodeBytes +
                self.lane % 8 * 4 * kWords) {}

  __device__ __forceinline__ bool have_any(int own_atom, uint32_t bits) const {
    const auto words = shared_at<std::conditional_t<kWords == 1, uint1, uint2>>(own_atom + offset_);
    uint32_t all = words.x;
    if constexpr (kWords == 2) all |= words.y;
    return __any_sync(~0U, (all & bits) != 0) != 0;
  }

 private:
  int offset_;
};

// Each weight is rounded once, by the multiply-add that scales it.
template <DType kType, bool kOneGroup>
class Int4Dequantizer : public NibbleDequantizer<kType> {
  using Math = PairMath<kType>;

 public:
  static constexpr float kGain = Int4Codes<kType>::kGain;

  __device__ Int4Dequantizer(const Params& params, const Consumer& self, const Work& /*work*/, int /*row*/)
      : NibbleDequantizer<kType>(params, self) {}

  __device__ __forceinline__ ptx::Fragment fragment(int step) {
    if (step % (kOneGroup ? 8 : 2) == 0) {
      const Atoms& atoms = this->atoms();
      const int group = kOneGroup ? 0 : this->group_of(step);
      constexpr int kScales = core::AtomLayout::kCodeBytes;
      scales_ = this->template pair_at<uint32_t>(kScales, group);
      offsets_ = atoms.offsets.present()
                     ? this->template pair_at<uint32_t>(kOneGroup ? kScales + 32 : atoms.offsets_begin, group)
                     : Math::kMinusZeros;
      if (!Math::kHalf) offsets_ = Math::mul(offsets_, Int4Codes<kType>::kOverGain);
    }
    return fragment_of([&](int i) {
      return Math::fma(this->int4_pair(step, i), Math::both(scales_, i % 2), Math::both(offsets_, i % 2));
    });
  }

 private:
  uint32_t scales_ = 0;
  uint32_t offsets_ = 0;
};

// The same bits from one multiply-add, for BF16 groups of 128. The codes' bias is a power of two there, so
// its product with a scale is exact. It declines offsets, and a stage with a scale of 2 or more.
class SmallInt4Dequantizer : public NibbleDequantizer<DType::bf16> {
  using Codes = Int4Codes<kType>;

 public:
  static constexpr float kGain = Codes::kGain;

  __device__ SmallInt4Dequantizer(const Params& params, const Consumer& self, const Work& /*work*/,
                                  int /*row*/)
      : NibbleDequantizer(params, self), all_scales_(params, self) {}

  __device__ __forceinline__ bool declines() const {
    return all_scales_.have_any(atom(), 0x40004000U) || atoms().offsets.present();
  }

  __device__ __forceinline__ ptx::Fragment fragment(int step) {
    if (step == 0) {
      const auto scales = pair_at<uint32_t>(core::AtomLayout::kCodeBytes, 0);
      addends_ = Math::mul(scales, Codes::Bits::kPlacedAddends);
      factors_ = Math::mul(scales, Codes::Bits::kPlacedFactors);
    }
    return fragment_of([&](int i) { return Codes::pair(word(step), i, addends_, factors_); });
  }

 private:
  WarpgroupScales<1> all_scales_;
  uint32_t addends_ = 0;
  uint32_t factors_ = 0;
};

// A scale of another type than kType is applied as a high and a low part, so that it is not rounded first.
template <DType kType, bool kOneGroup>
class MixedInt4Dequantizer : public NibbleDequantizer<kType> {
  using Math = PairMath<kType>;

 public:
  static constexpr float kGain = Int4Codes<kType>::kGain;

  __device__ MixedInt4Dequantizer(const Params& params, const Consumer& self, const Work& work, int row)
      : NibbleDequantizer<kType>(params, self) {
    if (kOneGroup && params.atoms.scale_groups == 0) take(row_scales(params, work, row));
  }

  __device__ __forceinline__ ptx::Fragment fragment(int step) {
    if (kOneGroup && step == 0 && this->atoms().scale_groups > 0) take(this->block_scales_of(0));
    if (!kOneGroup && step % 2 == 0) take(this->block_scales_of(this->group_of(step)));
    return fragment_of([&](int i) {
      const uint32_t codes = this->int4_pair(step, i);
      return Math::fma(codes, Math::both(high_, i % 2),
                       Math::fma(codes, Math::both(low_, i % 2), Math::both(offsets_, i % 2)));
    });
  }

 private:
  __device__ __forceinline__ void take(const Int4Scales& block_scales) {
    high_ = narrow_pair(block_scales.scales, kType);
    const float2 taken = upcast_pair(high_, kType);
    low_ = narrow_pair({block_scales.scales.x - taken.x, block_scales.scales.y - taken.y}, kType);
    offsets_ = narrow_pair({block_scales.offsets.x / kGain, block_scales.offsets.y / kGain}, kType);
  }

  uint32_t high_ = 0;
  uint32_t low_ = 0;
  uint32_t offsets_ = 0;
};

// In BF16 an eighth of every MXFP4 value is exact, at the largest scale and at the smallest. No one factor
// covers them all, so it takes two multiplications. With kSmallScales one gives the same bits, and the
// dequantizer declines a stage in which its warpgroup has a scale above 1.
template <DType kType, bool kSmallScales = false>
class Mxfp4Dequantizer : public NibbleDequantizer<kType> {
  using Math = PairMath<kType>;
  static_assert(!kSmallScales || !Math::kHalf);

 public:
  static constexpr float kGain = Math::kHalf ? 1 : 8;

  __device__ Mxfp4Dequantizer(const Params& params, const Consumer& self, const Work& /*work*/, int /*row*/)
      : NibbleDequantizer<kType>(params, self), all_scales_(params, self) {}

  __device__ __forceinline__ bool declines() const
    requires kSmallScales
  {
    return all_scales_.have_any(this->atom(), 0x80808080U);
  }

  __device__ __forceinline__ ptx::Fragment fragment(int step) {
    if (step == 0) take(__byte_perm(this->scale_bytes(0), 0, 0x4140));
    if (step % 2 == 0) {
      if (Math::kHalf) first_ = this->of_group(own_first_, step / 2);
      second_ = this->of_group(own_second_, step / 2);
    }
    return fragment_of([&](int i) {
      const uint32_t small = this->small_e2m1_pair(step, i);
      return Math::mul(kSmallScales ? small : Math::mul(small, Math::both(first_, i % 2)),
                       Math::both(second_, i % 2));
    });
  }

 private:
  __device__ __forceinline__ void take(uint32_t bytes) {
    if constexpr (Math::kHalf) {
      // FP16 holds few powers of two, so the two factors share 2^14 times the scale between them.
      const uint32_t fields = __vminu2(__vmaxu2(bytes, 0x00570057U), 0x008F008FU) - 0x00530053U;
      const uint32_t half = fields >> 1 & 0x001F001FU;
      const uint32_t nan = (bytes + 0x00010001U & 0x01000100U) * 0x7E;
      own_first_ = half << 10;
      own_second_ = (fields - half) << 10 | nan;
    } else if constexpr (kSmallScales) {
      own_second_ = (bytes << 7) + (Math::power_of_two(126 - 3) - Math::power_of_two(0));
    } else {
      own_second_ = __vmaxu2(bytes << 7, kLeastE8m0Pair);
    }
  }

  WarpgroupScales<2> all_scales_;
  uint32_t own_first_ = 0;
  uint32_t own_second_ = 0;
  uint32_t first_ = Math::kHalf ? 0 : Math::power_of_two(126 - 3);
  uint32_t second_ = 0;
};

// An element times its scale is exact in either type. The epilogue applies the global scale.
template <DType kType>
class Nvfp4Dequantizer : public NibbleDequantizer<kType> {
  using Math = PairMath<kType>;

 public:
  static constexpr float kGain = Nvfp4Factors<kType>::kGain;

  __device__ Nvfp4Dequantizer(const Params& params, const Consumer& self, const Work& /*work*/, int /*row*/)
      : NibbleDequantizer<kType>(params, self) {}

  __device__ __forceinline__ ptx::Fragment fragment(int step) {
    if (step % 4 == 0) own_ = Nvfp4Factors<kType>::of(this->scale_bytes(step / 4));
    const uint32_t scales = this->of_group(own_, step);
    return fragment_of(
        [&](int i) { return Math::mul(this->small_e2m1_pair(step, i), Math::both(scales, i % 2)); });
  }

 private:
  uint32_t own_ = 0;
};

// E4M3 or INT8 rows under the 128-byte swizzle, with one FP32 scale for each stage if kScaled.
template <DType kPairs, DType kElement, bool kScaled>
class ByteDequantizer {
 public:
  static constexpr DType kType = kPairs;
  static constexpr bool kReadsBlockScales = kScaled;
  static constexpr float kGain = 1;

  __device__ ByteDequantizer(const Params& /*params*/, const Consumer& self, const Work& /*work*/, int row)
      : own_(self.lane / 4 * (planning::kStageBytes + 16) + self.lane % 4 * 2), row_(row) {}

  __device__ __forceinline__ void open(int rows, int block_scales) {
    first_ = rows + own_;
    if (kScaled)
      scales_ = {shared_at<float>(block_scales + 16 * row_),
                 shared_at<float>(block_scales + 16 * (row_ + 8))};
  }

  __device__ __forceinline__ ptx::Fragment fragment(int step) const {
    return fragment_of([&](int i) {
      const uint32_t codes =
          shared_at<uint16_t>((first_ ^ 16 * step) + i % 2 * 8 * planning::kStageBytes + i / 2 * 8);
      const uint32_t exact = byte_pair_to_f16<kElement>(codes, 0);
      if (!kScaled) return PairMath<kType>::from_f16(exact);
      const float2 wide = upcast_pair(exact, DType::f16);
      const float scale = i % 2 == 0 ? scales_.x : scales_.y;
      return narrow_pair({wide.x * scale, wide.y * scale}, kType);
    });
  }

 private:
  int own_;  // the swizzled offset of the first piece of the lane's upper row
  int row_;
  int first_ = 0;
  float2 scales_{};
};

}  // namespace lowmm::cuda::hopper
