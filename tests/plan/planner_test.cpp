// The planner against a description of an H100, with no GPU.
#include "plan/planner.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <variant>

#include "lowmm/error.hpp"
#include "lowmm/registry.hpp"
#include "plan/hopper_cost.hpp"
#include "plan/hopper_schedules.hpp"
#include "plan/hopper_shortlist.hpp"
#include "plan/known_devices.hpp"

namespace lowmm::planning {
namespace {

GemmTraits problem(std::string_view name, int64_t m, int64_t n, int64_t k, bool fast_accum = false) {
  const Kernel kernel = Kernel::parse(name);
  return {.m = m,
          .n = n,
          .k = k,
          .a = {.format = kernel.a, .aligned = true, .tma = true},
          .w = {.format = kernel.w,
                .packed = true,
                .aligned = true,
                .tma = true,
                .constant = true,
                .atom_bytes =
                    core::is_4bit(kernel.w.element)
                        ? core::AtomLayout::of(kernel.w, n, k, kernel.w.scale_type(), DType::f32).atom_bytes()
                        : 0},
          .out_type = DType::bf16,
          .tma_store = true,
          .fast_accum = fast_accum};
}

HopperLaunch chosen(const GemmTraits& traits) {
  return std::get<HopperLaunch>(choose(traits, kH100).launches.front());
}

void expect_legal(const HopperLaunch& launch, const GemmTraits& traits, const DeviceModel& device) {
  const HopperKernel& tile = launch.config();
  const SharedLayout layout = launch.shared_layout();
  EXPECT_LE(layout.bytes, device.shared_bytes_per_cta);
  EXPECT_EQ(layout.epilogue % 1024, 0);
  EXPECT_EQ((layout.epilogue_scales | layout.work | layout.barriers) % 16, 0);
  EXPECT_EQ(layout.block_scales % (tile.tma_block_scales() ? 256 : 16),
            0);  // where a box's swizzle starts over
  EXPECT_LE(launch.cluster_ctas(), kMaxClusterCtas);
  if (tile.loop != HopperKernel::direct) {
    EXPECT_EQ(launch.token_share() * launch.cluster_n, tile.block_m());
    EXPECT_EQ(launch.weight_share() * launch.cluster_m, tile.block_n());
  }
  EXPECT_LE(launch.parts(), steps_of(traits));
  EXPECT_TRUE(launch.stages % tile.k_slices == 0 ||
              launch.stages >= ceil_div(steps_of(traits), launch.split_k));
  EXPECT_GE(launch.stages, std::min(int64_t{2} * tile.k_slices, ceil_div(steps_of(traits), launch.split_k)));
  EXPECT_TRUE(std::has_single_bit(static_cast<unsigned>(launch.staging)) ||
              launch.staging == tile.mma_tiles * ceil_div(tile.columns, 64));
  EXPECT_LE(launch.clusters, tiles_of(launch, traits));
  EXPECT_TRUE(launch.clusters == tiles_of(launch, traits) ||
              (!launch.split_k_epilogue && !launch.reuse_ring));
  EXPECT_TRUE(launch.split_k_epilogue ? !launch.tma_store : launch.parts() == 1);
  EXPECT_TRUE(!device.capped || launch.clusters * launch.cluster_ctas() <= device.processors);
  if (launch.upcasts) {
    EXPECT_TRUE(tile.may_upcast() && traits.m <= tile.block_m());
    EXPECT_EQ(launch.clusters, tiles_of(launch, traits));
    EXPECT_GE(launch.stages, ceil_div(steps_of(traits), launch.split_k));
  }
  if (launch.idle_clusters == 0) return;
  EXPECT_TRUE(launch.pdl_early && !device.capped && tile.family == HopperKernel::streaming);
  EXPECT_LE((launch.clusters + launch.idle_clusters) * launch.cluster_ctas(), device.processors);
}

TEST(Planner, ListsOnlyLegalLaunchesAndReachesEveryKernel) {
  std::seed_seq seed{7};
  std::mt19937 random(seed);
  const auto size = [&](double most) {
    return static_cast<int64_t>(std::exp2(std::uniform_real_distribution(0.0, most)(random)));
  };
  std::set<int> kernels;
  constexpr std::array kNames{"bf16",           "fp8_row",        "fp8_group:fp8_block",
                              "bf16:int4z_g32", "fp16:fp8_block", "fp8_row:int4_g128",
                              "fp32:int4_g128", "mxfp8",          "mxfp4",
                              "fp32",           "bf16:mxfp4"};
  for (int i = 0; i < 550; ++i) {
    const std::string_view name = kNames[i % kNames.size()];
    const int64_t m = size(14);
    const int64_t n = size(15);
    const GemmTraits traits = problem(name, m, n, 16 * size(11), i % 2 == 0);
    DeviceModel device = kH100;
    device.capped = i % 5 == 0;
    if (device.capped) device.processors = static_cast<int>(size(7));
    const std::vector<Schedule> all = candidates(traits, device);
    // Three parts of many tokens may not fit the workspace.
    if (name != "fp32:int4_g128") {
      ASSERT_TRUE(std::holds_alternative<HopperLaunch>(all.front().launches.back())) << all.front().text;
    }
    EXPECT_EQ(choose(traits, device).text, all.front().text);
    const size_t bound = workspace_bound(traits, device);
    EXPECT_LE(bound, kMaxWorkspaceBytes + (m <= 128 ? 0 : 2 * (m + n) * traits.k));
    std::set<std::string> texts;
    for (const Schedule& schedule : all) {
      SCOPED_TRACE(schedule.text);
      EXPECT_TRUE(texts.insert(schedule.text).second);
      EXPECT_LE(schedule.workspace_bytes, bound);
      if (const auto* launch = std::get_if<HopperLaunch>(&schedule.launches.back())) {
        expect_legal(*launch,
                     launch->converted || launch->upcasts
                         ? problem(launch->config().dequantizes() ? "fp8_row" : "bf16", m, n, traits.k)
                         : traits,
                     device);
        EXPECT_TRUE(std::isfinite(schedule.estimate_us));
        kernels.insert(launch->kernel);
      }
    }
  }
  EXPECT_EQ(kernels.size(),
            std::ranges::count(kHopperKernels, HopperKernel::matrices, &HopperKernel::source));
}

TEST(Planner, SharesCoverATileInWholeAtoms) {
  EXPECT_EQ(share_of(128, 4), 32);
  EXPECT_EQ(share_of(128, 3), 64);
  EXPECT_EQ(share_of(112, 4), 56);
  EXPECT_EQ(share_of(104, 2), 104);
}

// INT8's wgmma lacks most widths that are no multiple of 16.
TEST(Planner, GivesInt8OnlyKernelsThatHaveIt) {
  for (const Schedule& schedule : hopper_schedules(problem("int8_row", 411, 5888, 3136), kH100, Force()))
    EXPECT_TRUE(std::get<HopperLaunch>(schedule.launches.back()).config().multiplies_int8()) << schedule.text;
}

TEST(Planner, FillsAWaveWithASpareTile) {
  EXPECT_EQ(chosen(problem("bf16", 411, 5888, 3136)).config().block_m(), 104);
  for (const Schedule& schedule : hopper_schedules(problem("bf16", 104, 5888, 3136), kH100, Force()))
    EXPECT_FALSE(std::get<HopperLaunch>(schedule.launches.back()).config().spare) << schedule.text;
}

// One more token should not cost a whole tile more.
TEST(Planner, HasInt4TilesJustPastEachRoundSize) {
  for (const auto& [m, tokens] : {std::pair{33, 48}, {65, 88}, {129, 144}, {257, 144}, {321, 176}})
    EXPECT_EQ(chosen(problem("bf16:int4_g128", m, 7168, 8192)).config().block_m(), tokens) << m;
}

// A split's partial sums, and an epilogue that reuses the ring, serve one tile for each cluster.
TEST(Planner, GivesGroupsAClusterForEachTileThatTheyCouldHaveWhereItMust) {
  for (const Groups::Kind kind : {Groups::sizes, Groups::masked, Groups::ids}) {
    GroupedTraits groups{.gemm = problem("bf16:int4_g128", 40, 256, 4096), .kind = kind, .expected_size = 20};
    groups.gemm.batch = 3;
    const std::vector<Schedule> all = hopper_schedules(groups.gemm, kH100, Force(), {.groups = &groups});
    ASSERT_FALSE(all.empty());
    for (const Schedule& schedule : all) {
      const auto& launch = std::get<HopperLaunch>(schedule.launches.back());
      EXPECT_FALSE(launch.pdl_early) << schedule.text;
      if (!launch.split_k_epilogue && !launch.reuse_ring) continue;
      const int64_t lopsided =
          kind == Groups::sizes ? 2 + launch.tiles_along_m(38) : 3 * launch.tiles_along_m(40);
      EXPECT_GE(launch.clusters, lopsided * launch.tiles_along_n(256)) << schedule.text;
    }
  }
}

TEST(Planner, StoresNoBoxThatIsWiderThanItsTile) {
  int narrow = 0;
  for (const Schedule& schedule :
       hopper_schedules(problem("bf16", 5000, 96, 1728), kH100, Force(), {HopperKernel::windows, 27})) {
    const auto& launch = std::get<HopperLaunch>(schedule.launches.back());
    if (launch.config().block_n() >= 64) continue;
    ++narrow;
    EXPECT_FALSE(launch.tma_store) << schedule.text;
  }
  EXPECT_GT(narrow, 0);
}

TEST(Planner, StreamsFewTokensAndTilesMany) {
  EXPECT_EQ(chosen(problem("bf16", 4, 6144, 4096)).config().family, HopperKernel::streaming);
  EXPECT_EQ(chosen(problem("bf16", 6000, 6144, 4096)).config().family, HopperKernel::tiled);
}

TEST(Planner, TheNetworkOrdersOnlyTheShortlistAndOnlyInItsRange) {
  const auto estimates = [](const GemmTraits& traits, const DeviceModel& device) {
    std::vector<double> all;
    for (const Schedule& schedule : candidates(traits, device)) {
      if (hopper_parts(schedule, traits)) all.push_back(schedule.estimate_us);
    }
    return all;
  };
  const GemmTraits traits = problem("bf16", 100, 4096, 4096);
  std::vector<double> within = estimates(traits, kH100);
  ASSERT_GT(within.size(), kShortlist);
  EXPECT_FALSE(std::ranges::is_sorted(within));
  std::ranges::sort(std::span(within).first(kShortlist));
  EXPECT_TRUE(std::ranges::is_sorted(within));

  DeviceModel smaller = kH100;
  smaller.processors = 114;
  EXPECT_TRUE(std::ranges::is_sorted(estimates(traits, smaller)));
  EXPECT_TRUE(std::ranges::is_sorted(estimates(problem("bf16", 100, 65536, 4096), kH100)));
  EXPECT_TRUE(std::ranges::is_sorted(estimates(problem("bf16", 100, 4096, 128), kH100)));
}

TEST(Planner, SplitsKWhereTilesAreFew) {
  EXPECT_GT(chosen(problem("fp8_row", 4, 512, 16384)).split_k, 3);
  EXPECT_EQ(chosen(problem("fp8_row", 4, 32768, 512)).split_k, 1);
}

TEST(Planner, PromotesFp8SumsUnlessToldOtherwise) {
  EXPECT_EQ(chosen(problem("fp8_row", 512, 512, 512)).config().loop, HopperKernel::promoted);
  EXPECT_EQ(chosen(problem("fp8_row", 512, 512, 512, true)).config().loop, HopperKernel::direct);
  EXPECT_EQ(chosen(problem("fp8_block", 512, 512, 512, true)).config().loop, HopperKernel::promoted);
}

TEST(Planner, FoldedTokensWaitForTheirFlagsOnlyWhereTheOutputCannotBeOverwritten) {
  GemmTraits traits = problem("mxfp8", 64, 4096, 4096, true);
  for (const bool overwrites : {true, false}) {
    traits.tma_store = overwrites;
    const Schedule schedule = choose(traits, kH100, "convert=fold_tokens");
    EXPECT_EQ(std::get<HopperLaunch>(schedule.launches[1]).condition,
              overwrites ? LaunchCondition::always : LaunchCondition::if_rowwise);
    EXPECT_EQ(std::get<HopperLaunch>(schedule.launches.back()).condition, LaunchCondition::unless_rowwise);
  }
}

TEST(Planner, FoldsOnlyWithAFallbackBehindTheOtherGate) {
  for (const char* name : {"mxfp8", "mxfp4"}) {
    const Schedule schedule = choose(problem(name, 4096, 4096, 4096, true), kH100);
    ASSERT_GE(schedule.launches.size(), 3U) << schedule.text;
    EXPECT_EQ(std::get<ConvertLaunch>(schedule.launches[0]).kind, ConvertLaunch::mx_to_rowwise);
    EXPECT_EQ(std::get<HopperLaunch>(schedule.launches[1]).condition, LaunchCondition::if_rowwise);
    EXPECT_EQ(std::get<HopperLaunch>(schedule.launches.back()).condition, LaunchCondition::unless_rowwise);
  }
  EXPECT_THROW(choose(problem("mxfp8", 4096, 4096, 4096), kH100, "convert=fold"), Error);
}

TEST(Planner, DoesWithoutAConversionThatHasNoRoom) {
  GemmTraits traits = problem("mxfp8", 8192, 8192, 8192, true);
  EXPECT_GT(choose(traits, kH100).workspace_bytes, kMaxWorkspaceBytes);
  traits.room = kMaxWorkspaceBytes;
  EXPECT_TRUE(choose(traits, kH100).text.ends_with("convert=none"));
}

TEST(Planner, FallsBackToThePortablePath) {
  GemmTraits misaligned = problem("bf16", 64, 64, 64);
  misaligned.a.aligned = misaligned.a.tma = false;
  DeviceModel other = kH100;
  other.hopper_kernels = false;
  EXPECT_TRUE(choose(misaligned, kH100).text.starts_with("portable"));
  EXPECT_TRUE(choose(problem("bf16", 64, 64, 64), other).text.starts_with("portable"));
  EXPECT_TRUE(choose(problem("bf16:fp16", 64, 64, 64), kH100).text.starts_with("portable"));
  EXPECT_TRUE(choose(problem("bf16", 64, 64, 0), kH100).text.starts_with("portable"));
}

TEST(Planner, ForcesEachPlanByItsOwnText) {
  for (const GemmTraits& traits :
       {problem("fp8_row", 100, 1000, 1024), problem("fp8_block", 5000, 9000, 4096)}) {
    for (const Schedule& schedule : candidates(traits, kH100))
      EXPECT_EQ(choose(traits, kH100, schedule.text).text, schedule.text);
  }
}

TEST(Planner, ForcesSettingsAndRefusesIllegalOnes) {
  const GemmTraits traits = problem("bf16", 16, 4096, 4096);
  const auto launch = std::get<HopperLaunch>(choose(traits, kH100, "stages=4  split=3").launches.front());
  EXPECT_EQ(launch.stages, 4);
  EXPECT_EQ(launch.split_k, 3);
  for (const char* force : {"stages=1", "stages=99", "stages=x", "split=9", "band=0", "tiled", "fastest"}) {
    EXPECT_THROW(choose(traits, kH100, force), Error) << force;
  }
}

// With one, it would wait for its next stage in the slot that it still holds.
TEST(Planner, GivesEachKSliceTwoSlots) {
  for (const char* name : {"bf16:int4_g128", "bf16:mxfp4", "fp8_row:int4_g128"}) {
    const GemmTraits traits = problem(name, 4, 4096, 4096);
    EXPECT_THROW(choose(traits, kH100, "teams=3 split=1 stages=3"), Error) << name;
    EXPECT_THROW(choose(traits, kH100, "teams=2 split=1 stages=2"), Error) << name;
    EXPECT_NO_THROW(choose(traits, kH100, "teams=3 split=1 stages=6")) << name;
    EXPECT_NO_THROW(choose(problem(name, 4, 4096, 384), kH100, "teams=3 split=1 stages=3")) << name;
  }
}

TEST(Planner, KnowsWhatATensorMapCannotDescribe) {
  alignas(16) static constexpr std::array<float, 2> kScales{};
  const auto fits = [](int64_t batch_stride, int64_t row_stride, size_t offset = 0) {
    return fits_map({&kScales.at(offset), DType::f32, batch_stride, row_stride, 1}, 2, 100, 8);
  };
  EXPECT_TRUE(fits(0, 8));
  EXPECT_TRUE(fits(1200, 12));
  EXPECT_FALSE(fits(0, 8, 1));
  for (const int64_t row_stride : {int64_t{0}, int64_t{4}, int64_t{9}, int64_t{1} << 38})
    EXPECT_FALSE(fits(0, row_stride)) << row_stride;
  EXPECT_FALSE(fits(int64_t{1} << 38, 8));
}

}  // namespace
}  // namespace lowmm::planning
