// The general route's plans, with no GPU.
#include "plan/general_route.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <string>
#include <string_view>

#include "lowmm/registry.hpp"
#include "plan/known_devices.hpp"
#include "plan/planner.hpp"
#include "plan/portable_typed.hpp"
#include "plan/rewrite_layout.hpp"
#include "support/random.hpp"

namespace lowmm::planning {
namespace {

enum class Lay : uint8_t { plain, packed, transposed, misaligned };

OperandTraits operand(const Format& format, Lay lay) {
  const bool nibbles = core::is_4bit(format.element);
  const int atom_bytes =
      nibbles ? core::AtomLayout::of(format, 1, 1, format.scale_type(), DType::f32).atom_bytes() : 0;
  const bool packed = lay == Lay::packed;
  const bool transposed = lay == Lay::transposed && !nibbles;
  const bool aligned = lay != Lay::misaligned && !transposed;
  return {.format = format,
          .packed = packed,
          .aligned = aligned,
          .tma = aligned,
          .atom_bytes = packed ? atom_bytes : 0,
          .repacked_atom_bytes = packed ? 0 : atom_bytes,
          .transposed = transposed};
}

GemmTraits laid_out(std::string_view name, int64_t m, int64_t n, int64_t k, Lay w = Lay::packed,
                    Lay a = Lay::plain) {
  const Kernel kernel = Kernel::parse(name);
  return {.m = m,
          .n = n,
          .k = k,
          .a = operand(kernel.a, a),
          .w = operand(kernel.w, w),
          .out_type = DType::bf16,
          .tma_store = n % 8 == 0};
}

GemmTraits in_groups(GemmTraits traits, int64_t count, Groups::Kind kind = Groups::sizes) {
  traits.batch = count;
  traits.a.shared = true;
  traits.groups = {.kind = kind, .expected_size = ceil_div(traits.m, count)};
  return traits;
}

std::string choice(const GemmTraits& traits, const DeviceModel& device = kH100) {
  return describe(choose({traits, device}));
}

testing::AssertionResult has(const std::string& text, std::string_view words) {
  return text.find(words) != std::string::npos ? testing::AssertionSuccess()
                                               : testing::AssertionFailure() << text;
}

struct Drawn {
  GemmTraits traits;
  std::string text;
};

Drawn draw(test::Random& random, int64_t least) {
  const auto size = [&] { return (least << random.below(4)) + random.pick({0, 0, 8, 3}); };
  const auto format = [&] { return formats()[random.below(std::ssize(formats()))].format; };
  const std::string name = Kernel{format(), format()}.name();
  const int64_t m = size();
  const int64_t n = size();
  const int64_t k = size();
  const Lay w = random.pick({Lay::plain, Lay::packed, Lay::transposed, Lay::misaligned});
  const Lay a = random.pick({Lay::plain, Lay::transposed, Lay::misaligned});
  GemmTraits traits = laid_out(name, m, n, k, w, a);
  traits.batch = random.pick({1, 1, 3});
  if (random.one_in(5)) traits = in_groups(traits, 4, random.pick({Groups::sizes, Groups::ids}));
  return {traits, fmt::format("{} {}x{}x{}x{} a={} w={} grouped={}", name, traits.batch, m, n, k,
                              static_cast<int>(a), static_cast<int>(w), traits.groups.has_value())};
}

TEST(GeneralRoute, LeavesNoLargeProblemToThePortableKernelOnHopper) {
  test::Random random(1);
  for (int i = 0; i < 1500; ++i) {
    const auto [traits, text] = draw(random, 2048);
    const Schedule schedule = choose({traits, kH100});
    EXPECT_NE(schedule.find<HopperLaunch>(), nullptr) << text << " | " << describe(schedule);
  }
}

TEST(GeneralRoute, StaysWithinTheWorkspaceOfAnyLargerM) {
  test::Random random(2);
  for (int i = 0; i < 120; ++i) {
    auto [traits, text] = draw(random, random.pick({16, 256, 4096}));
    const DeviceModel& device = i % 3 == 0 ? kA100 : kH100;
    const int64_t bound = workspace_bound(traits, device);
    const int64_t both = 2 * traits.batch * (traits.m + traits.n) * traits.k;
    if (!traits.groups) {
      EXPECT_LE(bound, kMaxWorkspaceBytes + (traits.m <= 128 ? 0 : both)) << text;
    }
    traits.m = 1 + random.below(i % 2 == 0 ? traits.m : std::min<int64_t>(traits.m, 256));
    for (const Schedule& schedule : candidates({traits, device}))
      ASSERT_LE(schedule.workspace.bytes(), bound)
          << text << " at " << traits.m << " | " << describe(schedule);
  }
}

TEST(GeneralRoute, TakesChunksWhereTheWorkspaceIsSmall) {
  const Schedule schedule = choose({laid_out("int8_g32", 8192, 8192, 8192), kH100, kMaxWorkspaceBytes});
  const auto* launch = schedule.find<RewriteLaunch>();
  ASSERT_NE(launch, nullptr) << describe(schedule);
  EXPECT_LE(schedule.workspace_bytes(), kMaxWorkspaceBytes);
  EXPECT_LT(launch->m * launch->n, 8192 * 8192 / 16);
}

TEST(GeneralRoute, RewritesLittleUnderFewTokens) {
  EXPECT_TRUE(has(choice(laid_out("bf16:int4_g128", 16, 8192, 8192, Lay::plain)), "a=keep w=pack"));
  EXPECT_TRUE(has(choice(laid_out("bf16:mxfp8", 16, 8192, 8192)), "loop=thin"));
  EXPECT_TRUE(has(choice(laid_out("int8_row:int4_g128", 16, 8192, 8192)), "a=bf16 w=keep"));
  EXPECT_TRUE(has(choice(laid_out("bf16:fp16", 16, 8192, 8192)), "a=fp16_rows w=keep"));
  EXPECT_TRUE(has(choice(in_groups(laid_out("bf16:mxfp4", 8, 1536, 2048, Lay::plain), 128)), "w=pack"));
}

TEST(GeneralRoute, ReadsTransposed16BitOperandsWhereTheyLie) {
  for (const Lay a : {Lay::plain, Lay::transposed}) {
    const Schedule schedule = choose({laid_out("bf16", 4096, 4096, 4096, Lay::transposed, a), kH100});
    EXPECT_FALSE(is_routed(schedule)) << describe(schedule);
    EXPECT_NE(schedule.find<HopperLaunch>(), nullptr) << describe(schedule);
  }
}

TEST(GeneralRoute, RoundsNoOperandOfAnExactPairOrUnderAShortK) {
  const auto widest_kept = [](const GemmTraits& traits) {
    Rewrite::Kind most = Rewrite::keep;
    for (const Schedule& schedule : candidates({traits, kH100})) {
      const auto* launch = schedule.find<RewriteLaunch>();
      if (launch != nullptr && launch->a.terms == 1 && launch->w.kind != Rewrite::fp32 &&
          launch->a.kind != Rewrite::fp32)
        most = std::max({most, launch->a.kind, launch->w.kind});
    }
    return most;
  };
  for (const char* name :
       {"fp8_row:int4_g128", "fp8_group:fp8_block", "int8_row", "mxfp4", "fp32:int4_g128", "bf16:fp32"})
    EXPECT_LE(widest_kept(laid_out(name, 512, 512, 8192, Lay::misaligned, Lay::misaligned)), Rewrite::pack)
        << name;
  EXPECT_LE(widest_kept(laid_out("int8_g32", 512, 512, 1023)), Rewrite::pack);
  EXPECT_EQ(widest_kept(laid_out("int8_g32", 512, 512, 1024)), Rewrite::fp16_rows);
}

TEST(GeneralRoute, DividesALongKUnderASmallOutput) {
  for (const Lay lay : {Lay::plain, Lay::transposed, Lay::misaligned})
    EXPECT_TRUE(has(choice(laid_out("bf16", 64, 64, 1 << 20, lay, lay)), " parts="));
  EXPECT_FALSE(has(choice(laid_out("int8_row", 64, 64, 1 << 16)), " parts="));
}

TEST(GeneralRoute, TransposesGroupsOfAContiguousK) {
  GemmTraits traits = laid_out("bf16", 2048, 2048, 8192, Lay::plain);
  traits.batch = 4;
  traits.a.shared = traits.w.shared = true;
  traits.groups = {.axis = Groups::k, .expected_size = 2048};
  EXPECT_TRUE(has(choice(traits), "a=copy w=copy"));
}

TEST(GeneralRoute, GivesTheSkinnyKernelsNo16BitOperandWithScales) {
  for (const char* name :
       {"e5m2_row:fp8_row", "int8_row:int4_g128", "bf16:e5m2_row", "fp16:bf16", "nvfp4:int8_g128"}) {
    for (const DeviceModel& device : {kH100, kA100}) {
      for (const Schedule& schedule : candidates({laid_out(name, 2, 4096, 4096), device}))
        EXPECT_EQ(schedule.find<SkinnyLaunch>(), nullptr) << name << " | " << describe(schedule);
    }
  }
}

TEST(GeneralRoute, LeavesFusedEndsToTheLayersOwnRoutes) {
  GemmTraits residual = laid_out("bf16:int4_g128", 2, 8192, 28672, Lay::plain);
  residual.in_layer = residual.fusion.residual = true;
  EXPECT_TRUE(schedules(residual, kH100, Search::all()).empty());
  // Past one token, a separate quantizer is faster than the skinny kernel's.
  GemmTraits quantizing = laid_out("bf16:fp8_row", 8, 4096, 4096);
  quantizing.in_layer = true;
  quantizing.fusion.converts_to = quantizing.w.format;
  EXPECT_TRUE(schedules(quantizing, kH100, Search()).empty());
}

TEST(GeneralRoute, IsReadyToSortOnlyTheIdsOfALargeGemm) {
  EXPECT_TRUE(has(choice(in_groups(laid_out("bf16", 8192, 4096, 4096), 32, Groups::ids)), "sorts=1"));
  EXPECT_FALSE(has(choice(in_groups(laid_out("bf16", 256, 256, 256), 4, Groups::ids)), "sorts=1"));
}

TEST(GeneralRoute, LeadsToTheTypedLoopOnOtherGpus) {
  for (const char* name : {"bf16:int4_g128", "fp8_row", "nvfp4", "fp16:int8_g32", "bf16"}) {
    const Lay w = std::string_view(name) == "bf16" ? Lay::transposed : Lay::packed;
    EXPECT_TRUE(has(choice(laid_out(name, 4096, 4096, 4096, w), kA100), "loop=typed")) << name;
  }
}

}  // namespace
}  // namespace lowmm::planning
