#include <algorithm>
#include <iterator>
#include <map>

#include "support/suite.hpp"

namespace lowmm::test {
namespace {

TEST(Formats, ParseTheirOwnNames) {
  for (const NamedFormat& row : formats()) {
    EXPECT_EQ(Format::parse(row.name), row.format);
    EXPECT_EQ(row.format.name(), row.name);
  }
  EXPECT_TRUE(
      refuses([] { Format::parse("fp7"); }, "format", "\"fp7\" is not a format; the formats are bf16, "));
  EXPECT_TRUE(refuses([] { static_cast<void>(Format{}.name()); }, "format", "the formats are", Error::type));
}

TEST(Formats, CountShortBlocks) {
  const Dims shape{129, 257};
  EXPECT_EQ(Format::parse("bf16").scale_shape(shape), Dims{});
  EXPECT_EQ(Format::parse("fp8_tensor").scale_shape(shape), (Dims{1, 1}));
  EXPECT_EQ(Format::parse("fp8_row").scale_shape(shape), (Dims{129, 1}));
  EXPECT_EQ(Format::parse("fp8_group").scale_shape(shape), (Dims{129, 3}));
  EXPECT_EQ(Format::parse("fp8_block").scale_shape({4, 128, 257}), (Dims{4, 1, 3}));
  EXPECT_TRUE(refuses([] { Format::parse("fp8_row").scale_shape({5}); }, "shape", "[5]"));
}

TEST(Views, CountBytesOrRefuse) {
  EXPECT_EQ(dense_bytes(DType::bf16, {65537, 32768}), 4295032832U);
  EXPECT_EQ(dense_bytes(DType::f32, {}), 4U);
  EXPECT_EQ(dense_bytes(DType::i4, {2, 3, 5}), 18U);
  EXPECT_EQ(dense_bytes(DType::e4m3, {7, 0}), 0U);
  EXPECT_TRUE(
      refuses([] { dense_bytes(DType::f32, {int64_t{1} << 31, int64_t{1} << 31}); }, "shape", "overflows"));
  EXPECT_TRUE(refuses([] { dense_bytes(DType::f32, {-1, -1}); }, "shape", "negative"));
  EXPECT_TRUE(refuses([] { static_cast<void>(Dims{1, 2, 3, 4, 5, 6}); }, "shape", "6 dimensions"));
}

TEST(Kernels, AreNamedByOneFormatOrTwo) {
  EXPECT_EQ(Kernel::parse("fp8_group:fp8_block"),
            (Kernel{Format::parse("fp8_group"), Format::parse("fp8_block")}));
  EXPECT_EQ(Kernel::parse("bf16:bf16").name(), "bf16");
  EXPECT_EQ(Kernel::parse("bf16:e5m2_row").name(), "bf16:e5m2_row");
  EXPECT_EQ(Kernel::parse("tf32"), (Kernel{{DType::f32}, {DType::f32}, Math::tf32}));
  for (const char* name : {"tf32", "fp32", "tf32:int4_g128", "bf16:tf32"})
    EXPECT_EQ(Kernel::parse(name).name(), name);
  for (const char* name : {"", "bf16:", ":bf16", "bf16:fp16:bf16"}) {
    EXPECT_TRUE(refuses([name] { Kernel::parse(name); }, "kernel", "the formats are")) << name;
  }
}

TEST(Kernels, HaveOneRepresentativeInEachFamily) {
  std::map<std::string_view, int> representatives;
  for (const TunedKernel& tuned : tuned_kernels())
    representatives[tuned.family] += tuned.representative ? 1 : 0;
  ASSERT_FALSE(representatives.empty());
  for (const auto& [family, count] : representatives) EXPECT_EQ(count, 1) << family;
}

using Registry = DeviceTest;

TEST_P(Registry, ListsJustTheBackendsThatPlansUse) {
  std::vector<Plan> all;
  for (const int64_t m : {8, 64}) {
    const Gemm problem{{{nullptr, DType::bf16, {m, 256}, {}, GetParam()}},
                       {{nullptr, DType::bf16, {256, 256}, {}, GetParam()}},
                       {nullptr, DType::bf16, {m, 256}, {}, GetParam()}};
    std::ranges::copy(plans(problem), std::back_inserter(all));
  }
  size_t listed = 0;
  for (const Backend& backend : backends()) {
    const size_t count = std::ranges::count_if(
        all, [&](const Plan& each) { return each.describe().starts_with(backend.name); });
    EXPECT_EQ(count > 0, why_unavailable(backend, GetParam()).empty()) << backend.name;
    listed += count;
  }
  EXPECT_EQ(listed, all.size());
}

LOWMM_ON_EVERY_DEVICE(Registry);

}  // namespace
}  // namespace lowmm::test
