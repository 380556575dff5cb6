// The plans and index arithmetic of GPU convolutions, checked on the CPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <variant>

#include "api/conv_check.hpp"
#include "conv/cases.hpp"
#include "cuda/conv/fp4_scale.hpp"
#include "cuda/conv/tiles.hpp"
#include "cuda/hopper/halo.hpp"
#include "plan/known_devices.hpp"
#include "plan/planner.hpp"
#include "support/random.hpp"

namespace lowmm::test {
namespace {

using cuda::conv::Place;
using cuda::conv::WindowMap;
using planning::kH100;
using planning::Schedule;

constexpr planning::DeviceModel kAda{Device::cuda, 58,     false,    89,   planning::kPortableBackends,
                                     102400,       101376, 48 << 20, 2.04, 300};

const ConvCase kLargeVideo{.channels = 64, .filters = 32, .input = {362, 370, 251}};

// The case's problem, with null data.
core::ConvProblem problem_of(const ConvCase& c) {
  const Conv3dKernel kernel = Conv3dKernel::parse(c.kernel);
  const auto operand = [](const Format& format, const Dims& shape, const VolumeLayout& layout) {
    Operand result{
        {nullptr, format.element, shape, layout.channels_last ? ndhwc_strides(shape) : Dims{}, kGpu}, format};
    if (format.scaled)
      result.scales = {nullptr, DType::f32, {format.block_rows == 1 ? shape[0] : 1}, {}, kGpu};
    return result;
  };
  Conv3d conv{
      operand(kernel.x, {c.batch, c.channels, c.input[0], c.input[1], c.input[2]}, c.x),
      operand(kernel.filter, {c.filters, c.channels, c.window[0], c.window[1], c.window[2]}, c.filter),
      {nullptr, c.out_type, c.out_shape(), c.out.channels_last ? ndhwc_strides(c.out_shape()) : Dims{}, kGpu},
      c.stride,
      c.dilation,
      c.pad_before,
      c.pad_after};
  if (kernel.fp4) conv.options = {.fp4_block_size = 128, .act_amax = {nullptr, DType::f32, {}, {}, kGpu}};
  conv.options.as_bf16 = kernel.as_bf16;
  return api::CheckedConv(conv).problem();
}

std::vector<Schedule> schedules_of(const ConvCase& c, const planning::DeviceModel& device) {
  return planning::candidates({planning::traits_of(problem_of(c)), device});
}

TEST(ConvPlanning, NoPlanTakesMoreThanCopiesOfTheOperandsAnd256MiB) {
  for (ConvCase c :
       {kLargeVideo, ConvCase{.channels = 1024, .filters = 1024, .input = {4, 88, 160}},
        ConvCase{.batch = 9, .channels = 3, .filters = 96, .input = {6, 480, 832}},
        ConvCase{.channels = 512, .input = {21, 60, 106}}, ConvCase{.channels = 1 << 21, .filters = 2}}) {
    for (const Conv3dKernel& kernel : conv3d_kernels()) {
      c.kernel = kernel.name;
      c.x = c.out = kernel.fp4 ? kNdhwc : kNcdhw;  // which is copied
      const int64_t copies =
          (kernel.name == "tf32" ? 4 : 2) * round_up(c.channels, 8) *
          (c.batch * core::product(c.input) + round_up(c.filters, 16) * core::product(c.window));
      for (const planning::DeviceModel& device : {kH100, kAda}) {
        const std::vector<Schedule> schedules = schedules_of(c, device);
        EXPECT_FALSE(schedules.empty()) << text(c);
        for (const Schedule& schedule : schedules)
          EXPECT_LE(schedule.workspace_bytes(), static_cast<size_t>(copies + (256 << 20)))
              << text(c) << describe(schedule);
      }
    }
  }
}

// Eight CTAs would make all the strided stores.
TEST(ConvPlanning, ASmallPlanarOutputIsStoredByPlanes) {
  ConvCase c{.channels = 16, .filters = 32, .input = {8, 8, 8}};
  c.kernel = "fp32_as_fp4";
  c.x = c.out = kNcdhw;
  c.out_type = DType::f32;
  const std::string best = describe(schedules_of(c, kH100).front());
  EXPECT_NE(best.find("planes=1"), std::string::npos) << best;
}

TEST(ConvPlanning, ALargePlanarOutputIsStoredInWholeSectors) {
  for (const auto& [kernel, channels, filters, taps] : {std::tuple{"fp32_as_bf16", 512, 512, 1},
                                                        {"fp32_as_bf16", 128, 512, 3},
                                                        {"fp32_as_fp4", 512, 512, 1},
                                                        {"fp32_as_fp4", 128, 512, 3}}) {
    const Three pad{taps / 2, taps / 2, taps / 2};
    const ConvCase c{.kernel = kernel,
                     .channels = channels,
                     .filters = filters,
                     .input = {21, 60, 106},
                     .window = {taps, taps, taps},
                     .pad_before = pad,
                     .pad_after = pad,
                     .x = kNcdhw,
                     .out = kNcdhw};
    const Schedule best = planning::choose({planning::traits_of(problem_of(c)), kH100}, "");
    const auto* launch = best.find<planning::HopperLaunch>();
    ASSERT_NE(launch, nullptr);
    EXPECT_FALSE(launch->config().swap_ab) << describe(best);
    EXPECT_EQ(launch->config().source, planning::HopperKernel::windows) << describe(best);
  }
}

TEST(ConvPlanning, APointwiseFilterReadsPlanesInPlace) {
  ConvCase c{.batch = 2,
             .channels = 512,
             .filters = 256,
             .input = {21, 60, 106},
             .window = {1, 1, 1},
             .pad_before = {},
             .pad_after = {},
             .x = kNcdhw,
             .out = kNcdhw};
  const Schedule best = planning::choose({planning::traits_of(problem_of(c)), kH100}, "");
  EXPECT_EQ(best.workspace_bytes(), 0U) << describe(best);
  EXPECT_EQ(best.find<planning::HopperLaunch>()->config().source, planning::HopperKernel::transposed_weights);
  c.input = {21, 61, 105};  // whose planes do not start on 16 bytes
  EXPECT_FALSE(planning::traits_of(problem_of(c)).planar_gemm);
}

TEST(ConvPlanning, EveryPlanIsForcedByItsOwnText) {
  for (const char* kernel : {"bf16", "fp8_tensor", "fp32_as_fp4"}) {
    const auto traits =
        planning::traits_of(problem_of({.kernel = kernel, .channels = 64, .input = {16, 32, 32}}));
    for (const Schedule& schedule : planning::candidates({traits, kH100}))
      EXPECT_EQ(planning::choose({traits, kH100}, describe(schedule)), schedule);
  }
}

TEST(ConvPlanning, OperandsThatLieRightAreNotCopied) {
  const auto launches = [](const ConvCase& c) {
    return planning::choose({planning::traits_of(problem_of(c)), kH100}, "portable split=1").launches.size();
  };
  EXPECT_EQ(launches({.channels = 64}), 1U);
  EXPECT_EQ(launches({.channels = 64, .x = kNcdhw}), 2U);
  EXPECT_EQ(launches({.channels = 64, .filter = kNcdhw}), 2U);
  EXPECT_EQ(launches({.channels = 3}), 3U);
}

TEST(ConvPlanning, ATapIsPaddedOnlyWhereThatCostsLittle) {
  for (const auto& [bytes, padded] :
       {std::pair{6, 16}, {48, 48}, {80, 80}, {96, 128}, {160, 160}, {192, 256}, {240, 256}, {2000, 2048}})
    EXPECT_EQ(core::padded_tap_bytes(bytes), padded) << bytes;
}

// Next to each of E2M1's values and ties, under scales that E4M3 keeps, rounds coarsely and cuts off.
TEST(ConvFp4, TheGpusRoundingIsThatOfTheDefinition) {
  Random random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const float global = std::ldexp(static_cast<float>(1 + random.below(1 << 24)), trial % 41 - 44);
    const float amax = global * std::ldexp(static_cast<float>(1 + random.below(1 << 12)), trial % 23 - 20);
    const cuda::conv::Fp4Scale scale(amax, global);
    const float exact = core::fp4_block_scale(amax, global);
    for (int quarters = -40; quarters <= 40; ++quarters) {
      float value = 0.25F * static_cast<float>(quarters) * exact;
      for (int i = 0; i < 4; ++i) value = std::nextafter(value, -HUGE_VALF);
      for (int i = 0; i < 9; ++i, value = std::nextafter(value, HUGE_VALF)) {
        const float x = std::clamp(value, -amax, amax);
        ASSERT_EQ(scale(scale.saturates() ? scale.clamped(x) : x), core::fake_fp4(x, exact))
            << x << " " << exact;
      }
    }
  }
}

TEST(ConvIndexing, HaloTilesCoverEachOutputPixelOnce) {
  constexpr int kBlockM = 128;
  for (const Three& input : {Three{2, 35, 7}, Three{3, 7, 30}, Three{1, 16, 16}}) {
    const core::ConvShape shape = problem_of({.batch = 2, .channels = 96, .input = input}).shape;
    const auto grid = planning::HaloGrid::of(shape, kBlockM, /*planar=*/false);
    EXPECT_EQ(grid.across, input[1] == 7 ? 1 : 2);
    const auto halo = cuda::hopper::Halo::of(shape, grid, 2);
    EXPECT_EQ(halo.slices, 2);
    EXPECT_EQ(halo.last_k_steps, 2);
    std::vector<int> visits(shape.rows());
    // A cluster's last tile may lie past the end.
    for (int token = 0; token < (grid.tiles(shape) + 1) * kBlockM; ++token) {
      const cuda::hopper::TokenPlace place = halo.place_of<kBlockM>(token, 1);
      if (place.left > 0) ++visits.at(place.offset);
      if (place.left > 8 && token % kBlockM < kBlockM - 8) {
        EXPECT_EQ(halo.place_of<kBlockM>(token + 8, 1).offset, place.offset + place.down);
      }
    }
    EXPECT_EQ(visits, std::vector<int>(shape.rows(), 1));
  }
}

TEST(ConvIndexing, PlacesPast32BitsAreThoseOfTheDefinition) {
  ConvCase c = kLargeVideo;
  c.batch = 70;  // so that the rows too pass 2^31
  Random random(1);
  for (const VolumeLayout& layout : {kNdhwc, kNcdhw}) {
    c.x = layout;
    const core::ConvProblem problem = problem_of(c);
    const WindowMap map(problem.shape, problem.x);
    ASSERT_TRUE(cuda::conv::BitPlaces::can_hold(map));
    const int64_t pixels = problem.shape.pixels();
    for (int trial = 0; trial < 2000; ++trial) {
      const int64_t row =
          trial < 54 ? (problem.shape.rows() - 1) * (trial % 2) : random.below(problem.shape.rows());
      const int64_t channel = random.below(10);
      core::Dims3 at = core::place_in(c.input, row % pixels);
      const core::Dims3 tap = core::place_in(c.window, trial % 27);
      bool inside = true;
      for (size_t axis = 0; axis < 3; ++axis) {
        at[axis] += tap[axis] - 1;
        inside = inside && at[axis] >= 0 && at[axis] < c.input[axis];
      }
      const Place window = map.row(row);
      const Place column = map.column(channel, map.tap(trial % 27));
      const auto bits = cuda::conv::BitPlaces::column(map, channel, tap);
      ASSERT_EQ(map.inside(window, column), inside);
      ASSERT_EQ(cuda::conv::BitPlaces::inside(map, cuda::conv::BitPlaces::row(map, window), bits), inside);
      ASSERT_FALSE(map.inside(window, WindowMap::nowhere()));
      ASSERT_EQ(window.index + column.index, problem.x.index(row / pixels, channel, at));
      ASSERT_EQ(bits.index, column.index);
    }
  }
}

TEST(ConvIndexing, ShortPlacesAreRefusedWhereTheyWouldOverflow) {
  ConvCase c = kLargeVideo;
  c.x = kNcdhw;
  c.channels = 256;
  c.window = {1, 1, 1};
  for (const ConvCase& each : {c, ConvCase{.input = {1, 1, 40}, .window = {1, 1, 30}}}) {
    const core::ConvProblem problem = problem_of(each);
    EXPECT_FALSE(cuda::conv::BitPlaces::can_hold(WindowMap(problem.shape, problem.x)));
  }
}

TEST(ConvIndexing, TilesFitTheirTablesAndDivideExactly) {
  constexpr int kThreads = cuda::conv::kWindowThreads;
  for (int units = 1; units < 600; ++units) {
    const cuda::conv::CopyTiles copy(1000, units);
    ASSERT_LE(std::max(copy.rows, copy.columns), kThreads);
    for (int unit = 0; unit < 10 * kThreads; ++unit) ASSERT_EQ(copy.row_of(unit), unit / copy.columns);
    const int block = 16 << units % 5;
    const int widest = cuda::conv::GatherTiles::most_columns(1 + units % 2, block);
    const cuda::conv::GatherTiles gather(int64_t{units} * units, 8 * units, widest, 132);
    ASSERT_LE(std::max(gather.rows(), gather.columns()), kThreads);
    ASSERT_GE(gather.columns(), std::min(8 * units, block));  // no FP4 block spans two tiles
  }
}

}  // namespace
}  // namespace lowmm::test
