// The portable kernel's shared memory, for the planner and the kernel alike. A stage holds a panel of each
// operand, undecoded. A panel is [plane of 32 elements of K][row][32 elements], then a scale for each row.
// A warp's fragment of 8 rows is thus one contiguous run, which no two lanes read from the same bank.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/portability.hpp"
#include "core/problem.hpp"
#include "lowmm/format.hpp"
#include "plan/portable_launch.hpp"

namespace lowmm::planning {

struct PanelLayout {
  static constexpr int kPlaneDepth = 32;

  int begin;          // all offsets count bytes from the start of the stage
  int element_shift;  // an element has 2^element_shift bytes
  int plane_bytes;
  int scales;
  int end;

  static constexpr PanelLayout of(int begin, int rows, int depth, const Format& format) {
    const int element_bytes = core::element_bytes(format.element);
    const int pitch = kPlaneDepth * element_bytes;
    const int planes = depth / kPlaneDepth;
    // The padding spreads a row's planes, which are written together, over the 128 bytes of the banks.
    const int plane_bytes = rows * pitch + std::max(pitch, 128 / planes);
    const int scales = begin + planes * plane_bytes;
    return {begin, element_bytes / 2, plane_bytes, scales, scales + (format.scaled ? rows * 4 : 0)};
  }

  LOWMM_HD int pitch() const { return kPlaneDepth << element_shift; }

  // Where byte `byte` of the stage's part of a row lies.
  LOWMM_HD int offset(int row, int byte) const {
    const int plane = (byte >> element_shift) / kPlaneDepth;
    return begin + plane * plane_bytes + row * pitch() + (byte & (pitch() - 1));
  }
};

// The finished tile passes through the same memory as [token][weight] FP32 sums, padded against conflicts.
LOWMM_HD constexpr int staging_pitch(int tile_weights) { return tile_weights + 4; }

struct PortableLayout {
  PanelLayout tokens;
  PanelLayout weights;
  int shared_bytes;

  static constexpr PortableLayout of(const PortableTile& tile, const Format& a, const Format& w) {
    const PanelLayout tokens = PanelLayout::of(0, tile.tokens, tile.depth, a);
    const PanelLayout weights = PanelLayout::of(tokens.end, tile.weights, tile.depth, w);
    return {tokens, weights,
            std::max(tile.stages * weights.end, tile.tokens * staging_pitch(tile.weights) * 4)};
  }
};

// The type in which the tensor cores multiply. It holds every element of both formats exactly.
enum class PortableArithmetic : uint8_t { f16, bf16, tf32 };

constexpr PortableArithmetic portable_arithmetic(DType a, DType w) {
  if (a != DType::bf16 && w != DType::bf16) return PortableArithmetic::f16;
  return a == DType::f16 || w == DType::f16 ? PortableArithmetic::tf32 : PortableArithmetic::bf16;
}

}  // namespace lowmm::planning
