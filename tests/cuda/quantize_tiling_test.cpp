#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include "cuda/quantize/tiling.hpp"
#include "lowmm/format.hpp"

namespace lowmm::cuda::quantizer {
namespace {

constexpr std::array kCapacities{Capacity{2, 256}, Capacity{4, 256}, Capacity{4, 512}, Capacity{8, 512}};

// Calls visit(position, elements) for each vector that a tile's threads hold.
template <class Visit>
void for_each_vector(const Tiling& tiling, const Capacity& capacity, int64_t tile, const Visit& visit) {
  for (int member = 0; member < tiling.team_threads(); ++member) {
    const Portion portion = tiling.portion(tiling.tiles().position(tile), member);
    for (int slot = 0; slot < capacity.vectors_per_thread; ++slot) {
      if (!tiling.holds(portion, slot)) continue;
      const int across = slot * tiling.column_step();
      visit(Position{portion.first.batch, portion.first.row + slot * tiling.row_step(),
                     portion.first.column + across},
            std::min(kVectorElements, portion.columns - across));
    }
  }
}

void expect_exact_cover(const Format& format, int64_t rows, int64_t k, const Capacity& capacity) {
  constexpr int64_t kBatch = 2;
  const Tiling tiling(format, kBatch, rows, k, capacity);
  if (tiling.tiles_per_block() > 1 && format.block_k != 0) return;  // a larger capacity takes it
  const int team = tiling.team_threads();
  ASSERT_LE(team, capacity.max_threads);
  ASSERT_TRUE(team % kWarpThreads == 0 ||
              (team < kWarpThreads && std::has_single_bit(static_cast<unsigned>(team))));
  // Threads that take several tiles are a whole CTA.
  ASSERT_TRUE(tiling.tiles_per_block() == 1 || team > kWarpThreads);

  const int64_t row_blocks = block_count(rows, format.block_rows);
  const int64_t k_blocks = block_count(k, format.block_k);
  ASSERT_EQ(tiling.tiles().count(), kBatch * row_blocks * k_blocks * tiling.tiles_per_block());
  const core::Matrix matrix{
      .elements = {}, .scales = {nullptr, DType::f32, row_blocks * k_blocks, k_blocks, 1}, .format = format};
  std::vector<int> visits(kBatch * rows * k);
  int faults = 0;
  for (int64_t tile = 0; tile < tiling.tiles().count(); ++tile) {
    for_each_vector(tiling, capacity, tile, [&](const Position& at, int count) {
      if (at.row >= rows || count < 1 || at.column + count > k || at.column % kVectorElements != 0 ||
          matrix.scale_index(at.batch, at.row, at.column) != tile / tiling.tiles_per_block()) {
        ++faults;
        return;
      }
      for (int i = 0; i < count; ++i) ++visits.at((at.batch * rows + at.row) * k + at.column + i);
    });
  }
  EXPECT_EQ(faults, 0);
  EXPECT_EQ(std::ranges::count(visits, 1), std::ssize(visits));
}

TEST(QuantizeTiling, EachElementIsHeldOnceByTheTeamOfItsBlock) {
  constexpr std::array<std::array<int64_t, 2>, 12> kShapes{{{1, 1},
                                                            {3, 0},
                                                            {0, 5},
                                                            {2, 17},
                                                            {5, 129},
                                                            {130, 264},
                                                            {700, 24},
                                                            {9, 2056},
                                                            {3, 4304},
                                                            {2, 10944},
                                                            {1, 32768},
                                                            {2, 40001}}};
  for (const NamedFormat& named : formats()) {
    if (!named.format.scaled) continue;
    for (const auto& [rows, k] : kShapes) {
      for (const Capacity& capacity : kCapacities) {
        SCOPED_TRACE(testing::Message() << named.name << " " << rows << "x" << k << " in "
                                        << capacity.vectors_per_thread << "x" << capacity.max_threads);
        expect_exact_cover(named.format, rows, k, capacity);
      }
    }
  }
}

TEST(QuantizeTiling, EveryBlockWithFixedSidesFitsInRegistersAsFp32) {
  for (const NamedFormat& named : formats()) {
    if (named.format.block_k == 0) continue;
    EXPECT_EQ(Tiling(named.format, 1, 1000, 1000, {4, 512}).tiles_per_block(), 1) << named.name;
  }
}

TEST(QuantizeTiling, TheLastTileEndsAMatrixOfMoreThan2To31Elements) {
  constexpr int64_t kRows = 65537;
  constexpr int64_t kColumns = 32768;
  constexpr Capacity kCapacity{8, 512};
  for (const char* name : {"fp8_tensor", "fp8_row", "fp8_group", "fp8_block"}) {
    const Tiling tiling(Format::parse(name), 1, kRows, kColumns, kCapacity);
    int64_t end = 0;
    for_each_vector(tiling, kCapacity, tiling.tiles().count() - 1, [&](const Position& at, int count) {
      end = std::max(end, at.row * kColumns + at.column + count);
    });
    EXPECT_EQ(end, kRows * kColumns) << name;
  }
}

}  // namespace
}  // namespace lowmm::cuda::quantizer
