// The packed orders of weights on a GPU. Both put K outside the rows, so that a tile of any height is one
// contiguous run, and the tiles that all SMs read at one time are neighbours. Both pad with zeros.
// Scales that they do not hold follow the elements, dense and row-major.
#pragma once

#include <cstdint>

#include "core/element.hpp"
#include "core/portability.hpp"
#include "lowmm/operand.hpp"

namespace lowmm::core {

inline constexpr Packing kKBlockPacking{1};
inline constexpr Packing kAtomPacking{2};

constexpr Packing gpu_packing(DType element) { return is_4bit(element) ? kAtomPacking : kKBlockPacking; }

LOWMM_HD constexpr bool scales_in_atoms(Packing packing, const Format& format) {
  return packing == kAtomPacking && format.block_k != 0;
}

// Elements of whole bytes: [batch][K block][row][128 bytes], with the rows padded to 16.
struct KBlockLayout {
  static constexpr int kKBlockBytes = 128;
  static constexpr int kRowMultiple = 16;

  int64_t padded_rows;
  int64_t k_blocks;

  LOWMM_HD static KBlockLayout of(int64_t rows, int64_t row_bytes) {
    return {round_up(rows, kRowMultiple), ceil_div(row_bytes, kKBlockBytes)};
  }

  LOWMM_HD int64_t matrix_bytes() const { return k_blocks * padded_rows * kKBlockBytes; }

  // Where byte `byte` of row `row` lies in its matrix.
  LOWMM_HD int64_t offset(int64_t row, int64_t byte) const {
    return (byte / kKBlockBytes * padded_rows + row) * kKBlockBytes + byte % kKBlockBytes;
  }
};

// Four-bit elements: [batch][K / 128][rows / 16][atom]. An atom holds the codes of 16 rows by 128 elements,
// then their scales, then their offsets. Scales that span a row are not in it.
//
// The codes are [half of K][lane][4 words], so that a warp reads each half without a bank conflict. A word is
// the lane's A fragment for 16 elements of K, as both mma.sync m16n8k16 and wgmma take it: nibbles i and i +
// 4 are the fragment's register i, so one mask brings out both. Scales are [group][row % 8][row / 8], which
// makes a lane's two neighbours. E2M1 words are then stored as a SpreadWord.
struct AtomLayout {
  static constexpr int kRows = 16;
  static constexpr int kDepth = 128;
  static constexpr int kStepDepth = 16;
  static constexpr int kSteps = kDepth / kStepDepth;
  static constexpr int kCodeBytes = kRows * kDepth / 2;
  static constexpr int kMaxAtomBytes = kCodeBytes + 4 * kRows * 8;  // groups of 32, FP32 scales and offsets

  int64_t row_atoms;
  int64_t k_blocks;
  int scale_groups;  // scales that an atom has for each row
  int scale_bytes;   // of one scale, and of one offset
  int offset_bytes;

  LOWMM_HD static constexpr AtomLayout of(const Format& format, int64_t rows, int64_t k, DType scales,
                                          DType offsets) {
    const int scale_groups = format.block_k == 0 ? 0 : kDepth >> trailing_zeros(format.block_k);
    return {ceil_div(rows, kRows), ceil_div(k, kDepth), scale_groups, element_bytes(scales),
            format.offset ? element_bytes(offsets) : 0};
  }

  LOWMM_HD constexpr int offsets_begin() const { return kCodeBytes + scale_groups * kRows * scale_bytes; }
  LOWMM_HD constexpr int atom_bytes() const { return offsets_begin() + scale_groups * kRows * offset_bytes; }
  LOWMM_HD constexpr int64_t matrix_bytes() const { return k_blocks * row_atoms * atom_bytes(); }

  // The byte of its matrix at which an element's atom starts.
  LOWMM_HD int64_t atom_offset(int64_t row, int64_t column) const {
    const auto atom = static_cast<uint64_t>(column) / kDepth * row_atoms + static_cast<uint64_t>(row) / kRows;
    return static_cast<int64_t>(atom) * atom_bytes();
  }

  // Which of its atom's codes an element is.
  LOWMM_HD static constexpr int nibble(int64_t row, int64_t column) {
    const auto r = static_cast<int>(row & (kRows - 1));
    const auto k = static_cast<int>(column & (kDepth - 1));
    const int lane = r % 8 * 4 + k % 8 / 2;
    const int word = (k / 64 * 32 + lane) * 4 + k % 64 / kStepDepth;
    return word * 8 + k % 2 * 4 + k % kStepDepth / 8 * 2 + r / 8;
  }

  // The index in its atom of the scale, or offset, that covers an element.
  LOWMM_HD int slot(int64_t row, int64_t column) const {
    const auto r = static_cast<int>(row & (kRows - 1));
    return static_cast<int>(column & (kDepth - 1)) * scale_groups / kDepth * kRows + r % 8 * 2 + r / 8;
  }
};

// In a word of an E2M1 atom the bits of each half are moved, so that a shift and a mask put three of its four
// codes where BF16 has its sign and the low end of its exponent. The fourth fills the gaps.
struct SpreadWord {
  static constexpr uint32_t kPlaces = 0x81C081C0U;

  // Spreads a word of nibbles in AtomLayout's order.
  LOWMM_HD static constexpr uint32_t of(uint32_t nibbles) {
    uint32_t word = (nibbles & 0x30003000U) << 1 | (nibbles & 0xC000C000U) >> 4;
    for (int i = 0; i < 3; ++i) {
      const uint32_t codes = nibbles >> 4 * i;
      word |= ((codes & 0x00080008U) << 12 | (codes & 0x00070007U) << 6) >> 3 * i;
    }
    return word;
  }

  // Codes `index` and `index` + 4 in kPlaces. As BF16 they are 2^126 times too small.
  LOWMM_HD static constexpr uint32_t placed(uint32_t word, int index) {
    const uint32_t last = (word >> 10 & 0x001B001BU) * (1U << 3 | 1U << 8 | 1U << 14);
    return (index < 3 ? word << 3 * index : last) & kPlaces;
  }

  // placed(word, last ? 3 : 1), before its mask. Lanes that differ in `last` take the same instructions.
  LOWMM_HD static constexpr uint32_t placed_odd(uint32_t word, bool last) {
    return (word >> (last ? 10 : 0) & (last ? 0x001B001BU : ~0U)) * (last ? 1U << 3 | 1U << 8 | 1U << 14 : 8);
  }

  // Codes `index` and `index` + 4, in bits 0 to 3 and 16 to 19.
  LOWMM_HD static constexpr uint32_t nibbles(uint32_t word, int index) {
    const uint32_t pair = placed(word, index);
    return (pair >> 12 | pair >> 6) & 0x000F000FU;
  }
};

}  // namespace lowmm::core
