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

std::string listed(const std::string& text) {
  std::string shapes;
  const std::string refusal = refusal_of([&] {
    shapes = names_of(read_shape_list(text, "list.csv"),
                      [](const NamedShape& one) { return one.label() + " " + one.name; });
  });
  return shapes.empty() ? refusal : shapes;
}

TEST(ShapeLists, AreReadAsPeopleSaveThem) {
  for (const char* text :
       {"M,N,K,name\n1,2,3,up\n4,5,6,down\n", "\xEF\xBB\xBFm;n;k;Name\r\n1;2;3;up\r\n4;5;6;down",
        "NAME\tK\tN\tM\rup\t3\t2\t1\r\rdown\t6\t5\t4\r",
        "Shapes, for M and N\n\n M , N , K ,name,,\n,,,,,\n 1 , 2 , 3 , up,,\n# slow\n4,5,6,down\n\n",
        "sep=;\n\"M\";\"N\";\"K\";\"name\"\n\"1\";2,0;3,00;\"up\"\n4;5;6;down\n",
        ",B,M,N,K,name,bf16_ms\n0,1,1.0,2,3,up,0.5\n1,,4,5,6,down,\n2,1,1,2,3,again,1\n"}) {
    EXPECT_EQ(listed(text), "1x2x3 up, 4x5x6 down") << text;
  }
  EXPECT_EQ(listed("name,b,m,n,k\n\"a, \"\"b\"\"\nc\",4,1,2,3\n#2,1,4,5,6"),
            "4bx1x2x3 a, \"b\"\nc, 4x5x6 #2");
}

TEST(ShapeLists, AreReadInTheEncodingThatTheirMarkNames) {
  for (const bool big_endian : {false, true}) {
    EXPECT_EQ(listed(utf16_file(u"name\tM\tN\tK\r\ngröße 形状 🙂\t1\t2\t3\r\n", big_endian)),
              "1x2x3 größe 形状 🙂");
  }
  // A letter of a Windows code page costs neither the separator after it nor the row.
  EXPECT_EQ(listed("name,M,N,K\ncaf\xE9,1,2,3\n"), "1x2x3 caf\uFFFD");
}

TEST(ShapeLists, AreRefusedWithTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"1,2,3\n", "needs a header row"},
      {std::string("M\0,\0N\0,\0K\0\n\0", 12), "UTF-16 with a byte-order mark"},
      {"M;N;depth\n1;2;3\n", "has none named K"},
      {"M,N,K,m\n1,2,3,4\n", "two columns M"},
      {"M,N,K\n", "no shapes"},
      {"M,N,K\n1,2,3\r\n4,5", "line 3: has no K; is the file cut short?"},
      {"M,N,K,name\n1,2,3,\"up", "line 2: a quotation mark"},
      {"M,N,K\n1,4,096,3\n", "4 cells under a header of 3"},
      {"M;N;K\n1;16.000;3\n", "line 2, N: '16.000'"},
      {"M,N,K\n1,\"4,096\",3\n", "digits alone"},
      {"name,M,N,K\nup,1,2,3\nTotal,1,2,3\n", "line 3: looks like a row of totals"},
      {"M,N,K,groups\n1,2,3,1\n1,2,3,4\n", "line 3: has 4 groups"},
      {"M,N,K\n1,2.5,3\n", "'2.5'"},
      {"M,N,K\n0,2,3\n", "line 2, M: '0'"},
      {"M,N,K\n1,99999999999,99999999999\n", "byte count overflows"},
      {std::string(32'000'001, ','), "past the limit of 32 MB"},  // NOLINT(bugprone-string-constructor)
      {std::string(70'000, ','), "line 1: is past the limit of 64 kB"},
      {"M,N,K\n1,2,3\n" + std::string(70'000, ','), "line 3: is past the limit of 64 kB"},
      {"PK\x03\x04", "save it as CSV"}};
  for (const auto& [text, message] : cases) {
    EXPECT_TRUE(mentions(listed(text), message));
    EXPECT_TRUE(listed(text).starts_with("list.csv"));
  }
}

TEST(Text, IsMadeSafeWithoutLosingLetters) {
  EXPECT_EQ(printable("größe 形状 🙂"), "größe 形状 🙂");
  EXPECT_EQ(printable("a\x1B\xC2\x9B|\xE9|\xED\xA0\x80|\xEF\xBF\xBF|\xF0\x9F"), "a???|?|???|???|??");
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

TEST(Selection, AnOperatorsNameMeansOursOrTheVendors) {
  EXPECT_EQ(selected("cutlass_rowwise,triton_rowwise", Device::cuda), selected("fp8_row", Device::cuda));
  EXPECT_EQ(selected("scaled_mm,tf32_baseline", Device::cuda), "fp8_tensor(vendor), tf32(vendor)");
  const SelectedKernel both = select_kernels({"cublas_rowwise,cutlass_rowwise"}, Device::cuda).kernels.back();
  EXPECT_EQ(names_of(both.aliases_for("cublas")), "cublas_rowwise");
  EXPECT_EQ(names_of(both.aliases_for("lowmm")), "cutlass_rowwise");
}

TEST(Selection, MicroscaledKernelsHaveAPeerWhereTheGpuHasThem) {
  const Selection selection = select_kernels({"mxfp8,nvfp4,mxfp4,bf16:nvfp4,lowmm/fp8_row"}, Device::cuda);
  EXPECT_EQ(
      names_of(selection.kernels, [](const auto& one) { return one.vendor_if_native ? one.name : "-"; }),
      "-, mxfp8, nvfp4, -, -, -");
}

TEST(Selection, UnknownNamesListTheKnownOnes) {
  EXPECT_TRUE(mentions(refusal_of([] { selected("fp9", Device::cpu); }), "fp8_row"));
  EXPECT_TRUE(mentions(refusal_of([] { selected("cublas/bf16", Device::cpu); }), "lowmm, onednn"));
  EXPECT_TRUE(mentions(refusal_of([] { select_formats({"fp8_row:fp8_row"}); }), "fp8_block"));
}

}  // namespace
}  // namespace lowmm::bench
