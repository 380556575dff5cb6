// How a halo kernel divides a convolution's output. A tile is a patch of one frame, 8 pixels across and
// block_m / 8 along, and its rows count across first. Either of height and width may be the axis across.
#pragma once

#include <cstdint>

#include "core/conv_problem.hpp"
#include "plan/hopper_kernel.hpp"

namespace lowmm::planning {

struct HaloGrid {
  int across = 2;  // axes of the convolution
  int along = 1;
  int64_t tiles_across = 0;
  int64_t tiles_along = 0;

  // Whether each window lies within the halo round its pixel.
  static bool covers(const core::ConvShape& shape) {
    const auto fits = [&](int axis) { return shape.stride[axis] == 1 && shape.reach(axis) <= kHaloRim; };
    return fits(1) && fits(2) && shape.window[1] * shape.window[2] > 1;
  }

  // The way round with fewer tiles. A planar output is stored in runs across, so those follow its width.
  static HaloGrid of(const core::ConvShape& shape, int block_m, bool planar) {
    const auto turned = [&](int across, int along) {
      return HaloGrid{across, along, ceil_div(int64_t{shape.output[across]}, kPatchWidth),
                      ceil_div(int64_t{shape.output[along]}, block_m / kPatchWidth)};
    };
    const HaloGrid upright = turned(2, 1);
    const HaloGrid lying = turned(1, 2);
    return !planar && lying.tiles(shape) < upright.tiles(shape) ? lying : upright;
  }

  int64_t tiles(const core::ConvShape& shape) const {
    return shape.batch * shape.output[0] * tiles_across * tiles_along;
  }
};

}  // namespace lowmm::planning
