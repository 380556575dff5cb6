// The planner against a description of an H100, with no GPU.
#include "plan/planner.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <future>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <variant>

#include "lowmm/error.hpp"
#include "lowmm/registry.hpp"
#include "plan/general_route.hpp"
#include "plan/hopper_cost.hpp"
#include "plan/hopper_support.hpp"
#include "plan/known_devices.hpp"

namespace lowmm::planning {
namespace {

// Without the skinny back end, whose planner has tests of its own.
constexpr DeviceModel kHopper = [] {
  DeviceModel device = kH100;
  device.backends = {BackendId::hopper, BackendId::portable, BackendId::naive};
  return device;
}();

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

Schedule best(const GemmTraits& traits, std::string_view force = {}) {
  return choose({traits, kHopper}, force);
}

HopperLaunch chosen(const GemmTraits& traits, std::string_view force = {}) {
  return std::get<HopperLaunch>(best(traits, force).launches.front().kind);
}

Schedules on_hopper(const GemmTraits& traits) { return hopper_schedules(traits, kHopper, Search::all()); }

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
    EXPECT_EQ(launch.token_share() * launch.cluster_n, tile.block_m);
    EXPECT_EQ(launch.weight_share() * launch.cluster_m, tile.block_n);
  }
  EXPECT_LE(launch.parts(), steps_of(traits));
  EXPECT_TRUE(launch.stages % tile.k_slices == 0 ||
              launch.stages >= ceil_div(steps_of(traits), launch.split_k));
  EXPECT_GE(launch.stages, std::min(int64_t{2} * tile.k_slices, ceil_div(steps_of(traits), launch.split_k)));
  EXPECT_TRUE(std::has_single_bit(static_cast<unsigned>(launch.staging)) ||
              launch.staging == tile.mma_tiles * ceil_div(tile.columns(), 64));
  EXPECT_LE(launch.clusters, tiles_of(launch, traits));
  EXPECT_TRUE(launch.clusters == tiles_of(launch, traits) ||
              (!launch.split_k_epilogue && !launch.reuse_ring));
  EXPECT_TRUE(launch.split_k_epilogue ? !launch.tma_store : launch.parts() == 1);
  EXPECT_TRUE(!device.capped || launch.clusters * launch.cluster_ctas() <= device.processors);
  if (launch.upcasts) {
    EXPECT_TRUE(tile.may_upcast() && traits.m <= tile.block_m);
    EXPECT_EQ(launch.clusters, tiles_of(launch, traits));
    EXPECT_GE(launch.stages, ceil_div(steps_of(traits), launch.split_k));
  }
  if (launch.idle_clusters == 0) return;
  EXPECT_TRUE(launch.pdl_early && !device.capped && tile.scheduling == HopperKernel::streaming);
  EXPECT_LE((launch.clusters + launch.idle_clusters) * launch.cluster_ctas(), device.processors);
}

TEST(Planner, ListsOnlyLegalLaunchesAndReachesEveryKernel) {
  std::seed_seq seed{7};
  std::mt19937 random(seed);
  const auto size = [&](double most) {
    return static_cast<int64_t>(std::exp2(std::uniform_real_distribution(0.0, most)(random)));
  };
  std::set<const HopperKernel*> kernels;
  constexpr std::array kNames{"bf16",           "fp8_row",        "fp8_group:fp8_block",
                              "bf16:int4z_g32", "fp16:fp8_block", "fp8_row:int4_g128",
                              "fp32:int4_g128", "mxfp8",          "mxfp4",
                              "fp32",           "bf16:mxfp4",     "fp8_group:int4_g128"};
  for (int i = 0; i < 550; ++i) {
    const std::string_view name = kNames[i % kNames.size()];
    const int64_t m = size(14);
    const int64_t n = size(15);
    const GemmTraits traits = problem(name, m, n, 16 * size(11), i % 2 == 0);
    DeviceModel device = kHopper;
    device.capped = i % 5 == 0;
    if (device.capped) device.processors = static_cast<int>(size(7));
    const std::vector<Schedule> all = candidates({traits, device});
    ASSERT_TRUE(all.front().find<HopperLaunch>() != nullptr || hopper_routes(traits).empty())
        << describe(all.front());
    EXPECT_EQ(describe(choose({traits, device})), describe(all.front()));
    const size_t bound = workspace_bound(traits, device);
    EXPECT_LE(bound, kMaxWorkspaceBytes + (m <= 128 ? 0 : 2 * (m + n) * traits.k));
    std::set<std::string> texts;
    for (const Schedule& schedule : all) {
      SCOPED_TRACE(describe(schedule));
      EXPECT_TRUE(texts.insert(describe(schedule)).second);
      EXPECT_LE(schedule.workspace_bytes(), bound);
      if (is_routed(schedule)) continue;  // its GEMMs are other problems
      if (const auto* launch = std::get_if<HopperLaunch>(&schedule.launches.back().kind)) {
        expect_legal(
            *launch,
            launch->converted || launch->upcasts
                ? problem(launch->config().loop == HopperKernel::direct ? "bf16" : "fp8_row", m, n, traits.k)
                : traits,
            device);
        EXPECT_TRUE(std::isfinite(schedule.estimate_us));
        kernels.insert(launch->kernel);
      }
    }
  }
  EXPECT_EQ(kernels.size(), std::ranges::count_if(hopper_kernels(), [](const HopperKernel& kernel) {
              const bool for_groups = kernel.scheduling == HopperKernel::tiled && kernel.block_m <= 16;
              return kernel.source == HopperKernel::matrices && kernel.ending == HopperKernel::plain &&
                     !for_groups;
            }));
}

TEST(Planner, TheShortlistCostsLittleOfTheBestEstimate) {
  for (const char* name : {"bf16", "fp8_group:fp8_block", "bf16:int4_g128"}) {
    double ratios = 0;
    int count = 0;
    for (int64_t m = 1; m < 9000; m += 1 + m / 4, ++count) {
      const GemmTraits traits = problem(name, m, 5888, 3136);
      ratios += best(traits).estimate_us / schedules(traits, kHopper, Search::all()).front().estimate_us;
    }
    EXPECT_LT(ratios / count, 1.02) << name;
  }
}

TEST(Planner, OneCacheServesAllThreadsAndOutlivesItsLimit) {
  const Request request{problem("bf16", 7, 4096, 4096), kHopper};
  const std::shared_ptr<const Planned> first = cached_choice(request);
  EXPECT_EQ(std::async(std::launch::async, cached_choice, request).get(), first);
  std::vector<std::shared_ptr<const Planned>> plans;
  const auto on_cpu = [](int64_t m) {
    return cached_choice({GemmTraits{.m = m, .n = 8, .k = 8, .a = {}, .w = {}}, {}});
  };
  plans.reserve(18000);
  for (int64_t m = 0; m < 18000; ++m) plans.push_back(on_cpu(m));
  // The shapes pass the limit by a tenth. Evicting the oldest would now miss every one.
  EXPECT_GT(
      std::ranges::count_if(plans, [&, m = 0](const auto& plan) mutable { return on_cpu(m++) == plan; }),
      12000);
  EXPECT_EQ(cached_choice(request)->schedule, first->schedule);
}

TEST(Planner, SharesCoverATileInWholeAtoms) {
  EXPECT_EQ(share_of(128, 4), 32);
  EXPECT_EQ(share_of(128, 3), 64);
  EXPECT_EQ(share_of(112, 4), 56);
  EXPECT_EQ(share_of(104, 2), 104);
}

// INT8's wgmma lacks most widths that are no multiple of 16.
TEST(Planner, GivesInt8OnlyKernelsThatHaveIt) {
  for (const Schedule& schedule : on_hopper(problem("int8_row", 411, 5888, 3136)))
    EXPECT_TRUE(std::get<HopperLaunch>(schedule.launches.back().kind).config().multiplies_int8())
        << describe(schedule);
}

// Hopper's INT8 loops apply scales only in the epilogue.
TEST(Planner, GivesHopperInt8InGroupsOnlyOnceItIsDequantized) {
  for (const char* name : {"int8_g128", "int8_row:int8_g32", "int8_g64:int8_row", "bf16:int8_g128"})
    EXPECT_TRUE(on_hopper(problem(name, 64, 4096, 4096)).empty()) << name;
  const Schedule schedule = best(problem("bf16:int8_g128", 4096, 4096, 4096));
  EXPECT_EQ(std::get<RewriteLaunch>(schedule.launches.front().kind).w.kind, Rewrite::bf16);
}

TEST(Planner, FillsAWaveWithAFillerTile) {
  EXPECT_EQ(chosen(problem("bf16", 411, 5888, 3136)).config().block_m, 104);
  for (const Schedule& schedule : on_hopper(problem("bf16", 104, 5888, 3136)))
    EXPECT_FALSE(std::get<HopperLaunch>(schedule.launches.back().kind).config().wave_filler)
        << describe(schedule);
}

// One more token should not cost a whole tile more.
TEST(Planner, HasInt4TilesJustPastEachRoundSize) {
  for (const auto& [m, tokens] : {std::pair{33, 48}, {65, 80}, {129, 144}, {257, 144}, {321, 176}})
    EXPECT_EQ(chosen(problem("bf16:int4_g128", m, 7168, 8192)).config().block_m, tokens) << m;
}

// Split-K partial accumulators, and an epilogue that reuses the stage ring, allow one tile per cluster.
TEST(Planner, GivesGroupsAClusterForEachTileThatTheyCouldHaveWhereItMust) {
  for (const Groups::Kind kind : {Groups::sizes, Groups::masked, Groups::ids}) {
    GemmTraits traits = problem("bf16:int4_g128", 40, 256, 4096);
    traits.batch = 3;
    traits.groups = {.kind = kind, .expected_size = 20};
    const Schedules all = on_hopper(traits);
    ASSERT_FALSE(all.empty());
    for (const Schedule& schedule : all) {
      const auto& launch = std::get<HopperLaunch>(schedule.launches.back().kind);
      EXPECT_FALSE(launch.pdl_early) << describe(schedule);
      if (!launch.split_k_epilogue && !launch.reuse_ring) continue;
      const int64_t lopsided =
          kind == Groups::sizes ? 2 + launch.tiles_along_m(38) : 3 * launch.tiles_along_m(40);
      EXPECT_GE(launch.clusters, lopsided * launch.tiles_along_n(256)) << describe(schedule);
    }
  }
}

TEST(Planner, StoresNoBoxThatIsWiderThanItsTile) {
  int narrow = 0;
  GemmTraits windows = problem("bf16", 5000, 96, 1728);
  windows.taps = 27;
  for (const Schedule& schedule : on_hopper(windows)) {
    const auto& launch = std::get<HopperLaunch>(schedule.launches.back().kind);
    if (launch.config().block_n >= 64) continue;
    ++narrow;
    EXPECT_FALSE(launch.tma_store) << describe(schedule);
  }
  EXPECT_GT(narrow, 0);
}

TEST(Planner, StoresByTmaOnlyWhatThatStoreCanAddTo) {
  const auto uses_tma = [](const GemmTraits& traits) {
    return std::ranges::any_of(
        on_hopper(traits), [](const Schedule& schedule) { return schedule.find<HopperLaunch>()->tma_store; });
  };
  GemmTraits dense = problem("bf16", 5000, 256, 1728);
  dense.tma_accumulates = true;
  EXPECT_TRUE(uses_tma(dense));
  GemmTraits windows = dense;
  windows.taps = 27;
  EXPECT_TRUE(uses_tma(windows));
  GemmTraits scatter = dense;
  scatter.groups = {.scatter = true, .expected_size = 500};
  EXPECT_FALSE(uses_tma(scatter));
}

TEST(Planner, StreamsFewTokensAndTilesMany) {
  EXPECT_EQ(chosen(problem("bf16", 4, 6144, 4096)).config().scheduling, HopperKernel::streaming);
  EXPECT_EQ(chosen(problem("bf16", 6000, 6144, 4096)).config().scheduling, HopperKernel::tiled);
}

TEST(Planner, SplitsKWhereTilesAreFew) {
  EXPECT_GT(chosen(problem("fp8_row", 4, 512, 16384)).split_k, 3);
  EXPECT_EQ(chosen(problem("fp8_row", 4, 32768, 512)).split_k, 1);
}

TEST(Planner, PromotesFp8AccumulatorsUnlessToldOtherwise) {
  EXPECT_EQ(chosen(problem("fp8_row", 512, 512, 512)).config().loop, HopperKernel::promoted);
  EXPECT_EQ(chosen(problem("fp8_row", 512, 512, 512, true)).config().loop, HopperKernel::direct);
  EXPECT_EQ(chosen(problem("fp8_block", 512, 512, 512, true)).config().loop, HopperKernel::promoted);
}

// It halves the products with scales, which set the pace from about 64 tokens on.
TEST(Planner, GivesMxfp8TokensRowScalesUnderLargeWeights) {
  for (const int64_t m : {64, 128})
    EXPECT_TRUE(describe(best(problem("mxfp8", m, 13312, 6656, true))).ends_with("convert=rowwise_a")) << m;
  EXPECT_TRUE(describe(best(problem("mxfp8", 64, 896, 5120, true))).ends_with("convert=none"));
}

TEST(Planner, RowwiseTokensWaitForTheirFlagsOnlyWhereTheOutputCannotBeOverwritten) {
  GemmTraits traits = problem("mxfp8", 64, 4096, 4096, true);
  for (const bool overwrites : {true, false}) {
    traits.tma_accumulates = !overwrites;
    const Schedule schedule = best(traits, "convert=rowwise_a");
    EXPECT_EQ(std::get<HopperLaunch>(schedule.launches[1].kind).condition,
              overwrites ? LaunchCondition::always : LaunchCondition::if_rowwise);
    EXPECT_EQ(std::get<HopperLaunch>(schedule.launches.back().kind).condition,
              LaunchCondition::unless_rowwise);
  }
}

TEST(Planner, ConvertsToRowwiseOnlyWithAFallbackUnderTheOtherCondition) {
  for (const char* name : {"mxfp8", "mxfp4"}) {
    const Schedule schedule = best(problem(name, 4096, 4096, 4096, true));
    ASSERT_GE(schedule.launches.size(), 3U) << describe(schedule);
    EXPECT_EQ(std::get<ConvertLaunch>(schedule.launches[0].kind).kind, ConvertLaunch::mx_to_rowwise);
    EXPECT_EQ(std::get<HopperLaunch>(schedule.launches[1].kind).condition, LaunchCondition::if_rowwise);
    EXPECT_EQ(std::get<HopperLaunch>(schedule.launches.back().kind).condition,
              LaunchCondition::unless_rowwise);
  }
  EXPECT_THROW(best(problem("mxfp8", 4096, 4096, 4096), "convert=rowwise"), Error);
}

TEST(Planner, DoesWithoutAConversionThatHasNoRoom) {
  const GemmTraits traits = problem("mxfp8", 8192, 8192, 8192, true);
  EXPECT_GT(best(traits).workspace_bytes(), kMaxWorkspaceBytes);
  EXPECT_TRUE(describe(choose({traits, kHopper, kMaxWorkspaceBytes})).ends_with("convert=none"));
}

TEST(Planner, FallsBackToThePortablePath) {
  GemmTraits misaligned = problem("bf16", 64, 64, 64);
  misaligned.a.aligned = misaligned.a.tma = false;
  DeviceModel other = kHopper;
  other.backends = kPortableBackends;
  EXPECT_TRUE(on_hopper(misaligned).empty());
  EXPECT_TRUE(describe(choose({problem("bf16", 64, 64, 64), other})).starts_with("portable"));
  EXPECT_TRUE(on_hopper(problem("bf16:fp16", 64, 64, 64)).empty());
  EXPECT_TRUE(describe(best(problem("bf16", 64, 64, 0))).starts_with("portable"));
}

TEST(Planner, ForcesEachPlanByItsOwnText) {
  for (const GemmTraits& traits :
       {problem("fp8_row", 100, 1000, 1024), problem("fp8_block", 5000, 9000, 4096)}) {
    for (const Schedule& schedule : candidates({traits, kHopper}))
      EXPECT_EQ(describe(best(traits, describe(schedule))), describe(schedule));
  }
}

TEST(Planner, ForcesSettingsAndRefusesIllegalOnes) {
  const GemmTraits traits = problem("bf16", 16, 4096, 4096);
  const auto launch = chosen(traits, "stages=4  split=3");
  EXPECT_EQ(launch.stages, 4);
  EXPECT_EQ(launch.split_k, 3);
  for (const char* force :
       {"stages=1", "stages=99", "stages=x", "split=9", "raster_group=0", "tiled", "fastest"}) {
    EXPECT_THROW(best(traits, force), Error) << force;
  }
}

// With one slot, a K slice would wait for its next stage in the slot that it still holds.
TEST(Planner, GivesEachKSliceTwoSlots) {
  for (const char* name : {"bf16:int4_g128", "bf16:mxfp4", "fp8_row:int4_g128"}) {
    const GemmTraits traits = problem(name, 4, 4096, 4096);
    EXPECT_THROW(best(traits, "k_slices=3 split=1 stages=3"), Error) << name;
    EXPECT_THROW(best(traits, "k_slices=2 split=1 stages=2"), Error) << name;
    EXPECT_NO_THROW(best(traits, "k_slices=3 split=1 stages=6")) << name;
    EXPECT_NO_THROW(best(problem(name, 4, 4096, 384), "k_slices=3 split=1 stages=3")) << name;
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
