// A warp's atom of MXFP4 weights as E5M2 fragments, exactly. Each row's greatest scale in the stage is left
// to the promotion, and the others shift their elements down.
#pragma once

#include <array>

#include "cuda/hopper/loops/atom_reader.cuh"
#include "cuda/pair_math.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace lowmm::cuda::hopper {

class Mxfp4ToFp8 {
 public:
  static constexpr int kBlocks = 4;  // in a stage
  static constexpr int kAllBlocks = -1;
  using Fragments = std::array<ptx::Fragment, kBlocks>;

  // The blocks past `last_block` are padding, whose scales count for nothing.
  __device__ Mxfp4ToFp8(const Params& params, const Consumer& self, int atom, int last_block)
      : params_(params), self_(self), atom_(atom), last_block_(last_block) {}

  // Whether E5M2 lacks the range for a row of the warpgroup. All four warps give the same answer.
  // Its atoms from `rows` on are stale, and must not decide how the others are rounded.
  __device__ __forceinline__ bool scales_lie_apart(int rows) const {
    const Exponents all =
        exponents(atom_ + (self_.lane / 8 - self_.warp) * params_.atoms.bytes, self_.lane % 8);
    const uint32_t spread = greatest(all) - __vminu2(__vminu2(all[0], all[1]), __vminu2(all[2], all[3]));
    const bool apart = ((spread + (0xFF - kMostShift) * 0x10001U) & 0x01000100U) != 0;
    return __any_sync(~0U, apart && self_.lane / 8 * 16 < rows) != 0;
  }

  // Returns the scales of the lane's two rows. Unless `only` is kAllBlocks, the other blocks become zeros.
  __device__ __forceinline__ float2 convert(Fragments& fragments, int only) const {
    using Math = PairMath<DType::f16>;
    const Exponents own = exponents(atom_, self_.lane / 4);
    const uint32_t top = only == kAllBlocks ? greatest(own) : exponent_pair(atom_, self_.lane / 4, only);
    // An 8-bit fragment has four adjacent elements in a register. The atom gives two to each of two lanes.
    const int giver = atom_ + 16 * (self_.lane / 4 * 4 + self_.lane % 2 * 2);
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const uint32_t factors =
          only == kAllBlocks || only == block ? (own[block] + 0x001E001EU - top) << 10 : 0;
      const int at = giver + block / 2 * 512 + block % 2 * 8;
      const auto left = shared_at<std::array<uint32_t, 2>>(at);
      const auto right = shared_at<std::array<uint32_t, 2>>(at + 16);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto pair = [&](uint32_t word) {
          return Math::mul(small_pair(word, i % 2), Math::both(factors, i % 2));
        };
        fragments[block][i] = __byte_perm(pair(left[i / 2]), pair(right[i / 2]), 0x7531);
      }
    }
    return {core::decode_e8m0(top & 0xFF) / 2, core::decode_e8m0(top >> 16) / 2};
  }

 private:
  static constexpr uint32_t kMostShift = 16;        // down to E5M2's least value
  using Exponents = std::array<uint32_t, kBlocks>;  // of an upper row and a lower one, in 16 bits each

  __device__ __forceinline__ uint32_t exponent_pair(int atom, int row, int block) const {
    const int at = atom + core::AtomLayout::kCodeBytes + 2 * (8 * min(block, last_block_) + row);
    return __byte_perm(shared_at<uint16_t>(at), 0, 0x4140);
  }
  __device__ __forceinline__ Exponents exponents(int atom, int row) const {
    return {exponent_pair(atom, row, 0), exponent_pair(atom, row, 1), exponent_pair(atom, row, 2),
            exponent_pair(atom, row, 3)};
  }
  __device__ __forceinline__ static uint32_t greatest(const Exponents& all) {
    return __vmaxu2(__vmaxu2(all[0], all[1]), __vmaxu2(all[2], all[3]));
  }

  // NibbleBits::small_spread_e2m1() of code `row`, or in the lanes that take the upper K of code `row` + 2.
  __device__ __forceinline__ uint32_t small_pair(uint32_t word, int row) const {
    using Bits = NibbleBits<DType::f16>;
    const bool upper_k = self_.lane % 4 >= 2;
    if (row == 0) return Bits::small_spread_e2m1(word << (upper_k ? 6 : 0), 0);
    return Bits::small_spread_e2m1(core::SpreadWord::placed_odd(word, upper_k), 0);
  }

  const Params& params_;
  const Consumer& self_;
  int atom_;
  int last_block_;
};

}  // namespace lowmm::cuda::hopper
