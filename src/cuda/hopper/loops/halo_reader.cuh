// The consumers' end of the ring of halos. A tap is only a shift of the descriptor: wgmma swizzles by the
// address, as TMA does, and steps from one run of 8 pixels to the next by the halo's width.
#pragma once

#include "cuda/hopper/shared.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace lowmm::cuda::hopper {

template <class T>
class HaloReader {
 public:
  static constexpr int kPixelUnits = planning::kStageBytes / 16;
  static constexpr uint32_t kLayout =
      1U << 30 | planning::kHaloWidth * kPixelUnits;  // a descriptor's high word

  struct Tap {
    uint32_t descriptor;
    int k_steps;
    int frees;  // after a halo's last tap, 1 more than its slot; or else 0
  };

  __device__ HaloReader(const Params& params, const Consumer& self)
      : params_(params), ring_(params, kHaloPairs, 2), releases_(self.lane == 0) {}

  __device__ __forceinline__ Tap take() {
    if (tap_ == 0) ring_.wait_full();
    Tap tap{first() + shift_of(tap_), k_steps(), 0};
    if (++tap_ == params_.halo.taps) {
      tap_ = 0;
      tap.frees = advance();
    }
    return tap;
  }

  // In place of take(), for a loop that counts the taps itself. Gives the first, which is not shifted.
  __device__ __forceinline__ Tap take_halo() {
    ring_.wait_full();
    return {first(), k_steps(), advance()};
  }

  __device__ __forceinline__ int shift_of(int tap) const {
    return params_.halo.tap_pixels[tap] * kPixelUnits;
  }

  __device__ __forceinline__ void release(int frees) const {
    if (frees != 0 && releases_) ptx::barrier_arrive(Ring(params_, kHaloPairs - 1, 2, frees).empty());
  }

 private:
  __device__ uint32_t first() const {
    return ptx::tile_descriptor(shared_address(params_.shared.scratch)) +
           ring_.slot() * (T::kScratchBytes / 32);
  }
  __device__ bool is_last_slice() const { return slice_ + 1 == params_.halo.slices; }
  __device__ int k_steps() const { return is_last_slice() ? params_.halo.last_k_steps : 4; }

  // Returns Tap::frees for the halo that it leaves.
  __device__ __forceinline__ int advance() {
    const int frees = ring_.slot() + 1;
    slice_ = is_last_slice() ? 0 : slice_ + 1;
    ring_.advance();
    return frees;
  }

  const Params& params_;
  Ring ring_;
  bool releases_;
  int tap_ = 0;
  int slice_ = 0;
};

}  // namespace lowmm::cuda::hopper
