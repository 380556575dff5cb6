// The launch of Hopper's FP4 convolution, and how it divides the output and its shared memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "core/conv_problem.hpp"

namespace lowmm::planning {

// A warpgroup's tile is 16 pixels by 4 lines of one frame. A CTA's warpgroups share their filters.
struct Fp4Launch {
  static constexpr int kTileWidth = 16;
  static constexpr int kTileLines = 4;
  static constexpr int kFilters = 128;
  static constexpr int kDepth = 128;  // the columns of a stage
  static constexpr int kStages = 3;
  static constexpr int kStageBytes = 2 * kDepth * kFilters;
  static constexpr int kMostWarpgroups = 3;
  static constexpr int kMostBlock = 2 * kDepth;

  int warpgroups = 1;

  static int64_t tiles(const core::ConvShape& shape) {
    return shape.batch * shape.output[0] * ceil_div(int64_t{shape.output[1]}, kTileLines) *
           ceil_div(int64_t{shape.output[2]}, kTileWidth);
  }
  int64_t ctas(const core::ConvShape& shape) const {
    return ceil_div(tiles(shape), warpgroups) * ceil_div(shape.filters, kFilters);
  }

  friend bool operator==(const Fp4Launch&, const Fp4Launch&) = default;
};

// What a tile's windows cover of one channel. It lies in shared memory as pairs of FP32 values, for the left
// and the right half of the tile, since a thread's two rows are 8 pixels apart.
struct Fp4Patch {
  static constexpr int kMostValues = 3 * 128;  // three for each thread to copy
  static constexpr int kPairBytes = 8;

  int width;  // in pairs, as are the pitches
  int lines;
  int line_pitch;
  int frame_pitch;
  int channel_pitch;
  int block;  // FP4's, of one stage or two. Its channels are copied together
  int slots;  // of the ring of channels, which holds two blocks

  // Shorter blocks would spend on their scales what the kernel saves over im2col.
  static std::optional<Fp4Patch> of(const core::ConvShape& shape, int block) {
    if (block < Fp4Launch::kDepth || shape.channels == 0) return {};
    const auto cover = [&](int axis, int64_t pixels) {
      return std::min<int64_t>((pixels - 1) * shape.stride[axis] + shape.reach(axis) + 1, kMostValues);
    };
    const auto width = static_cast<int>(cover(2, Fp4Launch::kTileWidth / 2));
    const auto lines = static_cast<int>(cover(1, Fp4Launch::kTileLines));
    if (int64_t{2} * width * lines * shape.window[0] > kMostValues) return {};
    // With each line of taps 11 of the 16 pairs of banks further, a filter 3 wide meets no bank conflict.
    const auto pitch = [](int least, int tap_lines) { return least + ((11 * tap_lines - least) & 15); };
    const int line = pitch(width, 1);
    const int frame = pitch(lines * line, shape.window[1]);
    const int channel = pitch(shape.window[0] * frame, shape.window[0] * shape.window[1]);
    return Fp4Patch{width, lines, line, frame, channel, block, ceil_div(2 * block - 1, shape.taps()) + 1};
  }

  // Byte offsets. The stages come first, and each warpgroup's part last.
  static constexpr int kBarriersAt = Fp4Launch::kStages * Fp4Launch::kStageBytes;
  static constexpr int kTapsAt = kBarriersAt + 16 * Fp4Launch::kStages;
  static constexpr int kPartsAt = kTapsAt + 4 * Fp4Launch::kDepth;  // a patch has fewer taps than that
  // In a part, after two blocks' tables of columns:
  static constexpr int kBiasAt = 2 * 4 * Fp4Launch::kMostBlock;
  static constexpr int kSourcesAt = kBiasAt + 4 * Fp4Launch::kFilters;
  static constexpr int kChannelsAt = kSourcesAt + 8 * kMostValues;

  LOWMM_HD int part_bytes() const { return kChannelsAt + round_up(slots * channel_pitch * kPairBytes, 16); }
  int shared_bytes(const Fp4Launch& launch) const { return kPartsAt + launch.warpgroups * part_bytes(); }
};

}  // namespace lowmm::planning
