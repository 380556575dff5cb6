#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "plan/backends.hpp"
#include "plan/known_devices.hpp"

namespace lowmm::planning {
namespace {

GemmTraits gemm(const char* format, int64_t m, int64_t n, int64_t k) {
  const OperandTraits operand{.format = Format::parse(format), .aligned = true};
  return {.m = m, .n = n, .k = k, .a = operand, .w = operand, .out_type = DType::bf16};
}

PortableLaunch best(const GemmTraits& traits, const DeviceModel& device = kA100) {
  return std::get<PortableLaunch>(
      std::ranges::min(portable_schedules(traits, device), {}, &Schedule::estimate_us).launches[0].kind);
}

void expect_legal(const Schedule& schedule, const GemmTraits& traits) {
  const int split_k = std::get<PortableLaunch>(schedule.launches[0].kind).split_k;
  EXPECT_TRUE(std::isfinite(schedule.estimate_us) && schedule.estimate_us > 0);
  ASSERT_EQ(schedule.launches.size(), split_k > 1 ? 2 : 1);
  EXPECT_EQ(schedule.workspace_bytes(), split_k > 1 ? split_k * traits.m * traits.n * sizeof(float) : 0);
  if (split_k == 1) return;
  EXPECT_EQ(std::get<ReduceLaunch>(schedule.launches[1].kind).split_k, split_k);
  EXPECT_LE(split_k, ceil_div(traits.k, kPortableBlockK));
}

TEST(PortableSchedules, AreLegalDistinctAndWithinTheWorkspaceBoundOfAnyLargerM) {
  for (const int64_t n : {1, 130, 4096, 50257}) {
    for (const int64_t k : {0, 17, 129, 16384}) {
      size_t needed = 0;
      for (const int64_t m : {1, 17, 128, 1000, 65537}) {
        const GemmTraits traits = gemm("fp8_block", m, n, k);
        std::set<std::string> texts;
        for (const Schedule& schedule : portable_schedules(traits, kA100)) {
          SCOPED_TRACE(testing::Message() << m << "x" << n << "x" << k << " " << describe(schedule));
          expect_legal(schedule, traits);
          EXPECT_TRUE(texts.insert(describe(schedule)).second);
          needed = std::max(needed, schedule.workspace_bytes());
        }
        EXPECT_TRUE(texts.contains("portable tile=128x128 split=1"));
        EXPECT_LE(needed, portable_workspace_bound(traits));
        EXPECT_LE(portable_workspace_bound(traits), kMaxWorkspaceBytes - kWorkspaceAlignment);
      }
    }
  }
}

TEST(PortableSchedules, TheTileFollowsM) {
  for (const char* format : {"bf16", "fp8_row"}) {
    EXPECT_EQ(kPortableTiles.at(best(gemm(format, 4, 8192, 8192)).tile).block_m, 16);
    EXPECT_EQ(kPortableTiles.at(best(gemm(format, 8192, 8192, 8192)).tile).block_m, 128);
  }
}

TEST(PortableSchedules, PackedFourBitWeightsUnder16BitTokensTakeAtoms) {
  GemmTraits traits = gemm("bf16", 16, 8192, 8192);
  traits.w.format = Format::parse("int4_g128");
  EXPECT_FALSE(kPortableTiles.at(best(traits).tile).atoms);
  traits.w.packed = true;
  EXPECT_TRUE(kPortableTiles.at(best(traits).tile).atoms);
  EXPECT_EQ(kPortableTiles.at(best(traits).tile).block_m, 16);
}

TEST(PortableSchedules, KIsSplitOnlyToFillIdleSms) {
  const GemmTraits narrow = gemm("bf16", 1, 512, 8192);
  EXPECT_GT(best(narrow).split_k, 1);
  EXPECT_EQ(best(gemm("bf16", 4096, 4096, 4096)).split_k, 1);
  DeviceModel capped = kA100;
  capped.processors = 4;
  capped.capped = true;
  EXPECT_EQ(best(narrow, capped).split_k, 1);
}

}  // namespace
}  // namespace lowmm::planning
