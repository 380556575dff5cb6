// The Hopper kernels' index arithmetic, on the CPU.
#include <gtest/gtest.h>

#include <array>
#include <map>
#include <set>
#include <tuple>

#include "cuda/hopper/scheduler.hpp"
#include "cuda/hopper/staging.hpp"

namespace lowmm::cuda::hopper {
namespace {

TEST(HopperScheduler, DividesExactlyUpTo2To31) {
  for (const int divisor : {1, 2, 3, 7, 132, 65537, (1 << 30) - 1, 1 << 30}) {
    for (const int dividend : {0, 1, divisor - 1, divisor, divisor + 1, 123456789, 2147483646, 2147483647}) {
      EXPECT_EQ(SmallDivisor(divisor).quotient(dividend), dividend / divisor) << dividend << " / " << divisor;
    }
  }
}

constexpr planning::HopperKernel kSmallTile{.swap_ab = true, .block_m = 8, .block_n = 64};

TEST(HopperScheduler, CoversEveryStageOfEveryTileOnce) {
  // These sizes leave a short raster group and ragged clusters.
  for (const auto& [cluster_m, cluster_n, split_k, raster_group] :
       {std::array{1, 1, 1, 1}, std::array{2, 1, 3, 2}, std::array{2, 2, 2, 3}, std::array{1, 1, 7, 4}}) {
    const planning::HopperLaunch launch{.kernel = &kSmallTile,
                                        .cluster_m = cluster_m,
                                        .cluster_n = cluster_n,
                                        .split_k = split_k,
                                        .clusters = 5,
                                        .raster_group = raster_group};
    const Scheduler scheduler = Scheduler::of(launch, 2, 81, 300, int64_t{10} * 128 + 16);
    std::map<std::tuple<int, int, int, int>, int> visits;
    for (int block = 0; block < launch.clusters * launch.cluster_ctas(); ++block) {
      const CtaCoord cta = scheduler.coord(block);
      EXPECT_EQ(scheduler.rank(cta.m, cta.n, cta.part), block % launch.cluster_ctas());
      for (int tile = cta.cluster; tile < scheduler.tiles; tile += scheduler.clusters) {
        const Work work = scheduler.work(cta, tile);
        for (int step = 0; step < cta.steps.count && work.token < 81 && work.weight < 300; ++step) {
          ++visits[{work.batch, work.token, work.weight, cta.steps.first + step}];
        }
      }
    }
    EXPECT_EQ(visits.size(), 2U * 11 * 5 * 11);
    for (const auto& [place, count] : visits) EXPECT_EQ(count, 1);
  }
}

TEST(HopperScheduler, CoversEveryRowOfEveryGroupOnce) {
  // Tiles are 16 rows by 64 here, in raster groups of two.
  const planning::HopperLaunch launch{.kernel = &kSmallTile, .cluster_m = 2, .raster_group = 2};
  const Scheduler scheduler = Scheduler::of(launch, 5, 100, 130, 128);
  const std::array<GroupRows, 6> groups{
      {{0, 0, 0}, {0, 70, 0}, {70, 0, 5}, {70, 1, 5}, {71, 0, 6}, {0, 0, 6}}};
  std::map<std::tuple<int, int, int>, int> visits;
  for (int tile = 0; tile < 6 * scheduler.tiles_n; ++tile) {
    for (const int cta : {0, 1}) {
      const Work work = scheduler.work(scheduler.coord(cta), tile, groups.data(), 5);
      for (int row = work.token; row < std::min(work.token + 8, work.end); ++row) {
        EXPECT_EQ(work.batch, row < 70 ? 1 : 3);
        EXPECT_EQ((++visits[{work.batch, row, work.weight}]), 1);
      }
    }
  }
  EXPECT_EQ(visits.size(), 71U * 3);
}

template <class Unit>
void expect_quads_of_the_fragments(bool swap_ab) {
  std::map<int, std::array<int, 2>> places;  // token and weight, by byte offset
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const int row = lane / 4 + i / 2 * 8;
      const int column = lane % 4 * 2 + i % 2;
      places[Unit::write_offset(lane) + 4 * i] = swap_ab ? std::array{column, row} : std::array{row, column};
    }
  }
  ASSERT_EQ(places.size(), 128U);
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i) {
      EXPECT_EQ(places.at(Unit::read_offset(lane, i)),
                (std::array{Unit::token(lane), Unit::weight(lane) + i}));
    }
  }
}

TEST(HopperStaging, UnitsReadBackAsAdjacentOutputs) {
  expect_quads_of_the_fragments<ColumnUnit>(true);
  expect_quads_of_the_fragments<RowUnit>(false);
}

TEST(HopperStaging, UpcastTokensLieInTwoSwizzledBoxes) {
  for (int token = 0; token < 8; ++token) {
    for (int piece = 0; piece < 16; ++piece) {
      const int plain = piece / 8 * 1024 + token * 128 + piece % 8 * 16;
      EXPECT_EQ(upcast_offset(8, token, piece / 2) ^ piece % 2 * 16, plain ^ (plain >> 3 & 0x70));
    }
  }
}

TEST(HopperStaging, BlockScalesLieInASwizzledBox) {
  for (int row = 0; row < 256; ++row) {
    for (int stage = 0; stage < 8; ++stage) {
      const int plain = 6144 + row * 32 + stage * 4;
      EXPECT_EQ(boxed_scale_offset(6144 + stage * 4, row), plain ^ (plain >> 3 & 0x10));
    }
  }
}

TEST(HopperStaging, MatrixRowsFillASwizzledBox) {
  std::set<int> rows;
  std::set<int> columns;
  for (int thread = 0; thread < 128; ++thread) {
    for (int unit = 0; unit < 8; unit += 2) {
      rows.insert(narrow_offset<false>(thread / 32, thread % 32, unit));
      columns.insert(narrow_offset<true>(thread / 32, thread % 32, unit));
    }
  }
  EXPECT_EQ(rows.size() * 16, planning::kStagingBufferBytes);
  EXPECT_EQ(*rows.rbegin() + 16, planning::kStagingBufferBytes);
  EXPECT_EQ(rows, columns);
  EXPECT_EQ(narrow_offset<false>(1, 3, 2), 19 * 128 + (2 ^ 3) * 16);
}

}  // namespace
}  // namespace lowmm::cuda::hopper
