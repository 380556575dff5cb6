// The producer thread that loads a tile's pixels with their halo, once for all the taps within a frame. TMA
// fills in the padding with zeros. The halos have a ring of two slots, apart from the weights' stages.
#pragma once

#include "cuda/hopper/work_list.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/ptx/tma.cuh"

namespace lowmm::cuda::hopper {

template <class T>
__device__ __forceinline__ void load_halos(const Params& params, const CtaCoord& cta) {
  const Halo& halo = params.halo;
  const WorkList<T> list(params, cta);
  Ring ring(params, kHaloPairs, 2);
  ptx::wait_for_previous_grid();
  if (!params.pdl_early) ptx::launch_dependents();
  list.for_each([&](int tile) {
    const Pixel first = halo.pixel_of<T::kBlockM>(list.work(tile).token);
    ptx::Patch patch{0, first.across - halo.pad_before.across, first.along - halo.pad_before.along,
                     first.frame * halo.frame_stride - halo.pad_before.frame, first.batch};
#pragma unroll 1
    for (int frame = 0; frame < halo.window_frames; ++frame, patch.frame += halo.frame_dilation) {
#pragma unroll 1
      for (int slice = 0; slice < halo.slices; ++slice, ring.advance()) {
        patch.x = slice * halo.slice_width;
        ring.wait_empty();
        ptx::barrier_arrive_expecting(ring.full(), T::kHaloBytes);
        ptx::load_box(shared_address(params.shared.scratch + ring.slot() * (T::kScratchBytes / 2)),
                      params.tokens.map, patch, ring.full());
      }
    }
  });
}

}  // namespace lowmm::cuda::hopper
