// How the two kernels that write windows (im2col) tile their work. A CTA takes a tile of rows and columns.
// Its threads first put the places of both in shared memory, so that no element needs a division.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include "cuda/conv/windows.hpp"

namespace lowmm::cuda::conv {

inline constexpr int kWindowThreads = 256;  // also the most rows and columns of a tile

// A column is a unit of 16 bytes. Threads number a tile's units row by row.
struct CopyTiles {
  static constexpr int kThreadUnits = 8;
  static constexpr int kReciprocalBits = 20;  // exact for the units of a tile

  CopyTiles(int64_t row_count, int64_t row_units)
      : columns(static_cast<int>(ceil_div(row_units, ceil_div(row_units, kWindowThreads)))),
        rows(std::min(kThreadUnits * kWindowThreads / columns, kWindowThreads)),
        reciprocal(ceil_div(1U << kReciprocalBits, columns)),
        tiles(1, ceil_div(row_count, rows), ceil_div(row_units, columns)) {}

  LOWMM_HD int row_of(int unit) const { return static_cast<int>(unit * reciprocal >> kReciprocalBits); }

  int columns;
  int rows;
  uint32_t reciprocal;
  Extent tiles;
};

// A column is an element. In each pass a warp takes 32 rows, one for each lane, by kRun columns.
struct GatherTiles {
  static constexpr int kRun = 32;
  static constexpr int kWarps = kWindowThreads / 32;
  static constexpr int kCtasPerSm = 3;

  // Columns of one tap are channels, which share no input. Narrow tiles then read longer runs of each.
  static constexpr int most_columns(int taps, int fp4_block) {
    return taps > 1 ? kWindowThreads : std::max(2 * kRun, fp4_block);
  }

  GatherTiles(int64_t row_count, int64_t pitch, int widest, int sms)
      : column_shift(
            std::bit_width(static_cast<unsigned>(ceil_div(std::min<int64_t>(pitch, widest), kRun) - 1))) {
    // More passes share the tables of places, but can leave SMs idle. The tables cost about half a pass.
    const int64_t across = ceil_div(pitch, columns());
    int64_t least = std::numeric_limits<int64_t>::max();
    for (int count = 1; count <= 1 << column_shift; ++count) {
      const int64_t waves = ceil_div(ceil_div(row_count, count * pass_rows()) * across, sms * kCtasPerSm);
      if (waves * (2 * count + 1) >= least) continue;
      least = waves * (2 * count + 1);
      passes = count;
    }
    tiles = Extent(1, ceil_div(row_count, rows()), across);
  }

  LOWMM_HD int columns() const { return kRun << column_shift; }
  LOWMM_HD int pass_rows() const { return kWindowThreads >> column_shift; }
  LOWMM_HD int rows() const { return passes * pass_rows(); }

  int column_shift;  // 2^column_shift warps lie side by side
  int passes = 1;
  Extent tiles;
};

// The places of a small window, in a form that makes the test for padding one instruction. Each axis has a
// bit for each of its taps. A column sets those of its tap, and a row those that fall in the padding.
struct BitPlaces {
  static constexpr uint32_t kPastK = 1U << 31;

  struct alignas(16) Row {
    int64_t index;
    uint32_t outside;
  };
  struct alignas(8) Column {
    uint32_t index;  // from the tile's first channel
    uint32_t bits;
  };

  static bool can_hold(const WindowMap& map) {
    const core::ConvShape& shape = map.shape();
    const core::Dims3 last{shape.window[0] - 1, shape.window[1] - 1, shape.window[2] - 1};
    const core::Volume& x = map.x();
    constexpr int64_t kLimit = std::numeric_limits<uint32_t>::max();
    return int64_t{shape.window[0]} + shape.window[1] + shape.window[2] < 32 &&
           std::max({x.channel_stride, x.strides[0], x.strides[1], x.strides[2]}) <= kLimit / 4 &&
           map.column(std::min(kWindowThreads / shape.taps() + 1, shape.channels - 1), last).index <= kLimit;
  }

  LOWMM_HD static Row row(const WindowMap& map, const Place& place) {
    uint32_t outside = kPastK;
    uint32_t bit = 1;
    for (int axis = 0; axis < 3; ++axis) {
      for (int tap = 0; tap < map.shape().window[axis]; ++tap, bit <<= 1) {
        if (!map.within(axis, place.at[axis] + tap * map.shape().dilation[axis])) outside |= bit;
      }
    }
    return {place.index, outside};
  }

  LOWMM_HD static Column column(const WindowMap& map, int64_t channel, const core::Dims3& tap) {
    const core::Dims3& window = map.shape().window;
    return {static_cast<uint32_t>(map.column(channel, tap).index),
            1U << tap[0] | 1U << (window[0] + tap[1]) | 1U << (window[0] + window[1] + tap[2])};
  }

  LOWMM_HD static Column nowhere() { return {0, kPastK}; }

  LOWMM_HD static bool inside(const WindowMap& /*map*/, const Row& row, const Column& column) {
    return (row.outside & column.bits) == 0;
  }
};

// The same for any window.
struct FullPlaces {
  using Row = Place;
  using Column = Place;

  LOWMM_HD static Row row(const WindowMap& /*map*/, const Place& place) { return place; }
  LOWMM_HD static Column column(const WindowMap& map, int64_t channel, const core::Dims3& tap) {
    return map.column(channel, tap);
  }
  LOWMM_HD static Column nowhere() { return WindowMap::nowhere(); }
  LOWMM_HD static bool inside(const WindowMap& map, const Row& row, const Column& column) {
    return map.inside(row, column);
  }
};

}  // namespace lowmm::cuda::conv
