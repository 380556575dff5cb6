// Convolutions whose results are known without any reference, under every plan of a device.
#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <string>
#include <thread>

#include "conv/expectation.hpp"
#include "support/gpu.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

constexpr Three kOne{1, 1, 1};

Pattern listed(const std::vector<float>& values) {
  return
      [values](int64_t /*row*/, int64_t column) { return column < std::ssize(values) ? values[column] : 0; };
}

// A quick run takes only the best plan of each route, which the words before the tile name.
std::vector<Conv3dPlan> plans_of(const ConvRig& rig) {
  std::set<std::string> routes;
  std::vector<Conv3dPlan> plans;
  for (const Conv3dPlan& plan : rig.plans("")) {
    const std::string words = plan.describe();
    if (!quick() || routes.insert(words.substr(0, words.find(" tile="))).second) plans.push_back(plan);
  }
  return plans;
}

class ConvAnswers : public DeviceTest {
 protected:
  static void expect(const ConvRig& rig, const std::vector<float>& values) {
    for (const Conv3dPlan& plan : plans_of(rig)) {
      EXPECT_TRUE(same_values(rig.out.values(rig.run(&plan)), values, std::ssize(values)))
          << text(rig.problem) << " | " << plan.describe();
    }
  }

  // The operands of FP4, read through an identity filter. The global scale is 1.
  static void expect_fp4(int block, const std::vector<float>& x, std::vector<float> operands) {
    const ConvRig rig({.kernel = "fp32_as_fp4",
                       .channels = 32,
                       .filters = 32,
                       .input = kOne,
                       .window = kOne,
                       .pad_before = {},
                       .pad_after = {},
                       .fp4_block_size = block,
                       .out_type = DType::f32},
                      GetParam());
    rig.x.fill(listed(x));
    rig.filter.fill([](int64_t row, int64_t column) { return row == column ? 1.0F : 0.0F; });
    rig.act_amax.fill(constant(2688));
    operands.resize(32);
    expect(rig, operands);
  }
};

TEST_P(ConvAnswers, OnesCountTheTapsInsideTheInput) {
  for (const Conv3dKernel& kernel : conv3d_kernels()) {
    const ConvRig rig({.kernel = std::string(kernel.name),
                       .channels = 64,
                       .filters = 1,
                       .input = {3, 1, 2},
                       .pad_before = {2, 1, 1},
                       .pad_after = {0, 1, 1},
                       .out_type = DType::f32},
                      GetParam());
    rig.fill_with_ones();
    expect(rig, {128, 128, 256, 256, 384, 384});
  }
}

TEST_P(ConvAnswers, TheFilterIsNotFlipped) {
  const ConvRig rig({.channels = 1,
                     .filters = 1,
                     .input = {1, 1, 6},
                     .window = {1, 1, 2},
                     .stride = {1, 1, 2},
                     .dilation = {1, 1, 3},
                     .pad_before = {0, 0, 1},
                     .pad_after = {0, 0, 2}},
                    GetParam());
  rig.x.fill(listed({1, 2, 3, 4, 5, 6}));
  rig.filter.fill(listed({10, 1}));
  expect(rig, {3, 25, 40});
}

TEST_P(ConvAnswers, Fp4TiesGoToTheEvenCode) {
  expect_fp4(16, {6, 0.25F, 0.75F, 1.25F, 1.75F, 2.5F, 3.5F, 5, -2.5F, -0.26F},
             {6, 0, 1, 1, 2, 2, 4, 4, -2, -0.5F});
}

TEST_P(ConvAnswers, Fp4ScalesAreTheStandardCast) {
  expect_fp4(16, {6 * 1.0625F}, {6});            // a tie, which goes down to 1
  expect_fp4(16, {6 * 0x3p-9F}, {6 * 0x3p-9F});  // a subnormal scale
  expect_fp4(16, {6 * 0x1p-11F}, {0});           // a scale of 0
  expect_fp4(16, {-1e30F, 448}, {-2688, 448});   // past the activations' amax
}

TEST_P(ConvAnswers, AnFp4BlockHasItsOwnScale) {
  std::vector<float> x(17);
  x[0] = 48;
  x[16] = 1.5F;
  expect_fp4(16, x, x);
  expect_fp4(32, x, {48});
}

// The third tap of channel 5 is column 17, so it escapes the first block's large value.
TEST_P(ConvAnswers, Fp4BlocksRunThroughTapsAndThenChannels) {
  const ConvRig rig({.kernel = "fp32_as_fp4",
                     .channels = 6,
                     .filters = 1,
                     .input = {1, 1, 3},
                     .window = {1, 1, 3},
                     .pad_before = {},
                     .pad_after = {},
                     .fp4_block_size = 16,
                     .out_type = DType::f32},
                    GetParam());
  rig.fill_with_ones();
  rig.act_amax.fill(constant(2688));
  rig.x.fill([](int64_t /*row*/, int64_t column) { return column == 0 ? 48.0F : 1.5F; });
  expect(rig, {48 + 2 * 1.5F});
}

TEST_P(ConvAnswers, AnAmaxOfZeroGivesZeros) {
  const ConvRig rig({.kernel = "fp32_as_fp4", .filters = 1, .input = {1, 1, 2}}, GetParam());
  rig.act_amax.fill(constant(0));
  expect(rig, {0, 0});
}

TEST_P(ConvAnswers, ValuesThatAreNotFiniteReachOnlyTheirWindows) {
  for (const char* kernel : {"bf16", "fp8_tensor", "fp32_as_bf16", "fp32_as_fp4", "tf32"}) {
    for (const float bad :
         {std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity()}) {
      const ConvRig rig({.kernel = kernel, .channels = 19, .filters = 2, .input = {1, 1, 9}}, GetParam());
      rig.x.fill([bad](int64_t /*row*/, int64_t column) { return column == 13 ? bad : 1.0F; });
      const ConvExpectation expectation(rig);
      for (const Conv3dPlan& plan : plans_of(rig)) EXPECT_TRUE(expectation.met_under(&plan));
    }
  }
}

// Rounding would give 1 in BF16, and cutting off would give 1 + 2^-10 in TF32.
TEST_P(ConvAnswers, Fp32KeepsTheBitsOfTf32RoundedToNearest) {
  const float value = 1 + 0x1p-9F - 0x1p-14F;
  for (const VolumeLayout& layout : {kNdhwc, kNcdhw}) {
    const ConvRig rig({.kernel = "tf32",
                       .channels = 32,
                       .filters = 16,
                       .input = {1, 1, 8},
                       .window = {1, 1, 1},
                       .pad_before = {},
                       .pad_after = {},
                       .out_type = DType::f32,
                       .x = layout},
                      GetParam());
    rig.x.fill(constant(value));
    rig.filter.fill(constant(value));
    for (const Conv3dPlan& plan : plans_of(rig)) {
      EXPECT_TRUE(same_values(rig.out.values(rig.run(&plan)), std::vector<float>(16 * 8, 32 * value * value),
                              8, 0x1p-12))
          << plan.describe();
    }
  }
}

TEST_P(ConvAnswers, EmptyOutputsReturnAtOnce) {
  for (const ConvCase& problem : {ConvCase{.batch = 0}, ConvCase{.filters = 0, .packed = Packed::for_this}}) {
    const ConvRig rig(problem, GetParam());
    EXPECT_TRUE(all_poison(rig.run(nullptr)));
  }
}

TEST_P(ConvAnswers, RunsRepeatBitForBitFromSeveralThreads) {
  const ConvCase problem{.kernel = "fp32_as_bf16", .channels = 40, .filters = 70, .out_type = DType::f32};
  const Bytes first = ConvRig(problem, GetParam()).run(nullptr);
  std::array<Bytes, 3> others;
  {
    std::vector<std::jthread> threads;
    threads.reserve(others.size());
    for (Bytes& other : others)
      threads.emplace_back([&] { other = ConvRig(problem, GetParam()).run(nullptr); });
  }
  for (const Bytes& other : others) EXPECT_TRUE(other == first);
}

LOWMM_ON_EVERY_DEVICE(ConvAnswers);

TEST_P(GpuOnly, AGraphReplaysAConvolutionOnNewValues) {
  for (const Conv3dKernel& kernel : conv3d_kernels()) {
    const ConvRig rig({.kernel = std::string(kernel.name), .channels = 24, .x = kNcdhw, .out = kNcdhw}, kGpu);
    for (const Conv3dPlan& plan : plans_of(rig)) {
      const Tensor workspace = raw_memory(kGpu, plan.workspace_bytes());
      const auto replay = gpu::capture([&] { conv3d(rig.conv(), {gpu::stream(), workspace.span()}, &plan); });
      rig.x.fill(normal(plan.describe().size()));
      const ConvExpectation expectation(rig);
      replay();
      EXPECT_TRUE(expectation.met_by(rig.out.image())) << plan.describe();
    }
  }
}

}  // namespace
}  // namespace lowmm::test
