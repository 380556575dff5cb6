// A convolution as the halo kernels see it. K runs through the window's frames, then the slices of 128 bytes
// of channels, then the taps within a frame. A stage is one tap of one slice, and a halo serves all its taps.
#pragma once

#include <cstdint>

#include "core/conv_problem.hpp"
#include "cuda/small_divisor.hpp"
#include "plan/halo_grid.hpp"

namespace lowmm::cuda::hopper {

struct Pixel {
  int across, along, frame, batch;
};

// Where a lane's first token lies in the output. Its others follow 8 tokens apart.
struct TokenPlace {
  int64_t offset;  // in elements
  int64_t down;    // to the token 8 further
  int left;        // that token exists if this is above 8, and so on
};

struct Halo {
  static constexpr int kMostTaps = (planning::kHaloRim + 1) * (planning::kHaloRim + 1);

  SmallDivisor frames, tiles_across, tiles_along;
  Pixel output;   // its sizes
  Pixel strides;  // of the output, in pixels
  Pixel pad_before;
  int frame_stride;
  int frame_dilation;
  int window_frames;
  int slices;
  int slice_width;                // in the tensor map's elements
  int last_k_steps;               // how many of the last slice's four wgmmas meet any channel
  int taps;                       // within a frame
  uint8_t tap_pixels[kMostTaps];  // from a window's first tap, in the halo

  static Halo of(const core::ConvShape& shape, const planning::HaloGrid& grid, int element_bytes) {
    const core::Dims3& size = shape.output;
    const core::Dims3 strides{size[1] * size[2], size[2], 1};
    const auto turned = [&](const core::Dims3& dims, int64_t batch) {
      return Pixel{dims[grid.across], dims[grid.along], dims[0], static_cast<int>(batch)};
    };
    const int bytes = shape.channels * element_bytes;
    Halo halo{.frames = SmallDivisor(size[0]),
              .tiles_across = SmallDivisor(grid.tiles_across),
              .tiles_along = SmallDivisor(grid.tiles_along),
              .output = turned(size, shape.batch),
              .strides = turned(strides, shape.pixels()),
              .pad_before = turned(shape.pad_before, 0),
              .frame_stride = shape.stride[0],
              .frame_dilation = shape.dilation[0],
              .window_frames = shape.window[0],
              .slices = ceil_div(bytes, planning::kStageBytes),
              .slice_width = planning::kStageBytes,
              .last_k_steps = (bytes - 1) % planning::kStageBytes / 32 + 1,
              .taps = shape.window[1] * shape.window[2],
              .tap_pixels = {}};
    for (int tap = 0; tap < halo.taps; ++tap) {
      const core::Dims3 at{0, tap / shape.window[2] * shape.dilation[1],
                           tap % shape.window[2] * shape.dilation[2]};
      halo.tap_pixels[tap] = static_cast<uint8_t>(at[grid.along] * planning::kHaloWidth + at[grid.across]);
    }
    return halo;
  }

  // Tiles count through the frames first, so that those in flight share their input in L2.
  template <int kBlockM>
  LOWMM_HD Pixel pixel_of(int token) const {
    const auto row = static_cast<int>(static_cast<uint32_t>(token) % kBlockM);
    auto frame = static_cast<int>(static_cast<uint32_t>(token) / kBlockM);
    int across = frames.divide(frame);
    int along = tiles_across.divide(across);
    const int batch = tiles_along.divide(along);
    constexpr int kWidth = planning::kPatchWidth;
    return {across * kWidth + row % kWidth, along * (kBlockM / kWidth) + row / kWidth, frame, batch};
  }

  template <int kBlockM>
  LOWMM_HD TokenPlace place_of(int token, int64_t row_stride) const {
    const Pixel at = pixel_of<kBlockM>(token);
    const bool inside = at.across < output.across && at.batch < output.batch;
    const int64_t row = int64_t{at.batch} * strides.batch + int64_t{at.frame} * strides.frame +
                        int64_t{at.along} * strides.along + int64_t{at.across} * strides.across;
    const int left = output.along - at.along;
    return {row * row_stride, strides.along * row_stride, inside ? 8 * (left < kBlockM ? left : kBlockM) : 0};
  }
};

}  // namespace lowmm::cuda::hopper
