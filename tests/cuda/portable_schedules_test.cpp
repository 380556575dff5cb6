#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "cuda/portable/typed_operand.hpp"
#include "lowmm/registry.hpp"
#include "plan/backends.hpp"
#include "plan/known_devices.hpp"
#include "plan/planner.hpp"
#include "plan/portable_typed.hpp"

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
    EXPECT_EQ(tile_of(best(gemm(format, 4, 8192, 8192))).block_m, 16);
    EXPECT_EQ(tile_of(best(gemm(format, 8192, 8192, 8192))).block_m, 128);
  }
}

TEST(PortableSchedules, PackedFourBitWeightsUnder16BitTokensTakeAtoms) {
  GemmTraits traits = gemm("bf16", 16, 8192, 8192);
  traits.w.format = Format::parse("int4_g128");
  EXPECT_FALSE(tile_of(best(traits)).atoms);
  traits.w.packed = true;
  EXPECT_TRUE(tile_of(best(traits)).atoms);
  EXPECT_EQ(tile_of(best(traits)).block_m, 16);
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

// From its data sheet.
constexpr DeviceModel kL40S{.kind = Device::cuda,
                            .processors = 142,
                            .compute_capability = 89,
                            .backends = kPortableBackends,
                            .shared_bytes_per_sm = 100 << 10,
                            .shared_bytes_per_cta = 99 << 10,
                            .l2_bytes = 96 << 20,
                            .clock_ghz = 2.52,
                            .memory_gbps = 864};

TEST(TypedLoop, TakesAlignedRowsOfTheTensorCoresOwnTypes) {
  for (const char* format : {"bf16", "fp16", "int8_row", "int8_tensor"}) {
    for (const DeviceModel& device : {kA100, kL40S})
      EXPECT_TRUE(is_typed(best(gemm(format, 4096, 4096, 4096), device))) << format;
  }
  for (const char* format : {"fp8_tensor", "fp8_row", "fp8_group", "fp8_block"}) {
    EXPECT_TRUE(is_typed(best(gemm(format, 4096, 4096, 4096), kL40S))) << format;
    EXPECT_FALSE(typed_loop_takes(gemm(format, 4096, 4096, 4096), kA100)) << format;
  }
  for (const char* format : {"fp32", "e5m2_row", "mxfp8", "int8_g128", "int4_row"})
    EXPECT_FALSE(typed_loop_takes(gemm(format, 4096, 4096, 4096), kL40S)) << format;

  GemmTraits mixed = gemm("bf16", 4096, 4096, 4096);
  GemmTraits misaligned = mixed;
  mixed.w.format = Format::parse("fp16");
  misaligned.a.aligned = false;
  for (const GemmTraits& traits :
       {mixed, misaligned, gemm("bf16", 64, 64, 0), gemm("int8_row", 64, 64, 1 << 17)})
    EXPECT_FALSE(typed_loop_takes(traits, kL40S));
}

TEST(TypedLoop, EndsEveryLargeGemmOfNarrowOperandsOnOtherGpus) {
  for (const DeviceModel& device : {kA100, kL40S}) {
    for (const NamedFormat& w : formats()) {
      if (!w.format.scaled) continue;
      for (const Format& a : {Format::parse("bf16"), Format::parse("fp8_row"), w.format}) {
        GemmTraits traits = gemm("bf16", 4096, 4096, 4096);
        traits.a = {.format = a, .aligned = true, .tma = true};
        traits.w = {.format = w.format, .packed = true, .aligned = true, .tma = true};
        const std::string text = describe(choose({traits, device}));
        SCOPED_TRACE(testing::Message() << a.name() << ":" << w.name << " " << text);
        EXPECT_NE(text.find("loop=typed"), std::string::npos);
        EXPECT_EQ(text.ends_with("loop=typed"), typed_loop_takes(traits, device));  // with no conversion
      }
    }
  }
}

TEST(TypedLoop, IsNotWorthWideningTheWeightsForFewTokens) {
  for (const DeviceModel& device : {kA100, kL40S}) {
    for (const char* weights : {"int4_g128", "fp8_row"}) {
      GemmTraits traits = gemm("bf16", 64, 8192, 4096);
      traits.a.tma = true;
      traits.w = {.format = Format::parse(weights), .packed = true, .aligned = true, .tma = true};
      const Schedule chosen = choose({traits, device});
      EXPECT_EQ(chosen.find<RewriteLaunch>(), nullptr) << weights << " " << describe(chosen);
    }
  }
}

TEST(TypedLoop, EveryKernelFitsTheSmallestSharedMemory) {
  for (const PortableTile& tile : kTypedTiles) {
    for (const DType element : {DType::bf16, DType::i8, DType::e4m3})
      EXPECT_TRUE(!has_typed_kernel(tile, element) ||
                  typed_shared_bytes(tile, element) <= kL40S.shared_bytes_per_cta);
  }
}

template <int kRowBytes>
void expect_no_bank_conflicts() {
  using cuda::portable::kChunkBytes;
  using cuda::portable::swizzled;
  std::set<int> places;
  for (int chunk = 0; chunk < kRowBytes / kChunkBytes; ++chunk) {
    std::set<int> banks;
    for (int row = 0; row < 8; ++row) {
      const int place = swizzled<kRowBytes>(row, chunk);
      places.insert(place);
      banks.insert(place % 128);
      EXPECT_EQ(place / kRowBytes, row);
      EXPECT_EQ(swizzled<kRowBytes>(row + 8, chunk), place + 8 * kRowBytes);
      EXPECT_EQ(swizzled<kRowBytes>(row, chunk % 2) ^ chunk / 2 * 2 * kChunkBytes, place);
    }
    EXPECT_EQ(banks.size(), 8);
  }
  EXPECT_EQ(places.size(), 8 * kRowBytes / kChunkBytes);
}

TEST(TypedLoop, AnLdmatrixMeetsEachBankOnce) {
  expect_no_bank_conflicts<64>();
  expect_no_bank_conflicts<128>();
}

}  // namespace
}  // namespace lowmm::planning
