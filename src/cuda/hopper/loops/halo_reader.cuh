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
    const Halo& halo = params_.halo;
    if (tap_ == 0) ring_.wait_full();
    const uint32_t first =
        ptx::tile_descriptor(shared_address(params_.shared.scratch)) + ring_.slot() * (T::kScratchBytes / 32);
    const bool last_slice = slice_ + 1 == halo.slices;
    Tap tap{first + halo.tap_pixels[tap_] * kPixelUnits, last_slice ? halo.last_k_steps : 4, 0};
    if (++tap_ == halo.taps) {
      tap.frees = ring_.slot() + 1;
      tap_ = 0;
      slice_ = last_slice ? 0 : slice_ + 1;
      ring_.advance();
    }
    return tap;
  }

  __device__ __forceinline__ void release(int frees) const {
    if (frees != 0 && releases_) ptx::barrier_arrive(Ring(params_, kHaloPairs - 1, 2, frees).empty());
  }

 private:
  const Params& params_;
  Ring ring_;
  bool releases_;
  int tap_ = 0;
  int slice_ = 0;
};

}  // namespace lowmm::cuda::hopper
