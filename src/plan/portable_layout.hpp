// The portable kernel's arithmetic and shared memory, for the planner and the kernel alike. A stage holds a
// panel of each operand, as stored unless its elements have 4 bits. A panel is [plane of 32 elements of
// K][row][32 elements], then its scales. A warp's fragment of 8 rows is thus one contiguous run. Under a tile
// of atoms, the weights' panel is their atoms, and a plane has 8 elements.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "core/element.hpp"
#include "core/packed_layout.hpp"
#include "core/portability.hpp"
#include "lowmm/format.hpp"
#include "plan/portable_launch.hpp"
#include "plan/traits.hpp"

namespace lowmm::planning {

// How the tensor cores multiply. `tf32x3` is TF32 three times, which keeps the accuracy of FP32.
enum class PortableArithmetic : uint8_t { f16, bf16, tf32, tf32x3, integer };

// Whether block scales go into the elements and not onto the accumulators. An offset cannot be factored out.
// NVFP4's blocks are shorter than a plane, and its products are exact in both 16-bit types.
LOWMM_HD constexpr bool scales_elements(const Format& format) { return format.offset || format.global; }

constexpr bool is_16bit(DType type) { return type == DType::bf16 || type == DType::f16; }

constexpr bool multiplies_atoms(const GemmTraits& traits) {
  return is_16bit(traits.a.format.element) && traits.w.packed && core::is_4bit(traits.w.format.element);
}

// The arithmetic holds every element exactly, except that weights with offsets may keep only the precision of
// 16-bit tokens. They keep FP32's range.
constexpr PortableArithmetic portable_arithmetic(const GemmTraits& traits) {
  using enum PortableArithmetic;
  const DType a = traits.a.format.element;
  const DType w = traits.w.format.element;
  if (multiplies_atoms(traits)) return a == DType::f16 ? f16 : bf16;
  const bool whole_rows = traits.a.format.block_k == 0 && traits.w.format.block_k == 0;
  if (a == DType::i8 && w == DType::i8 && whole_rows) return integer;
  if (a == DType::f32 || w == DType::f32) return traits.math == Math::tf32 ? tf32 : tf32x3;
  if (traits.a.format.offset || (traits.w.format.offset && !is_16bit(a))) return tf32x3;
  if (a == DType::f16) return w == DType::bf16 || traits.w.format.offset ? tf32 : f16;
  if (a == DType::bf16) return w == DType::f16 ? tf32 : bf16;
  return w == DType::bf16 ? bf16 : f16;
}

// The type of the tensor cores' operands.
constexpr DType operand_type(PortableArithmetic arithmetic) {
  switch (arithmetic) {
    case PortableArithmetic::f16: return DType::f16;
    case PortableArithmetic::bf16: return DType::bf16;
    case PortableArithmetic::integer: return DType::i8;
    default: return DType::f32;
  }
}

constexpr int stage_depth(const PortableTile& tile, DType operands) {
  return operands == DType::f32 ? tile.depth / 2 : tile.depth;
}

// The elements of K after which accumulators are scaled and promoted to the totals: a power of two.
constexpr int promotion_period(const GemmTraits& traits) {
  const PortableArithmetic arithmetic = portable_arithmetic(traits);
  int64_t period = 1 << 30;
  if (arithmetic == PortableArithmetic::integer) period = 1 << 16;  // no INT32 overflow
  if (arithmetic == PortableArithmetic::tf32x3) period = 64;        // the tensor cores' additions truncate
  for (const Format& format : {traits.a.format, traits.w.format}) {
    if (format.block_k != 0 && !scales_elements(format)) period = std::min(period, format.block_k);
  }
  return static_cast<int>(period);
}

struct PanelLayout {
  static constexpr int kPlaneDepth = 32;
  static constexpr int kMatrixPitch = 16;  // a row of ldmatrix

  int begin = 0;  // all offsets count bytes from the start of the stage
  DType type = DType::none;
  int depth = 0;
  int element_shift = 0;  // an element has 2^element_shift bytes
  int pitch_shift = 0;    // and a plane's row 2^pitch_shift
  int plane_bytes = 0;
  int scales = 0;
  int scale_count = 0;  // FP32 scales for each row: none, one, or one for each plane
  int scale_step = 0;   // from one plane's to the next
  int end = 0;

  // The padding spreads a row's planes, which are written together, over the 128 bytes of the banks.
  LOWMM_HD static constexpr int plane_bytes_of(int rows, int pitch, int planes) {
    return rows * pitch + std::max(pitch, 128 / planes);
  }

  static constexpr PanelLayout of(int begin, int rows, const PortableTile& tile, const Format& format,
                                  DType operands) {
    const DType type = core::is_4bit(format.element) ? operands : format.element;
    const int element_shift = core::element_bytes(type) / 2;
    const int pitch_shift =
        std::countr_zero<unsigned>(tile.atoms ? kMatrixPitch : kPlaneDepth << element_shift);
    const int depth = stage_depth(tile, operands);
    const int planes = depth << element_shift >> pitch_shift;
    const int plane_bytes = plane_bytes_of(rows, 1 << pitch_shift, planes);
    const int scales = begin + planes * plane_bytes;
    const bool changes = !scales_elements(format) && format.block_k != 0 && format.block_k < depth;
    const int count = format.scaled && !format.offset ? (changes ? planes : 1) : 0;
    return {begin,       type,   depth, element_shift,      pitch_shift,
            plane_bytes, scales, count, changes ? rows : 0, scales + count * rows * 4};
  }

  // With room for the widest scales that the format allows.
  static constexpr PanelLayout of_atoms(int begin, int rows, const Format& format) {
    const auto atoms =
        core::AtomLayout::of(format, rows, core::AtomLayout::kDepth, format.scale_type(), DType::f32);
    return {.begin = begin, .end = begin + static_cast<int>(atoms.matrix_bytes())};
  }

  LOWMM_HD int pitch() const { return 1 << pitch_shift; }

  // Where byte `byte` of the stage's part of a row lies.
  LOWMM_HD int offset(int row, int byte) const {
    return begin + (byte >> pitch_shift) * plane_bytes + (row << pitch_shift) + (byte & (pitch() - 1));
  }
};

// The finished tile is staged in the same memory as [token][weight] FP32, padded against bank conflicts.
LOWMM_HD constexpr int staging_pitch(int block_n) { return block_n + 4; }

struct PortableLayout {
  PanelLayout tokens;
  PanelLayout weights;
  int shared_bytes;

  static constexpr PortableLayout of(const PortableTile& tile, const GemmTraits& traits) {
    const DType operands = operand_type(portable_arithmetic(traits));
    const PanelLayout tokens = PanelLayout::of(0, tile.block_m, tile, traits.a.format, operands);
    const PanelLayout weights =
        tile.atoms ? PanelLayout::of_atoms(tokens.end, tile.block_n, traits.w.format)
                   : PanelLayout::of(tokens.end, tile.block_n, tile, traits.w.format, operands);
    return {tokens, weights,
            std::max(tile.stages * weights.end, tile.block_m * staging_pitch(tile.block_n) * 4)};
  }
};

}  // namespace lowmm::planning
