// The index arithmetic and the plans of the GPU's grouped kernels, on the CPU.
#include <algorithm>
#include <set>
#include <tuple>

#include "core/group_table.hpp"
#include "cpu/grouped.hpp"
#include "cuda/moe/segments.hpp"
#include "cuda/portable/row_groups.hpp"
#include "grouped/cases.hpp"
#include "plan/known_devices.hpp"
#include "plan/planner.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

core::GroupRule rule_of(Groups::Kind kind, const Integers& values, int64_t extent) {
  return {.kind = kind,
          .count = static_cast<int>(values.size()),
          .extent = static_cast<int>(extent),
          .values = {values.data(), 1, true}};
}

Integers any_values(Random& random, int64_t count, int64_t most) {
  Integers values(count);
  for (int64_t& value : values)
    value =
        random.one_in(20) ? random.pick<int64_t>({INT64_MIN, -1, INT32_MAX, INT64_MAX}) : random.below(most);
  return values;
}

TEST(GroupSpans, LieApartInsideTheAxisAndScanInAnyOrder) {
  Random random(1);
  for (int draw = 0; draw < 200; ++draw) {
    const int64_t extent = random.pick<int64_t>({0, 1, 500, INT32_MAX});
    const Integers values = any_values(random, 1 + random.below(70), extent / 8 + 2);
    const core::GroupRule rule = rule_of(random.pick({Groups::sizes, Groups::ends}), values, extent);
    int64_t end = 0;
    for (const core::GroupSpan& span : cpu::spans_of(rule)) {
      ASSERT_EQ(span.first, end);
      ASSERT_GE(span.count, 0);
      end += span.count;
    }
    ASSERT_LE(end, extent);
    uint32_t from_the_right = 0;
    for (int group = rule.count; group-- > 0;) from_the_right = rule.join(rule.value(group), from_the_right);
    ASSERT_EQ(from_the_right, end);
  }
}

TEST(GroupSpans, OfIdsAreMixedOnlyWhereARunIsBroken) {
  const Integers ids{2, 2, -1, 0, 9, 0, 3};
  core::GroupRule rule = rule_of(Groups::ids, ids, std::ssize(ids));
  rule.count = 4;
  EXPECT_EQ(cpu::spans_of(rule), (std::vector<core::GroupSpan>{{3, 3, true}, {}, {0, 2}, {6, 1}}));
  EXPECT_EQ(rule.destination(0, 4), -1);
  EXPECT_EQ(rule.destination(0, 5), 5);
}

TEST(RowGroups, CoverEachTileOnceWithinThePlannersBound) {
  Random random(2);
  for (int draw = 0; draw < 100; ++draw) {
    const planning::PortableTile& tile = planning::kPortableTiles[draw % planning::kPortableTiles.size()];
    const Integers values = any_values(random, 1 + random.below(40), random.pick({2, 100, 3000}));
    core::GroupedProblem problem{
        {}, rule_of(random.pick({Groups::sizes, Groups::masked}), values, 1 + random.below(4000))};
    problem.gemm.batch = problem.groups.count;
    problem.gemm.m = problem.groups.extent;
    problem.gemm.n = 1 + random.below(400);

    using Tile = std::tuple<int64_t, int64_t, int, int64_t, int>;
    std::multiset<Tile> expected;
    std::vector<core::GroupEntry> entries(1);
    for (const core::GroupSpan& span : cpu::spans_of(problem.groups)) {
      for (int row = 0; row < span.count; row += tile.block_m) {
        for (int64_t weight = 0; weight < problem.gemm.n; weight += tile.block_n) {
          expected.emplace(entries.size() - 1, span.first + row, std::min(tile.block_m, span.count - row),
                           weight, std::min<int64_t>(tile.block_n, problem.gemm.n - weight));
        }
      }
      entries.back().span = span;
      entries.push_back({{}, entries.back().first_tile + ceil_div(span.count, tile.block_m)});
    }
    ASSERT_LE(entries.back().first_tile, planning::traits_of(problem, 0).most_row_tiles(tile.block_m));

    const cuda::portable::RowGroups groups(problem, {entries.data(), problem.groups.count}, tile);
    std::multiset<Tile> taken;
    for (int64_t index = 0; index < groups.count(); ++index) {
      const cuda::portable::WorkItem item = groups.item(index);
      taken.emplace(item.batch, item.token, item.tokens, item.weight, item.weights);
    }
    ASSERT_EQ(taken, expected);
  }
}

TEST(Segments, CoverEachRowOnWholeVectors) {
  for (const int64_t rows : {1, 8, 5000}) {
    for (const int64_t columns : {1, 256, 768, 2880, 7168}) {
      const cuda::moe::Segments segments(rows, columns, 64);
      int64_t end = 0;
      for (int64_t index = 0; index < segments.in_row(); ++index) {
        const cuda::moe::Segment segment = segments[(rows - 1) * segments.in_row() + index];
        ASSERT_EQ(std::tuple(segment.row, segment.begin, segment.begin % 256), std::tuple(rows - 1, end, 0));
        end = segment.end;
      }
      EXPECT_EQ(end, columns);
    }
  }
}

planning::GemmTraits bf16_groups(int64_t groups, int64_t rows, int64_t expected_size = 0) {
  core::GroupedProblem problem{{}, {.count = static_cast<int>(groups), .extent = static_cast<int>(rows)}};
  const core::Matrix matrix{{nullptr, DType::bf16, 0, 4096, 1}, {}, {DType::bf16}, rows, 4096};
  problem.gemm = {groups, rows, 4096, 4096, matrix, matrix, {}, false, {Device::cuda}};
  return planning::traits_of(problem, expected_size);
}

TEST(GroupedPlanner, SizesItsTileByTheExpectedGroup) {
  EXPECT_EQ(describe(planning::choose({bf16_groups(128, 512), planning::kA100})), "portable tile=16x64");
  EXPECT_NE(describe(planning::choose({bf16_groups(128, 65536), planning::kA100})), "portable tile=16x64");
  EXPECT_EQ(describe(planning::choose({bf16_groups(128, 65536, 2), planning::kA100})), "portable tile=16x64");
}

TEST(GroupedPlanner, TakesNoTallTilesForShortGroups) {
  for (const char* name : {"bf16", "fp8_row"}) {
    for (const int64_t k : {4096, 7168}) {
      planning::GemmTraits gemm = bf16_groups(32, 8192);
      gemm.k = k;
      gemm.a.format = gemm.w.format = Format::parse(name);
      gemm.w.packed = gemm.w.constant = gemm.tma_store = gemm.fast_accum = true;
      const std::string text = describe(planning::choose({gemm, planning::kH100}));
      EXPECT_NE(text.find("tile=128x256 cluster=1x1"), std::string::npos) << name << ": " << text;
    }
  }
}

TEST(GroupedPlanner, TakesFewLaunchesAndLittleWorkspace) {
  planning::DeviceModel capped = planning::kA100;
  capped.processors = 3;
  capped.capped = true;
  const planning::GemmTraits traits = bf16_groups(1024, 8192);
  EXPECT_LE(planning::workspace_bound(traits, capped), 1024 * 1024);
  for (const planning::Schedule& schedule : planning::candidates({traits, capped})) {
    EXPECT_LE(schedule.launches.size(), 2);
    EXPECT_LE(schedule.workspace_bytes(), planning::workspace_bound(traits, capped));
    EXPECT_EQ(describe(planning::choose({traits, capped}, describe(schedule))), describe(schedule));
    if (const auto* rows = schedule.find<planning::PortableLaunch>()) {
      EXPECT_EQ(rows->group_ctas, 3);
    }
  }
}

// Stacked rows and packed experts in one format of four bits.
planning::GemmTraits fp4_groups(const char* name, int64_t groups, int64_t rows, int64_t n, int64_t k,
                                bool global_for_each = false) {
  const Format format = Format::parse(name);
  core::GroupedProblem problem{{}, {.count = static_cast<int>(groups), .extent = static_cast<int>(rows)}};
  core::Matrix a{{nullptr, DType::e2m1, 0, k, 1},
                 {nullptr, format.scale_type(), 0, k / format.block_k, 1},
                 format,
                 rows,
                 k};
  core::Matrix w = a;
  w.rows = n;
  w.elements.batch_stride = n * k;
  w.packing = core::kAtomPacking;
  if (global_for_each) a.global_scale = {nullptr, DType::f32, 1, 0, 0};
  problem.gemm = {groups, rows, n, k, a, w, {}, false, {Device::cuda}};
  return planning::traits_of(problem, 0);
}

TEST(GroupedPlanner, ConvertsTheRowsOnceUnderAGlobalScaleForEachExpert) {
  for (const int64_t rows : {64, 8192}) {
    const auto one = planning::choose({fp4_groups("nvfp4", 256, rows, 2048, 7168), planning::kH100});
    const auto each = planning::choose({fp4_groups("nvfp4", 256, rows, 2048, 7168, true), planning::kH100});
    EXPECT_EQ(describe(each), describe(one));
    EXPECT_EQ(each.workspace_bytes(), one.workspace_bytes());
    EXPECT_LE(each.workspace_bytes(), 2 * rows * 7168 + (1 << 20));
  }
}

TEST(GroupedPlanner, KeepsManyRowsOfManyExpertsOnHopper) {
  for (const auto& traits : {bf16_groups(1024, 400000), fp4_groups("mxfp4", 256, 400000, 4096, 7168)})
    EXPECT_TRUE(describe(planning::choose({traits, planning::kH100})).starts_with("tiled"));
}

// Also where the largest problem is past what a Hopper kernel or a conversion can count.
TEST(GroupedPlanner, BoundsTheWorkspaceOfEverySmallerM) {
  for (const Groups::Kind kind : {Groups::sizes, Groups::ids}) {
    size_t most = 0;
    for (int64_t rows = 1; rows < 1 << 29; rows += 1 + rows / 2) {
      planning::GemmTraits traits = fp4_groups("mxfp4", 256, rows, 4096, 7168);
      traits.groups = {.kind = kind, .expected_size = ceil_div(rows, 256)};
      for (const auto& schedule : planning::candidates({traits, planning::kH100}))
        most = std::max(most, schedule.workspace_bytes());
      ASSERT_GE(planning::workspace_bound(traits, planning::kH100), most) << rows << " rows";
    }
  }
}

}  // namespace
}  // namespace lowmm::test
