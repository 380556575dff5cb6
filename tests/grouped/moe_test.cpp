// The MoE layer, with its GEMMs on every back end that takes them.
#include <algorithm>
#include <cmath>
#include <set>

#include "grouped/moe_rig.hpp"
#include "grouped/rig.hpp"
#include "support/call.hpp"
#include "support/gpu.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

// The first word of each GEMM's plan.
std::string backends_of(const Plan& plan) {
  const std::string text = plan.describe();
  const size_t down = text.find("| ") + 2;
  return text.substr(0, text.find(' ')) + text.substr(down, text.find(' ', down) - down);
}

class MoeCases : public DeviceTest {
 protected:
  static void check(const MoeCase& problem) {
    if (failed_enough()) return;
    const MoeRig rig(problem, GetParam());
    EXPECT_TRUE(rig.right_under(nullptr));
    std::set<std::string> seen;
    for (const MoePlan& plan : moe_plans(rig.layer(), rig.context())) {
      const bool first = seen.empty();
      if (seen.insert(backends_of(plan)).second && !first && !quick()) {
        EXPECT_TRUE(rig.right_under(&plan));
      }
    }
  }
};

TEST_P(MoeCases, EveryFormatOfActivations) {
  int turn = 0;
  for (const NamedFormat& format : formats()) {
    const std::string name(format.name);
    MoeCase problem{name, 5, 2, 3, 160, 136, Routing::partial};
    problem.interleaved = problem.packed = ++turn % 2 == 0;
    check(problem);
    problem.x_format = name;  // quantized already
    problem.out_type = DType::f32;
    problem.hidden = 45;
    problem.width = 35;
    check(problem);
  }
}

TEST_P(MoeCases, TheKernelsOfModels) {
  for (const char* kernel : {"bf16", "fp8_row", "fp8_group:fp8_block", "bf16:fp8_block", "bf16:int4_g128",
                             "bf16:mxfp4", "bf16:nvfp4", "fp8_row:int4_g128"}) {
    check({.kernel = kernel, .top_k = 3, .experts = 3, .hidden = 1312, .width = 96, .packed = true});
    check({.kernel = kernel,
           .tokens = 40,
           .top_k = 2,
           .experts = 2,
           .hidden = 64,
           .width = 544,
           .clamped = true,
           .interleaved = true,
           .packed = true});
  }
}

TEST_P(MoeCases, EveryRouting) {
  for (const Routing routing : {Routing::random, Routing::one_expert, Routing::partial, Routing::none}) {
    check({"bf16", quick() ? 300 : 1100, 8, 1024, 16, 16, routing});
    check({"fp8_group:fp8_block", 140, 2, 5, 32, 32, routing});
    check({.kernel = "fp32",
           .tokens = 3,
           .top_k = 70,
           .experts = 9,
           .hidden = 9,
           .width = 7,
           .routing = routing,
           .x_format = "fp32",
           .out_type = DType::f32,
           .accumulate = true,
           .cap = 1});
  }
  check({"bf16", 50, 4, kMaxExperts, 8, 8});
}

TEST_P(MoeCases, AnyLayer) {
  Random random(5);
  for (int draw = 0; draw < (quick() ? 8 : 60); ++draw) check(any_moe_case(random, draw % 2 == 0 ? 1 : 8));
}

// Gate 8 is cut to 7 and up -8 to -7; two rows of the result are then summed, and the bias is added.
TEST_P(MoeCases, TheClampedFormIsGptOsss) {
  const auto filled = [](DType type, const Dims& shape, const Pattern& pattern) {
    Tensor tensor(GetParam(), type, shape);
    tensor.fill(pattern);
    return tensor;
  };
  const Tensor x = filled(DType::f32, {1, 8}, constant(1));
  const Tensor ids(GetParam(), DType::i32, {1, 1});
  write_integers(ids, {0});
  const Tensor weights = filled(DType::f32, {1, 1}, constant(0.5F));
  const Tensor gate_up = filled(DType::f32, {1, 4, 8},
                                [](int64_t row, int64_t /*column*/) { return row % 2 == 0 ? 1.0F : -1.0F; });
  const Tensor down = filled(DType::f32, {1, 8, 2}, constant(1));
  const Tensor bias = filled(DType::f32, {1, 8}, constant(4));
  const Tensor out(GetParam(), DType::f32, {1, 8});
  const Moe layer{{x.view()},
                  ids.view(),
                  weights.view(),
                  {gate_up.view()},
                  {down.view()},
                  out.view(),
                  {.swiglu = Swiglu::clamped, .interleaved = true, .down_bias = bias.view()}};
  with_workspace(GetParam(), context_for(GetParam()), moe_workspace_bytes(layer),
                 [&](const Context& context) { moe(layer, context); });
  const float activated = 7 / (1 + std::exp(-1.702F * 7)) * (-7 + 1);
  EXPECT_TRUE(same_values(out.values(), std::vector<float>(8, 0.5F * (2 * activated + 4)), 8, 2e-6));
}

TEST_P(MoeCases, OneWorkspaceServesFewerTokensAndRunsRepeatExactly) {
  const MoeRig rig({"fp8_group:fp8_block", 200, 4, 6, 128, 128}, GetParam());
  Moe layer = rig.layer();
  const Tensor workspace = raw_memory(GetParam(), moe_workspace_bytes(layer));
  Context context = rig.context();
  context.workspace = workspace.span();
  moe(layer, context);
  const Bytes first = rig.out().image();
  for (int run = 0; run < (GetParam() == kGpu && !quick() ? 30 : 2); ++run) {
    rig.reset_out();
    moe(layer, context);
    ASSERT_TRUE(rig.out().image() == first);
  }
  for (const int64_t tokens : {199, 1, 0}) {
    layer.x.data.shape[0] = layer.topk_ids.shape[0] = layer.topk_weights.shape[0] = layer.out.shape[0] =
        tokens;
    EXPECT_LE(moe_workspace_bytes(layer), workspace.span().size());
    moe(layer, context);
    EXPECT_TRUE(rig.out_is_right());
  }
}

// Each expert gives 64 x 8 x silu(16) x 16 = 131072, and the two routing weights are 1/16 each.
TEST_P(MoeCases, AnFp16ExpertMayPassItsRangeBeforeTheRoutingWeight) {
  const auto filled = [](DType type, const Dims& shape, float value) {
    Tensor tensor(GetParam(), type, shape);
    tensor.fill(constant(value));
    return tensor;
  };
  const Tensor x = filled(DType::f16, {3, 64}, 1);
  const Tensor ids(GetParam(), DType::i32, {3, 2});
  ids.restore(Bytes(ids.image().size()));
  const Tensor weights = filled(DType::f32, {3, 2}, 1.0F / 16);
  const Tensor gate_up = filled(DType::f16, {2, 128, 64}, 0.25F);
  const Tensor down = filled(DType::f16, {2, 64, 64}, 8);
  const Tensor out(GetParam(), DType::f16, {3, 64});
  const Moe layer{{x.view()}, ids.view(), weights.view(), {gate_up.view()}, {down.view()}, out.view()};
  for (const Plan& plan : moe_plans(layer)) {
    out.poison();
    with_workspace(GetParam(), context_for(GetParam()), plan.workspace_bytes(),
                   [&](const Context& context) { moe(layer, context, &plan); });
    ASSERT_TRUE(same_values(out.values(), std::vector<float>(3 * 64, 16384), 64)) << plan.describe();
  }
}

TEST_P(MoeCases, APlanIsForcedByItsOwnText) {
  const MoeRig rig({"bf16", 4, 2, 3, 64, 64}, GetParam());
  for (const MoePlan& listed : moe_plans(rig.layer()))
    EXPECT_EQ(moe_plan(rig.layer(), listed.describe()).describe(), listed.describe());
  const std::string both = GetParam() == kGpu ? "naive" : "reference";
  EXPECT_EQ(moe_plan(rig.layer(), both).describe(), both + " | " + both);
}

LOWMM_ON_EVERY_DEVICE(MoeCases);

// The calls share a workspace, so a kernel that started too early would meet another routing's rows.
TEST_P(GpuOnly, RoutingChangesBetweenReplaysOfLayersInAChain) {
  for (const char* kernel : {"bf16:int4_g128", "fp8_group:fp8_block", "nvfp4"}) {
    MoeRig first({.kernel = kernel,
                  .tokens = 70,
                  .top_k = 2,
                  .experts = 8,
                  .hidden = 256,
                  .width = 128,
                  .packed = true},
                 kGpu);
    MoeRig second({.kernel = kernel,
                   .tokens = 2,
                   .top_k = 3,
                   .experts = 8,
                   .hidden = 256,
                   .width = 128,
                   .packed = true},
                  kGpu);
    const Tensor workspace = raw_memory(kGpu, moe_workspace_bytes(first.layer()));
    const std::function<void()> replay = gpu::capture([&] {
      for (int call = 0; call < 6; ++call) {
        moe((call % 2 == 0 ? first : second).layer(),
            {.stream = gpu::stream(), .workspace = workspace.span(), .max_sms = call % 3 == 1 ? 2 : 0});
      }
    });
    for (const Routing routing : {Routing::random, Routing::none, Routing::one_expert, Routing::partial}) {
      for (MoeRig* rig : {&first, &second}) {
        rig->route(routing, 7);
        rig->reset_out();
      }
      replay();
      EXPECT_TRUE(first.out_is_right()) << kernel;
      EXPECT_TRUE(second.out_is_right()) << kernel;
    }
  }
}

}  // namespace
}  // namespace lowmm::test
