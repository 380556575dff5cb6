#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <vector>

#include "cuda/portable/operand_panel.hpp"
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
template <size_t kTile, int kDepth>
std::vector<int64_t> trace_stage(const OperandPanel& operand, const Rows& rows, int64_t column) {
  constexpr PortableTile kShape = kPortableTiles[kTile];
  const int size = core::element_bytes(operand.panel.type);
  std::vector<int64_t> stage(operand.panel.end, kUntouched);
  for (int thread = 0; thread < kShape.threads(); ++thread) {
    const Cursor<kDepth, kShape.threads()> cursor(operand, rows, thread);
    const auto unit = cursor.unit(column);
    for (int i = 0; i < cursor.units(); ++i) {
      const int64_t source = unit.source - operand.data + i * cursor.source_step();
      const int target = cursor.offset() + i * cursor.offset_step();
      EXPECT_EQ(target % cursor.unit_bytes(), 0);
      EXPECT_TRUE(operand.access == Access::elements ||
                  reinterpret_cast<uintptr_t>(operand.data + source) % cursor.unit_bytes() == 0);
      for (int byte = 0; byte < cursor.unit_bytes(); ++byte) {
        EXPECT_EQ(stage.at(target + byte), kUntouched);
        stage.at(target + byte) =
            byte < unit.valid_bytes ? source + byte / size * operand.column_stride + byte % size : kZero;
      }
    }
  }
  return stage;
}

// What dequantization relies on: [plane][row][elements], with zeros past K.
std::vector<int64_t> expected_stage(const core::Matrix& matrix, const PanelLayout& panel, const Rows& rows,
                                    int64_t column, int depth) {
  const int plane = panel.pitch() >> panel.element_shift;
  const int size = core::element_bytes(matrix.elements.type);
  std::vector<int64_t> stage(panel.end, kUntouched);
  for (int row = 0; row < rows.count; ++row) {
    for (int k = 0; k < depth; ++k) {
      const int target = panel.begin + k / plane * panel.plane_bytes + (row * plane + k % plane) * size;
      const int64_t source = matrix.element_index(rows.batch, rows.first + row, column + k) * size;
      for (int byte = 0; byte < size; ++byte)
        stage.at(target + byte) = column + k < matrix.k ? source + byte : kZero;
    }
  }
  return stage;
}

template <size_t kTile, DType kOperands>
void expect_right_stages(const core::Matrix& matrix, Access access) {
  constexpr PortableTile kShape = kPortableTiles[kTile];
  constexpr int kDepth = planning::stage_depth(kShape, kOperands);
  const PanelLayout panel = PanelLayout::of(32, kShape.block_n, kShape, matrix.format, kOperands);
  const OperandPanel operand = OperandPanel::of(matrix, panel);
  EXPECT_EQ(operand.access, matrix.format.element == DType::f32 ? std::min(access, Access::words) : access);
  for (int64_t first = 0; first < matrix.rows; first += kShape.block_n) {
    const Rows rows{1, first, cut(kShape.block_n, matrix.rows - first)};
    for (int64_t column = 0; column < matrix.k; column += kDepth) {
      ASSERT_TRUE((trace_stage<kTile, kDepth>(operand, rows, column)) ==
                  expected_stage(matrix, panel, rows, column, kDepth))
          << "tile " << kTile << " at " << first << ", " << column;
    }
  }
}

template <DType kOperands>
void expect_right_panels(const core::Matrix& matrix, Access access) {
  expect_right_stages<0, kOperands>(matrix, access);
  expect_right_stages<1, kOperands>(matrix, access);
  expect_right_stages<2, kOperands>(matrix, access);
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
  std::vector<std::byte> buffer(16 * kBatchStride);
  for (const char* name : {"bf16", "fp8_row", "fp32"}) {
    const Format format = Format::parse(name);
    for (const Layout& layout :
         {Layout{208, 1, 0, Packing::plain, Access::vectors},
          Layout{0, 1, 0, Packing::plain, Access::vectors},
          Layout{0, 1, 0, core::kKBlockPacking, Access::vectors},
          Layout{format.element == DType::f32 ? 203 : 204, 1, 0, Packing::plain, Access::words},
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
      static_assert(kPortableTiles.size() == 5 && kPortableTiles[3].atoms && kPortableTiles[4].atoms);
      if (format.element == DType::bf16) {
        expect_right_panels<DType::bf16>(matrix, layout.access);
        expect_right_stages<4, DType::bf16>(matrix, layout.access);
      } else {
        expect_right_panels<DType::f32>(matrix, layout.access);
      }
    }
  }
}

void expect_sound_layouts(const planning::GemmTraits& traits) {
  const int period = planning::promotion_period(traits);
  EXPECT_EQ(period % PanelLayout::kPlaneDepth, 0);
  int fitting = 0;
  for (const PortableTile& tile : kPortableTiles) {
    if (tile.atoms != planning::multiplies_atoms(traits)) continue;
    const PortableLayout layout = PortableLayout::of(tile, traits);
    if (layout.shared_bytes <= 99 * 1024) ++fitting;
    EXPECT_EQ(layout.tokens.end % 16, 0);
    EXPECT_EQ(layout.weights.end % 16, 0);
    EXPECT_EQ(planning::kPortableBlockK % tile.depth, 0);
  }
  EXPECT_GE(fitting, 2);
}

TEST(PortableLayout, FitsTheSmallestGpuAndKeepsStagesAligned) {
  for (const NamedFormat& a : formats()) {
    for (const NamedFormat& w : formats()) {
      for (const bool packed : {false, true}) {
        SCOPED_TRACE(testing::Message() << a.name << ":" << w.name << (packed ? " packed" : ""));
        expect_sound_layouts({.a = {.format = a.format}, .w = {.format = w.format, .packed = packed}});
      }
    }
  }
}

TEST(PortableArithmetic, RoundsNoOperandButWeightsWithOffsetsUnder16BitTokens) {
  using enum planning::PortableArithmetic;
  const auto arithmetic = [](const char* a, const char* w, Math math = Math::full) {
    return planning::portable_arithmetic(
        {.a = {.format = Format::parse(a)}, .w = {.format = Format::parse(w)}, .math = math});
  };
  EXPECT_EQ(arithmetic("int8_row", "int8_tensor"), integer);
  EXPECT_EQ(arithmetic("int8_row", "int8_g32"), f16);
  EXPECT_EQ(arithmetic("mxfp4", "nvfp4"), f16);
  EXPECT_EQ(arithmetic("bf16", "int4z_g32"), bf16);
  EXPECT_EQ(arithmetic("fp16", "int4z_g32"), tf32);
  EXPECT_EQ(arithmetic("int4z_g32", "bf16"), tf32x3);
  EXPECT_EQ(arithmetic("fp8_row", "int4z_g128"), tf32x3);
  EXPECT_EQ(arithmetic("fp32", "int4_g128"), tf32x3);
  EXPECT_EQ(arithmetic("fp32", "fp32", Math::tf32), tf32);
}

void expect_exact_cover(const PortableTile& tile, int64_t m, int64_t n, int64_t k, int tf32x3) {
  constexpr int64_t kBatch = 2;
  const Work work(kBatch, m, n, k, tile, tf32x3);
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
  EXPECT_EQ(std::ssize(out_batches), kBatch * tf32x3);
  EXPECT_EQ(*out_batches.rbegin(), kBatch * tf32x3 - 1);
}

TEST(PortableWork, ItemsCoverEachOutputOnce) {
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
