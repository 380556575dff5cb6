#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/packed_layout.hpp"
#include "core/problem.hpp"

namespace lowmm::core {
namespace {

Matrix packed(const Format& format, int64_t rows, int64_t k, DType source) {
  Matrix matrix{.elements = {.type = format.element},
                .scales = {.type = format.scale_type(source)},
                .format = format,
                .rows = rows,
                .k = k,
                .packing = kAtomPacking,
                .offsets = {.type = format.offset ? DType::f32 : DType::none}};
  matrix.elements.batch_stride = 2 * matrix.atom_layout().matrix_bytes();
  return matrix;
}

// How often each nibble of the second matrix of a batch is claimed.
std::vector<int> claims_on(const Matrix& matrix) {
  std::vector<int> claims(matrix.elements.batch_stride);
  const auto claim = [&](DType type, int64_t index) {
    const int nibbles = bit_width(type) / 4;
    for (int i = 0; i < nibbles; ++i) ++claims.at(index * nibbles + i - matrix.elements.batch_stride);
  };
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t column = 0; column < matrix.k; ++column) {
      claim(matrix.elements.type, matrix.element_index(1, row, column));
      if (!matrix.scales_in_atoms() || column % matrix.format.block_k != 0) continue;
      claim(matrix.scales.type, matrix.scale_index(1, row, column));
      claim(matrix.offsets.type, matrix.offset_index(1, row, column));
    }
  }
  return claims;
}

TEST(AtomLayout, CodesScalesAndOffsetsFillTheBytesWithoutOverlap) {
  for (const NamedFormat& named : formats()) {
    if (!is_4bit(named.format.element)) continue;
    for (const DType source : {DType::bf16, DType::f32}) {
      const Matrix matrix = packed(named.format, 48, 256, source);
      const std::vector<int> claims = claims_on(matrix);
      EXPECT_EQ(std::ranges::count(claims, 1), std::ssize(claims)) << named.name;
      EXPECT_EQ(matrix.atom_layout().atom_bytes() % 16, 0) << named.name;
      EXPECT_LE(matrix.atom_layout().atom_bytes(), AtomLayout::kMaxAtomBytes) << named.name;
    }
  }
}

// Register r of lane 4g + t holds row g + 8 (r % 2) at K = 2t + 8 (r / 2) and the next.
TEST(AtomLayout, AWordIsTheFragmentThatTheMmaDocuments) {
  for (int nibble = 0; nibble < 2 * AtomLayout::kCodeBytes; ++nibble) {
    const int word = nibble / 8;
    const int step = word / 128 * 4 + word % 4;
    const int lane = word / 4 % 32;
    const int reg = nibble % 4;
    ASSERT_EQ(AtomLayout::nibble(lane / 4 + 8 * (reg % 2),
                                 16 * step + 2 * (lane % 4) + 8 * (reg / 2) + nibble % 8 / 4),
              nibble);
  }
}

TEST(AtomLayout, AddressesPast2To31AreReached) {
  const Matrix matrix = packed(Format::parse("int4_g128"), 1 << 20, 1 << 15, DType::bf16);
  EXPECT_EQ(matrix.scale_index(0, matrix.rows - 1, matrix.k - 1) * 2 + 2, (int64_t{1} << 24) * 1056);
}

}  // namespace
}  // namespace lowmm::core
