#include <map>

#include "cases/selection.hpp"
#include "cases/shape_sets.hpp"
#include "cases/words.hpp"
#include "support.hpp"

namespace lowmm::bench {
namespace {

std::string labels(const ShapeFlags& flags) {
  return names_of(gemm_shapes(flags, Device::cpu), &Shape::label);
}

// Each kernel with its providers, as "kernel(provider provider)".
std::string selected(const std::string& list, Device::Kind device) {
  return names_of(select_kernels({list}, device).kernels, [](const SelectedKernel& kernel) {
    std::vector<std::string> providers = kernel.our_providers;
    if (kernel.vendor) providers.emplace_back(kernel.baseline ? "baseline" : "vendor");
    return kernel.name + "(" + names_of(providers) + ")";
  });
}

TEST(Shapes, EachSetHasItsCountOfDistinctShapes) {
  const std::map<std::string, size_t> counts{{"decode", 33}, {"prefill", 10},    {"llama", 84},
                                             {"ldm", 26},    {"llama3_70b", 28}, {"llama3_405b", 28},
                                             {"llama4", 28}, {"fbgemm", 220},    {"llama,llama4", 84}};
  for (const auto& [name, count] : counts)
    EXPECT_EQ(gemm_shapes({.sets = {name}}, Device::cuda).size(), count) << name;
}

TEST(Shapes, ListsMultiplyOutOrPair) {
  EXPECT_EQ(labels({.m = {"1, 2,"}, .n = {"3"}, .k = {"4", "5"}}), "1x3x4, 1x3x5, 2x3x4, 2x3x5");
  EXPECT_EQ(labels({.batch = {"1,4"}, .m = {"1"}, .n = {"2,3"}, .k = {"4,5"}, .pair_nk = true}),
            "1x2x4, 1x3x5, 4bx1x2x4, 4bx1x3x5");
  EXPECT_EQ(labels({.m = {"7"}, .n = {"8"}}), "7x8x1024, 7x8x3584, 7x8x8192, 7x8x16384");
  EXPECT_EQ(labels({.sets = {"4bx16x64x128,1x2x3"}}), "4bx16x64x128, 1x2x3");
}

TEST(Shapes, BadSizesAreRefusedByName) {
  std::string hundred = "1";
  for (int i = 2; i <= 101; ++i) hundred.append(",").append(std::to_string(i));
  const std::vector<std::pair<ShapeFlags, std::string>> cases{
      {{.m = {"0"}}, "--M: '0'"},
      {{.n = {"-4"}}, "--N: '-4'"},
      {{.k = {"1e3"}}, "--K: '1e3'"},
      {{.m = {"1,,2"}}, "--M: ''"},
      {{.batch = {"99999999999999999999"}}, "--B: 99999999999999999999 overflows"},
      {{.m = {"4294967296"}, .n = {"4294967296"}, .k = {"1"}}, "byte count overflows"},
      {{.n = {"1,2"}, .k = {"3"}, .pair_nk = true}, "as many N as K"},
      {{.m = {hundred}, .n = {hundred}, .k = {hundred}}, "1030301 cases"},
      {{.sets = {"lama"}}, "decode, prefill"},
      {{.sets = {"decode"}, .m = {"1"}}, "cannot be combined"}};
  for (const auto& [flags, message] : cases) {
    EXPECT_TRUE(mentions(refusal_of([&flags = flags] { labels(flags); }), message));
  }
}

TEST(Selection, APlainNameBringsItsPeerAndTheBaselineOnce) {
  EXPECT_EQ(selected("fp8_row", Device::cuda), "bf16(baseline), fp8_row(lowmm, vendor)");
  EXPECT_EQ(selected("fp8_row,bf16,fp8_row:fp8_row", Device::cuda),
            "bf16(lowmm, baseline), fp8_row(lowmm, vendor)");
  EXPECT_EQ(selected("bf16,fp8_row", Device::cpu), "fp32(baseline), bf16(lowmm), fp8_row(lowmm)");
}

TEST(Selection, APairThatTheVendorLacksHasOnlyTheBaseline) {
  EXPECT_EQ(
      selected("bf16:int4_g128,mxfp8,int8_row,tf32", Device::cuda),
      "bf16(baseline), bf16:int4_g128(lowmm), mxfp8(lowmm), int8_row(lowmm, vendor), tf32(lowmm, vendor)");
  EXPECT_EQ(selected("fp32,tf32,nvfp4", Device::cpu), "fp32(lowmm, baseline), tf32(lowmm), nvfp4(lowmm)");
}

TEST(Selection, APrefixPicksOneProvider) {
  EXPECT_EQ(selected("lowmm/fp8_row,naive/fp8_row", Device::cuda), "fp8_row(lowmm, naive)");
  EXPECT_EQ(selected("cublas/fp8_row,portable/bf16", Device::cuda), "bf16(portable), fp8_row(vendor)");
  EXPECT_EQ(selected("onednn/fp32", Device::cpu), "fp32(baseline)");
  EXPECT_EQ(select_kernels({"lowmm/all"}, Device::cuda).kernels.size(), tuned_kernels().size());
}

TEST(Selection, UnknownNamesListTheKnownOnes) {
  EXPECT_TRUE(mentions(refusal_of([] { selected("fp9", Device::cpu); }), "fp8_row"));
  EXPECT_TRUE(mentions(refusal_of([] { selected("cublas/bf16", Device::cpu); }), "lowmm, onednn"));
  EXPECT_TRUE(mentions(refusal_of([] { select_formats({"fp8_row:fp8_row"}); }), "fp8_block"));
}

}  // namespace
}  // namespace lowmm::bench
