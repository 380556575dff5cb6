// Plans through the public API, and the short forms of valid calls.
#include "gemm/expectation.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

using Plans = DeviceTest;

TEST_P(Plans, NeedNoData) {
  const Rig rig({"fp8_row", 40, 136, 272}, GetParam());
  Gemm outline = rig.gemm();
  outline.a.data.data = outline.a.scales.data = outline.w.data.data = outline.w.scales.data =
      outline.out.data = nullptr;
  EXPECT_EQ(workspace_bytes(outline), workspace_bytes(rig.gemm()));
  const Plan planned = plan(outline);
  EXPECT_TRUE(Expectation(rig).met_under(&planned));
}

TEST_P(Plans, AreForcedByTheirText) {
  const Rig rig({"bf16", 40, 136, 272}, GetParam());
  const std::vector<Plan> all = plans(rig.gemm());
  EXPECT_EQ(plan(rig.gemm()).describe(), all.front().describe());
  for (const Plan& each : all) EXPECT_EQ(plan(rig.gemm(), each.describe()).describe(), each.describe());
  EXPECT_TRUE(refuses([&] { plan(rig.gemm(), "fastest"); }, "plan", "fastest"));
}

TEST_P(Plans, ServeOnlyTheirProblem) {
  const GemmCase planned_for{.m = 4, .n = 16, .k = 32, .cap = 1};
  const Plan planned = [&] {
    const Rig rig(planned_for, GetParam());
    return plan(rig.gemm(), {}, rig.context());
  }();
  const auto refused = [&](const GemmCase& other, std::string_view words) {
    const Rig rig(other, GetParam());
    const testing::AssertionResult result =
        refuses([&] { gemm(rig.gemm(), rig.context(), &planned); }, "plan", words);
    return result && !rig.out().untouched() ? testing::AssertionFailure() << "the output was written"
                                            : result;
  };
  EXPECT_TRUE(refused({.m = 5, .n = 16, .k = 32, .cap = 1},
                      "M = 4, N = 16, K = 32, but this problem has B = 1, M = 5"));
  EXPECT_TRUE(refused({.kernel = "fp16", .m = 4, .n = 16, .k = 32, .cap = 1}, "other formats"));
  EXPECT_TRUE(refused({.m = 4, .n = 16, .k = 32, .cap = 1, .w = {.offset = 1}}, "alignment"));
  if (GetParam() == kGpu) {
    EXPECT_TRUE(refused({.m = 4, .n = 16, .k = 32, .cap = 2}, "another cap"));
  }
  EXPECT_TRUE(Expectation(Rig(planned_for, GetParam())).met_under(&planned));
}

TEST_P(Plans, OneWorkspaceServesEverySmallerM) {
  const auto outline = [](int64_t m) {
    return Gemm{{{nullptr, DType::bf16, {m, 8192}, {}, GetParam()}},
                {{nullptr, DType::bf16, {1000, 8192}, {}, GetParam()}},
                {nullptr, DType::bf16, {m, 1000}, {}, GetParam()}};
  };
  size_t most_so_far = 0;
  for (int64_t m = 1; m < 20000; m += 1 + m / 3) {
    for (const Plan& each : plans(outline(m))) most_so_far = std::max(most_so_far, each.workspace_bytes());
    ASSERT_GE(workspace_bytes(outline(m)), most_so_far) << "M = " << m;
    ASSERT_LE(workspace_bytes(outline(m)), size_t{32} << 20) << "M = " << m;
  }
}

LOWMM_ON_EVERY_DEVICE(Plans);

// An overload would break programs that pass a list in braces, or that take these functions' addresses.
TEST(PlanFunctions, HaveNoOverloads) {
  const View matrix{nullptr, DType::bf16, {2, 2}};
  const MutableView out{nullptr, DType::bf16, {2, 2}};
  const auto [best, all, bytes] = std::tuple(&plan, &plans, &workspace_bytes);
  EXPECT_EQ(all({.a = {matrix}, .w = {matrix}, .out = out}, {}).front().describe(),
            best({{matrix}, {matrix}, out}, {}, {}).describe());
  EXPECT_EQ(bytes({{matrix}, {matrix}, out}), 0);
}

TEST(ForcedPlans, StillRunWhereTheBatchComesToShareItsWeights) {
  GemmCase problem{.m = 8, .n = 8, .k = 512, .batch = 2, .out_type = DType::f32};
  const Plan forced = plan(Rig(problem, kCpu).gemm(), "reference");
  problem.shared = Shared::w;
  const Rig rig(problem, kCpu);
  const Plan own = plan(rig.gemm(), "reference");
  EXPECT_TRUE(rig.run(&forced) == rig.run(&own));
  EXPECT_FALSE(rig.run(&forced) == rig.run(nullptr));
}

using ShortForms = DeviceTest;

TEST_P(ShortForms, OfScalesGiveTheSameBits) {
  const Rig rig({.kernel = "fp8_row:fp8_tensor",
                 .m = 5,
                 .n = 9,
                 .k = 32,
                 .batch = 2,
                 .shared = Shared::scales,
                 .factors = {.pad = 1}},
                GetParam());
  const Bytes expected = rig.run(nullptr);
  const Tensor workspace = raw_memory(GetParam(), workspace_bytes(rig.gemm()));
  for (const Dims& shape : {Dims{}, Dims{1}, Dims{1, 1, 1}}) {
    Gemm call = rig.gemm();
    call.a.scales.shape = {5};
    call.a.scales.strides = {2};
    call.w.scales.shape = shape;
    call.w.scales.strides = {};
    rig.reset_out();
    gemm(call, {rig.context().stream, workspace.span()});
    EXPECT_TRUE(rig.out().image() == expected) << testing::PrintToString(shape);
  }
}

TEST_P(ShortForms, ColumnRangesOfOneBufferDoNotOverlap) {
  const Tensor both(GetParam(), DType::bf16, {3, 48});
  const Tensor w(GetParam(), DType::bf16, {16, 32});
  both.fill(constant(1));
  w.fill(constant(2));
  auto* const first = static_cast<uint16_t*>(both.view().data);
  const auto call = [&](int64_t out_column) {
    const Gemm problem{{{first, DType::bf16, {3, 32}, {48, 1}, GetParam()}},
                       {w.view()},
                       {first + out_column, DType::bf16, {3, 16}, {48, 1}, GetParam()}};
    const Tensor workspace = raw_memory(GetParam(), workspace_bytes(problem));
    gemm(problem, {context_for(GetParam()).stream, workspace.span()});
  };
  for (const int64_t column : {31, 33}) EXPECT_TRUE(refuses([&] { call(column); }, "out", "overlaps a "));
  call(32);
  const std::vector<float> values = both.values();
  for (size_t i = 0; i < values.size(); ++i) ASSERT_EQ(values[i], i % 48 < 32 ? 1 : 64) << i;
}

LOWMM_ON_EVERY_DEVICE(ShortForms);

}  // namespace
}  // namespace lowmm::test
