// `lowmm bench conv`: its shapes, its kernels, its check, and whole runs.
#include "cases/conv_selection.hpp"
#include "cases/words.hpp"
#include "cli/commands.hpp"
#include "ops/conv_fixture.hpp"
#include "support.hpp"

namespace lowmm::bench {
namespace {

using Json = nlohmann::json;

std::string conv_labels(const ConvShapeFlags& flags) {
  return names_of(conv_shapes(flags, Device::cpu), &NamedConv::label);
}

// One small shape, but for what the caller changes.
ConvShapeFlags sized() { return {.sizes = {{{"1"}, {"4"}, {"5"}, {"6"}, {"3"}, {"8"}, {}, {}, {}}}}; }

std::string selected_convs(const std::string& list, Device::Kind device) {
  return names_of(select_conv_kernels({list}, device).kernels, [](const SelectedKernel& kernel) {
    return kernel.name + ":" + names_of(kernel.our_providers) + (kernel.vendor ? "+vendor" : "");
  });
}

TEST(ConvShapes, SetsHaveTheirSizes) {
  const auto set = [](const char* name) { return conv_shapes({.sets = {name}}, Device::cuda); };
  EXPECT_EQ(conv_shapes({}, Device::cuda).size(), 9U);
  EXPECT_EQ(conv_labels({}), "small_16x32_3x3x3");
  EXPECT_EQ(set("default").size(), 36U);
  EXPECT_EQ(set("wan_decoder").size(), 7U);
  EXPECT_EQ(set("wan_decoder")[6].gemm_shape(), (Shape{4 * 480 * 832, 96, 81}));
  EXPECT_EQ(set("wan22_512x128")[0].gemm_shape(), (Shape{133560, 128, 13824}));
  EXPECT_EQ(set("wan22_512x512")[0].gemm_shape(), (Shape{133560, 512, 512}));
  EXPECT_EQ(set("stride2_64x128")[0].gemm_shape(), (Shape{2048, 128, 1728}));
  EXPECT_EQ(set("med_128x128_1x3x3")[0].gemm_shape(), (Shape{16384, 128, 1152}));
}

TEST(ConvShapes, FlagsMultiplyOut) {
  ConvShapeFlags flags = sized();
  flags.pad = {"0,2:0x1x1"};
  flags.stride = {"1,1x2x2"};
  EXPECT_EQ(conv_labels(flags),
            "n1_c3_4x5x6_k8_3x3x3_p0, n1_c3_4x5x6_k8_3x3x3_p0_s1x2x2, n1_c3_4x5x6_k8_3x3x3_p2:0x1x1, "
            "n1_c3_4x5x6_k8_3x3x3_p2:0x1x1_s1x2x2");
  EXPECT_EQ(conv_shapes({.dilation = {"1"}}, Device::cpu).size(), 96U);
}

TEST(ConvShapes, FilesMayLeaveColumnsOut) {
  const TemporaryFolder folder;
  const std::string file =
      folder.write("layers.csv", "Layers\r\nname;k;c;d;h;w;pad\r\nup;8;3;4;5;6;\r\n;8;3;4;5;6;0\r\n");
  EXPECT_EQ(conv_labels({.sets = {file}}), "up, n1_c3_4x5x6_k8_3x3x3_p0");
}

TEST(ConvShapes, FilesTakeAValueForEachAxis) {
  const TemporaryFolder folder;
  const auto with = [&](const std::string& row) {
    return conv_labels(
        {.sets = {folder.write("layers.csv", "D,H,W,C,K,pad,stride,dilation\n8,8,8,3,4," + row)}});
  };
  EXPECT_EQ(with("2:0x1x1,1X2X2,2.0"), "n1_c3_8x8x8_k4_3x3x3_p2:0x1x1_s1x2x2_d2");
  EXPECT_TRUE(mentions(refusal_of([&] { with("1,1x2,1"); }), "layers.csv, line 2, stride: '1x2'"));
}

TEST(ConvShapes, ThoseOfOneNameKeepLabelsOfTheirOwn) {
  const TemporaryFolder folder;
  const std::string file = folder.write(
      "layers.csv", "name,D,H,W,C,K\nres,4,4,4,3,8\nres,4,4,4,8,8\nup,4,4,4,8,3\nup,4,4,4,8,3\n");
  EXPECT_EQ(conv_labels({.sets = {file}}), "res_n1_c3_4x4x4_k8_3x3x3_p1, res_n1_c8_4x4x4_k8_3x3x3_p1, up");
}

TEST(ConvShapes, BadOnesAreRefusedByName) {
  const auto refusal = [](std::vector<std::string> ConvShapeFlags::* flag, const char* word) {
    ConvShapeFlags flags = sized();
    flags.*flag = {word};
    return refusal_of([&] { conv_labels(flags); });
  };
  EXPECT_TRUE(mentions(refusal(&ConvShapeFlags::pad, "-1"), "--pad: '-1'"));
  EXPECT_TRUE(mentions(refusal(&ConvShapeFlags::pad, "1:2:3"), "front:back"));
  EXPECT_TRUE(mentions(refusal(&ConvShapeFlags::pad, "9999999999"), "too large"));
  EXPECT_TRUE(mentions(refusal(&ConvShapeFlags::stride, "0"), "--stride"));
  EXPECT_TRUE(mentions(refusal(&ConvShapeFlags::stride, "1x2"), "DxHxW"));
  EXPECT_TRUE(mentions(refusal(&ConvShapeFlags::dilation, "9"), "larger than the padded input"));
  EXPECT_TRUE(mentions(refusal(&ConvShapeFlags::sets, "wan2"), "Did you mean 'wan22'"));
  ConvShapeFlags huge = sized();
  huge.sizes[0] = {"9000000000000000000"};
  EXPECT_TRUE(mentions(refusal_of([&] { conv_labels(huge); }), "overflows"));
}

TEST(ConvKernels, NamesBringTheirPeers) {
  EXPECT_EQ(selected_convs("fp32_as_fp4", Device::cuda), "bf16:+vendor, fp32_as_fp4:lowmm+vendor");
  EXPECT_EQ(selected_convs("torch_baseline,f8f8bf16_conv", Device::cuda),
            "bf16:+vendor, fp8_tensor:lowmm+vendor");
  EXPECT_EQ(selected_convs("portable/fp16,cudnn/fp8_tensor", Device::cuda),
            "fp16:portable, fp8_tensor:+vendor");
  EXPECT_EQ(selected_convs("torch_baseline,bf16", Device::cpu), "fp32:+vendor, bf16:lowmm");
  EXPECT_TRUE(mentions(refusal_of([] { selected_convs("fp8_row", Device::cpu); }), "fp8_tensor:fp8_row"));
  EXPECT_TRUE(
      mentions(refusal_of([] { selected_convs("cublas/bf16", Device::cuda); }), "lowmm, cudnn, portable"));
}

TEST(ConvCheck, FindsAWrongCornerAndAnUnwrittenOutput) {
  const auto machine = open_cpu(1);
  ConvFixture fixture(*machine, {1, 8, {9, 9, 9}, 4},
                      {.kernel = Conv3dKernel::parse("bf16"), .for_us = true});
  fixture.poison();
  EXPECT_TRUE(mentions(fixture.check().fault, "unwritten"));
  const Conv3d conv = fixture.packed_problem(fixture.rotation.copies - 1);
  conv3d(conv, machine->context());
  EXPECT_EQ(fixture.check().fault, "");
  core::store(conv.out.data, DType::bf16, 8 * conv.out.strides[3] + 3, 1000);
  EXPECT_TRUE(mentions(fixture.check().fault, "out[0, 3, 0, 8, 0] is 1000"));
}

TEST(ConvCommand, RecordsEveryKernelInBothLayouts) {
  const TemporaryFolder folder;
  for (const char* layout : {"ndhwc", "ncdhw"}) {
    std::vector<std::string> words = split(
        "bench conv --device cpu --threads 1 --samples 1 --kernels all --bench-quantize --fp4_block_size=64 "
        "--N 2 "
        "--D 3 --H 6 --W 7 --C 9 --K 5 --pad 2:0x1x1 --stride 1x2x1 --dilation 1x1x2 --layout",
        ' ');
    words.insert(words.end(), {layout, "--json", folder.path("run.json")});
    testing::internal::CaptureStdout();
    const ExitStatus status = dispatch({conv_command()}, words);
    const std::string table = testing::internal::GetCapturedStdout();
    ASSERT_EQ(status, kDone) << table;
    std::string ours;
    const Json record = Json::parse(folder.read("run.json"));
    for (const Json& row : record.at("results")) {
      EXPECT_EQ(row.at("op"), "conv");
      EXPECT_EQ(row.at("status"), "ok") << row;
      EXPECT_EQ(row.at("layout"), layout);
      EXPECT_EQ(row.at("implicit_m"), 2 * 3 * 3 * 5);
      EXPECT_EQ(row.at("implicit_k"), 9 * 27);
      if (row.at("provider") != "lowmm") continue;
      const std::string kernel = row.at("kernel");
      ours += kernel + " ";
      EXPECT_EQ(row.at("with_quantize"), kernel.starts_with("fp8"));
      EXPECT_EQ(row.value("fp4_block_size", 0), kernel == "fp32_as_fp4" ? 64 : 0);
    }
    EXPECT_EQ(ours, "bf16 fp16 fp8_tensor fp8_tensor:fp8_row fp32_as_bf16 fp32_as_fp4 tf32 ");
  }
}

TEST(ConvCommand, TimesOurFusedFormsBesideThePlainPeer) {
  const TemporaryFolder folder;
  for (const char* norm : {"rms", "group"}) {
    std::vector<std::string> words = split(
        "bench conv --device cpu --threads 1 --samples 1 --kernels bf16,fp8_tensor,fp32_as_bf16 --N 2 --D 3 "
        "--H 6 --W 7 --C 12 --K 5 --fused",
        ' ');
    words.insert(words.end(), {norm, "--json", folder.path("run.json")});
    testing::internal::CaptureStdout();
    const ExitStatus status = dispatch({conv_command()}, words);
    const std::string table = testing::internal::GetCapturedStdout();
    ASSERT_EQ(status, kDone) << table;
    const Json record = Json::parse(folder.read("run.json"));
    EXPECT_GE(record.at("results").size(), 3U);
    for (const Json& row : record.at("results")) {
      EXPECT_EQ(row.at("status"), "ok") << row;
      EXPECT_EQ(row.value("fused", ""), row.at("provider") == "lowmm" ? norm : "");
    }
  }
}

}  // namespace
}  // namespace lowmm::bench
