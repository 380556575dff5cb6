#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <vector>

#include "cuda/portable/side.hpp"
#include "cuda/portable/work.hpp"
#include "plan/portable_layout.hpp"

namespace lowmm::cuda::portable {
namespace {

using planning::kPortableTiles;
using planning::PanelLayout;
using planning::PortableLayout;
using planning::PortableTile;

// What a byte of a stage holds, other than the offset of a byte of the operand.
constexpr int64_t kUntouched = -1;
constexpr int64_t kZero = -2;

// Does what the loader does, but records where each byte comes from.
template <size_t kTile>
std::vector<int64_t> trace_stage(const Side& side, const Rows& rows, int64_t column) {
  constexpr PortableTile kShape = kPortableTiles[kTile];
  const int size = core::element_bytes(side.type);
  std::vector<int64_t> stage(side.panel.end, kUntouched);
  for (int thread = 0; thread < kShape.threads(); ++thread) {
    const Cursor<kShape.depth, kShape.threads()> cursor(side, rows, thread);
    const auto unit = cursor.unit(column);
    for (int i = 0; i < cursor.units(); ++i) {
      const int64_t source = unit.source - side.data + i * cursor.source_step();
      const int target = cursor.offset() + i * cursor.offset_step();
      EXPECT_EQ(target % cursor.unit_bytes(), 0);
      EXPECT_TRUE(side.access == Access::elements ||
                  reinterpret_cast<uintptr_t>(side.data + source) % cursor.unit_bytes() == 0);
      for (int byte = 0; byte < cursor.unit_bytes(); ++byte) {
        EXPECT_EQ(stage.at(target + byte), kUntouched);
        stage.at(target + byte) =
            byte < unit.valid_bytes ? source + byte / size * side.column_stride + byte % size : kZero;
      }
    }
  }
  return stage;
}

// What the decoder relies on: [plane][row][32 elements], with zeros past K.
std::vector<int64_t> expected_stage(const core::Matrix& matrix, const PanelLayout& panel, const Rows& rows,
                                    int64_t column, int depth) {
  constexpr int kPlane = PanelLayout::kPlaneDepth;
  const int size = core::element_bytes(matrix.elements.type);
  std::vector<int64_t> stage(panel.end, kUntouched);
  for (int row = 0; row < rows.count; ++row) {
    for (int k = 0; k < depth; ++k) {
      const int target = panel.begin + k / kPlane * panel.plane_bytes + (row * kPlane + k % kPlane) * size;
      const int64_t source = matrix.element_index(rows.batch, rows.first + row, column + k) * size;
      for (int byte = 0; byte < size; ++byte)
        stage.at(target + byte) = column + k < matrix.k ? source + byte : kZero;
    }
  }
  return stage;
}

template <size_t kTile>
void expect_right_stages(const core::Matrix& matrix, Access access) {
  constexpr PortableTile kShape = kPortableTiles[kTile];
  const PanelLayout panel = PortableLayout::of(kShape, matrix.format, matrix.format).weights;
  const Side side = Side::of(matrix, panel);
  EXPECT_EQ(side.access, access);
  for (int64_t first = 0; first < matrix.rows; first += kShape.weights) {
    const Rows rows{1, first, cut(kShape.weights, matrix.rows - first)};
    for (int64_t column = 0; column < matrix.k; column += kShape.depth) {
      ASSERT_TRUE(trace_stage<kTile>(side, rows, column) ==
                  expected_stage(matrix, panel, rows, column, kShape.depth))
          << "tile " << kTile << " at " << first << ", " << column;
    }
  }
}

TEST(PortableCursor, StagesHoldEachByteOfAnyLayoutAndReadNoOther) {
  struct Layout {
    int64_t row_stride;
    int64_t column_stride;
    int64_t skipped;  // elements before the first
    Packing packing;
    Access access;
  };
  constexpr int64_t kRows = 131;
  constexpr int64_t kBatchStride = 1 << 16;
  std::vector<std::byte> buffer(8 * kBatchStride);
  for (const char* name : {"bf16", "fp8_row"}) {
    const Format format = Format::parse(name);
    for (const Layout& layout : {Layout{208, 1, 0, Packing::plain, Access::vectors},
                                 Layout{0, 1, 0, Packing::plain, Access::vectors},
                                 Layout{0, 1, 0, core::kSlabPacking, Access::vectors},
                                 Layout{204, 1, 0, Packing::plain, Access::words},
                                 Layout{208, 1, 1, Packing::plain, Access::elements},
                                 Layout{1, kRows, 0, Packing::plain, Access::elements}}) {
      SCOPED_TRACE(testing::Message()
                   << name << " strides " << layout.row_stride << ", " << layout.column_stride);
      const core::Matrix matrix{
          .elements = {buffer.data() + layout.skipped * core::element_bytes(format.element), format.element,
                       kBatchStride, layout.row_stride, layout.column_stride},
          .scales = {},
          .format = format,
          .rows = kRows,
          .k = 201,
          .packing = layout.packing};
      static_assert(kPortableTiles.size() == 3);
      expect_right_stages<0>(matrix, layout.access);
      expect_right_stages<1>(matrix, layout.access);
      expect_right_stages<2>(matrix, layout.access);
    }
  }
}

TEST(PortableSide, FindsTheScaleOfEveryFormat) {
  const std::vector<float> scales(10000);
  for (const NamedFormat& named : formats()) {
    if (!named.format.scaled) continue;
    const core::Matrix matrix{.elements = {nullptr, named.format.element, 0, 0, 1},
                              .scales = {scales.data(), DType::f32, 3000, 7, 2},
                              .format = named.format};
    const Side side = Side::of(matrix, {});
    for (const int64_t row : {0, 127, 128, 300}) {
      for (const int64_t column : {0, 64, 128, 320}) {
        EXPECT_EQ(side.scale(1, row, column) - scales.data(), matrix.scale_index(1, row, column))
            << named.name;
      }
    }
  }
}

TEST(PortableLayout, FitsTheSmallestGpuAndKeepsStagesAligned) {
  for (const PortableTile& tile : kPortableTiles) {
    for (const NamedFormat& a : formats()) {
      for (const NamedFormat& w : formats()) {
        const PortableLayout layout = PortableLayout::of(tile, a.format, w.format);
        EXPECT_LE(layout.shared_bytes, 99 * 1024);
        EXPECT_EQ(layout.tokens.end % 16, 0);
        EXPECT_EQ(layout.weights.end % 16, 0);
        EXPECT_EQ(planning::kPortableBlockK % tile.depth, 0);
        EXPECT_EQ(w.format.block_k % planning::kPortableBlockK, 0);
      }
    }
  }
}

void expect_exact_cover(const PortableTile& tile, int64_t m, int64_t n, int64_t k, int split) {
  constexpr int64_t kBatch = 2;
  const Work work(kBatch, m, n, k, tile, split);
  std::vector<int64_t> reached(kBatch * m * n);  // how far along K each output has come
  std::set<int64_t> out_batches;
  for (int64_t index = 0; index < work.count(); ++index) {
    const WorkItem item = work.item(index);
    ASSERT_EQ(item.k_begin % planning::kPortableBlockK, 0);
    ASSERT_LT(item.k_begin, item.k_end);
    ASSERT_TRUE(item.tokens > 0 && item.token + item.tokens <= m && item.weights > 0 &&
                item.weight + item.weights <= n);
    ASSERT_EQ(item.out_batch % kBatch, item.batch);
    out_batches.insert(item.out_batch);
    for (int64_t token = item.token; token < item.token + item.tokens; ++token) {
      const auto row = reached.begin() + (item.batch * m + token) * n + item.weight;
      ASSERT_EQ(std::count(row, row + item.weights, item.k_begin), item.weights);
      std::fill_n(row, item.weights, item.k_end);
    }
  }
  EXPECT_EQ(std::ranges::count(reached, k), std::ssize(reached));
  EXPECT_EQ(std::ssize(out_batches), kBatch * split);
  EXPECT_EQ(*out_batches.rbegin(), kBatch * split - 1);
}

TEST(PortableWork, ItemsCoverEachProductOnce) {
  for (const PortableTile& tile : kPortableTiles) {
    expect_exact_cover(tile, 1, 1, 1, 1);
    expect_exact_cover(tile, 17, 257, 2880, 16);
    expect_exact_cover(tile, 1024, 130, 129, 2);
    expect_exact_cover(tile, 1300, 200, 700, 4);
  }
}

TEST(PortableWork, AnEmptyKStillHasItemsForTheBias) {
  const Work work(1, 3, 5, 0, kPortableTiles[0], 1);
  ASSERT_EQ(work.count(), 1);
  EXPECT_EQ(work.item(0).k_end, 0);
}

TEST(PortableWork, RowsPast2To31AreReached) {
  constexpr int64_t kRows = (int64_t{1} << 33) + 1;
  const Work work(1, kRows, 1, 8, kPortableTiles[0], 1);
  EXPECT_EQ(work.item(work.count() - 1).token, kRows - 1);
}

}  // namespace
}  // namespace lowmm::cuda::portable
