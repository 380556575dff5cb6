// Groups at sizes that only a GPU takes in a test's time. The operands are filled on the device.
#include <algorithm>
#include <chrono>

#include "core/codec.hpp"
#include "grouped/rig.hpp"
#include "support/call.hpp"
#include "support/gpu.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

constexpr std::byte kOne{0x38};  // in E4M3
constexpr std::byte kTwo{0x40};

class LargeGroups : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    if (quick() || gpu::free_bytes() < (size_t{8} << 30)) GTEST_SKIP() << "needs a full run and 8 GiB";
  }

  Operand ones(const Dims& shape) {
    scales_.emplace_back(kGpu, DType::f32, Dims{}).fill(constant(1));
    buffers_.emplace_back(kGpu, dense_bytes(DType::e4m3, shape), true).fill(kOne);
    return {{buffers_.back().data(), DType::e4m3, shape, {}, kGpu},
            Format::parse("fp8_tensor"),
            scales_.back().view()};
  }

  std::vector<Buffer> buffers_;
  std::vector<Tensor> scales_;
};

// The last expert holds twos, where a wrapped offset would find ones.
TEST_P(LargeGroups, ReachTheLastOf256ExpertsPast2To31) {
  constexpr int64_t kN = 4096;
  constexpr int64_t kK = 6144;
  Integers counts(256);
  counts.front() = counts.back() = 1;
  const Tensor sizes = integers(kGpu, DType::i32, counts);
  const Tensor out(kGpu, DType::f32, {2, kN});
  const GroupedGemm problem{ones({2, kK}), ones({256, kN, kK}), out.view(), {.values = sizes.view()}};
  gpu::fill(buffers_.back().data() + 255 * kN * kK, kTwo, kN * kK);
  std::vector<float> expected(kN, kK);
  expected.resize(2 * kN, 2 * kK);
  for (const GroupedPlan& plan : grouped_plans(problem)) {
    out.poison();
    with_workspace(kGpu, context_for(kGpu), plan.workspace_bytes(),
                   [&](const Context& context) { grouped_gemm(problem, context, &plan); });
    EXPECT_TRUE(same_values(out.values(), expected, kN)) << plan.describe();
  }
}

// Were each group as tall as all of them, their tiles could not be counted in 32 bits.
TEST_P(LargeGroups, ManyRowsOfManyExpertsReachTheLast) {
  constexpr int64_t kRows = 140000;
  constexpr int64_t kN = 4096;
  constexpr int64_t kK = 128;
  Integers counts(1024, kRows / 1024);
  counts.back() += kRows % 1024;
  const Tensor sizes = integers(kGpu, DType::i32, counts);
  const Buffer out(kGpu, dense_bytes(DType::bf16, {kRows, kN}), true);
  const GroupedGemm problem{ones({kRows, kK}),
                            ones({1024, kN, kK}),
                            {out.data(), DType::bf16, {kRows, kN}, {}, kGpu},
                            {.values = sizes.view()}};
  gpu::fill(buffers_.back().data() + 1023 * kN * kK, kTwo, kN * kK);
  with_workspace(kGpu, context_for(kGpu), grouped_workspace_bytes(problem),
                 [&](const Context& context) { grouped_gemm(problem, context); });
  const int64_t last_group = kRows - counts.back();
  for (const int64_t row : {int64_t{0}, last_group - 1, last_group, kRows - 1}) {
    const Bytes bytes = out.read(2 * row * kN, 2 * kN);
    for (int64_t column = 0; column < kN; ++column)
      ASSERT_EQ(core::load(bytes.data(), DType::bf16, column), row < last_group ? kK : 2 * kK)
          << "row " << row;
  }
}

TEST_P(LargeGroups, AReplayWithOneRowCostsAFractionOfThatWithAll) {
  constexpr int64_t kDim = 4096;
  const Tensor sizes = integers(kGpu, DType::i32, {kDim, kDim});
  const Buffer out(kGpu, dense_bytes(DType::bf16, {2 * kDim, kDim}), true);
  const GroupedGemm problem{ones({2 * kDim, kDim}),
                            ones({2, kDim, kDim}),
                            {out.data(), DType::bf16, {2 * kDim, kDim}, {}, kGpu},
                            {.values = sizes.view()}};
  const Tensor workspace = raw_memory(kGpu, grouped_workspace_bytes(problem));
  const std::function<void()> replay = gpu::capture([&] {
    for (int call = 0; call < 8; ++call)
      grouped_gemm(problem, {.stream = gpu::stream(), .workspace = workspace.span()});
  });
  // The least of many, since other work may share the GPU.
  const auto least_time = [&] {
    auto least = std::chrono::steady_clock::duration::max();
    for (int trial = 0; trial < 20; ++trial) {
      const auto start = std::chrono::steady_clock::now();
      replay();
      gpu::wait();
      least = std::min(least, std::chrono::steady_clock::now() - start);
    }
    return least.count();
  };
  const auto all_rows = least_time();
  write_integers(sizes, {1, 0});
  EXPECT_LT(least_time(), all_rows / 2);
}

INSTANTIATE_TEST_SUITE_P(, LargeGroups, testing::Values(kGpu), testing::PrintToStringParamName());

}  // namespace
}  // namespace lowmm::test
