// The MoE layer, with its GEMMs on every back end that takes them.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "grouped/moe_rig.hpp"
#include "grouped/rig.hpp"
#include "plan/planner.hpp"
#include "support/call.hpp"
#include "support/gpu.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

// Which plans run: the first of each pair of back ends and way to fuse, or also of each variant that fuses.
enum class Depth : uint8_t { routes, skinny_variants, fused_kernels };

std::string variant_of(const Plan& plan, Depth depth) {
  std::string text = plan.describe();
  const planning::Schedule& schedule = plan.planned().schedule;
  const planning::MoeRoute route = schedule.find<planning::MoeLaunch>()->route;
  if (depth == Depth::skinny_variants && route.is_skinny()) return text;
  const size_t down = text.find("| ") + 2;
  std::string variant = fmt::format("{} {} {}", static_cast<int>(route.kind), text.substr(0, text.find(' ')),
                                    text.substr(down, text.find(' ', down) - down));
  if (depth != Depth::fused_kernels || route.is_skinny() || !route.activates()) return variant;
  const auto* launch = schedule.find<planning::HopperLaunch>();
  return fmt::format("{} {} {} {}", variant, static_cast<const void*>(launch->kernel), launch->cluster_m,
                     launch->split_k > 1);
}

class MoeCases : public DeviceTest {
 protected:
  void check(const MoeCase& problem, Depth depth = Depth::routes) {
    if (failed_enough()) return;
    const MoeRig rig(problem, GetParam());
    EXPECT_TRUE(rig.right_under(nullptr));
    std::set<std::string> seen;
    for (const MoePlan& plan : moe_plans(rig.layer(), rig.context())) {
      const bool first = seen.empty();
      routes_.insert(plan.planned().schedule.find<planning::MoeLaunch>()->route.kind);
      if (seen.insert(variant_of(plan, quick() ? Depth::routes : depth)).second && !first &&
          (!quick() || depth != Depth::routes) && !failed_enough()) {
        EXPECT_TRUE(rig.right_under(&plan));
      }
    }
  }

  // For lists that aim at GPU kernels, of which the CPU takes a sample.
  void check_on_gpu(const MoeCase& problem, Depth depth) {
    if (GetParam() == kGpu || ++turn_ % 7 == 0) check(problem, depth);
  }

  void expect_reached(planning::MoeRoute::Kind route, std::string_view backend) const {
    const bool available =
        why_unavailable(*std::ranges::find(backends(), backend, &Backend::name), GetParam()).empty();
    EXPECT_TRUE(routes_.contains(route) || !available || failed_enough());
  }

 private:
  std::set<planning::MoeRoute::Kind> routes_;
  int turn_ = 0;
};

TEST_P(MoeCases, EveryFormatOfActivations) {
  int turn = 0;
  for (const NamedFormat& format : formats()) {
    const std::string name(format.name);
    MoeCase problem{name, 5, 2, 3, 160, 136, Spread::partial};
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
  for (const char* kernel :
       {"bf16", "fp8_row", "fp8_group:fp8_block", "bf16:fp8_block", "bf16:int4_g128", "bf16:mxfp4",
        "bf16:nvfp4", "fp8_row:int4_g128", "fp8_group:int4_g128", "fp8_row:mxfp4"}) {
    check({.kernel = kernel, .top_k = 3, .experts = 3, .hidden = 1312, .width = 96, .packed = true});
    check({.kernel = kernel,
           .tokens = 40,
           .top_k = 2,
           .experts = 2,
           .hidden = 64,
           .width = 544,
           .act = Activation::swiglu_oai,
           .biases = true,
           .interleaved = true,
           .packed = true});
  }
}

TEST_P(MoeCases, EveryRouting) {
  for (const Spread spread : {Spread::random, Spread::one_expert, Spread::partial, Spread::none}) {
    check({"bf16", quick() ? 300 : 1100, 8, 1024, 16, 16, spread});
    check({"fp8_group:fp8_block", 140, 2, 5, 32, 32, spread});
    check({.kernel = "fp32",
           .tokens = 3,
           .top_k = 70,
           .experts = 9,
           .hidden = 9,
           .width = 7,
           .spread = spread,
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

TEST_P(MoeCases, SkinnyKernels) {
  std::vector<std::string> kernels{
      "bf16",           "fp16", "fp8_row", "fp8_group:fp8_block", "fp8_row:int4_g128", "fp8_group:int4z_g32",
      "fp8_group:mxfp4"};
  for (const char* weights :
       {"int4_g128", "int4_g64", "int4z_g128", "int4z_g32", "mxfp4", "nvfp4", "fp8_block", "int8_row"}) {
    for (const char* type : {"bf16", "fp16"}) kernels.push_back(fmt::format("{}:{}", type, weights));
  }
  Random random(6);
  for (const std::string& kernel : kernels) {
    // One token; several passes and batches; a panel that holds a part of K; and more slots than an MMA's
    // columns.
    for (MoeCase problem : {MoeCase{kernel, 1, 3, 6, 272, 144}, MoeCase{kernel, 21, 2, 3, 336, 304},
                            MoeCase{kernel, 9, 1, 2, 5008, 16}, MoeCase{kernel, 2, 12, 14, 48, 4112}}) {
      const Format activations = Kernel::parse(kernel).a;
      problem.x_format = !activations.scaled || random.one_in(3) ? activations.name() : "bf16";
      problem.spread = random.pick({Spread::random, Spread::random, Spread::partial, Spread::one_expert});
      problem.out_type = random.pick({DType::bf16, DType::f32});
      problem.packed = true;
      problem.cap = random.pick({0, 1, 3});
      problem.rows = kAlignedRows;
      check_on_gpu(with_any_options(problem, random), Depth::skinny_variants);
    }
  }
  expect_reached(planning::MoeRoute::skinny, "skinny");
  expect_reached(planning::MoeRoute::skinny_combined, "skinny");
}

TEST_P(MoeCases, GatheringAndActivatingTiles) {
  Random random(7);
  for (const char* kernel :
       {"bf16", "fp16:int4z_g32", "bf16:mxfp4", "fp8_group:fp8_block", "fp8_row", "int8_row", "fp8_tensor"}) {
    for (const int64_t tokens : {20, 90, 410}) {
      MoeCase problem{
          kernel, tokens, 2, 4, random.pick({208, 384}), 256, random.pick({Spread::random, Spread::partial})};
      problem.x_format = random.pick<std::string>({"bf16", std::string(Kernel::parse(kernel).a.name())});
      problem.packed = true;
      problem.cap = random.pick({0, 4});
      problem = with_any_options(problem, random);
      problem.interleaved = false;
      check_on_gpu(problem, Depth::fused_kernels);
    }
  }
  expect_reached(planning::MoeRoute::gathered, "tiled");
  expect_reached(planning::MoeRoute::activated, "tiled");
}

TEST_P(MoeCases, WideRowsUnderOneScale) {
  for (const int64_t width : {520, 4360}) {
    MoeCase problem{"fp8_row", 11, 2, 3, 32, width, Spread::partial};
    problem.packed = true;
    check(problem);
  }
}

// Experts of up to 8 rows, of up to 16 and of more, under each 4-bit dequantizer.
TEST_P(MoeCases, TilesForExpertsOfFewRows) {
  Random random(9);
  for (const char* kernel : {"bf16:int4_g128", "fp16:int4_g64", "bf16:int4_g32", "bf16:int4z_g128",
                             "fp16:int4z_g32", "bf16:mxfp4", "fp16:mxfp4", "bf16:nvfp4"}) {
    for (const int64_t tokens : {14, 30}) {
      MoeCase problem{kernel, tokens, 2, 4, 272, 128};
      problem.x_format = Kernel::parse(kernel).a.name();
      problem.packed = true;
      problem.cap = random.pick({0, 2});
      problem.biases = random.one_in(2);
      check_on_gpu(problem, Depth::fused_kernels);
    }
  }
}

TEST_P(MoeCases, ANanInOneExpertHarmsNoTokenThatDidNotTakeIt) {
  for (const char* kernel : {"bf16:int4_g128", "fp8_group:fp8_block", "fp8_row"}) {
    for (const int64_t tokens : {7, 150}) {
      MoeCase problem{kernel, tokens, 2, 4, 128, 128};
      problem.packed = problem.biases = problem.nan_expert = true;
      check(problem);
    }
  }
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
                   .packed = true,
                   .from_logits = true},
                  kGpu);
    const Tensor workspace = raw_memory(kGpu, moe_workspace_bytes(first.layer()));
    const std::function<void()> replay = gpu::capture([&] {
      for (int call = 0; call < 6; ++call) {
        moe((call % 2 == 0 ? first : second).layer(),
            {.stream = gpu::stream(), .workspace = workspace.span(), .max_sms = call % 3 == 1 ? 2 : 0});
      }
    });
    for (const Spread spread : {Spread::random, Spread::none, Spread::one_expert, Spread::partial}) {
      for (MoeRig* rig : {&first, &second}) {
        rig->route(spread, 7);
        rig->reset_out();
      }
      replay();
      EXPECT_TRUE(first.out_is_right()) << kernel;
      EXPECT_TRUE(second.out_is_right()) << kernel;
    }
  }
}

// Its results pass 128 MiB, so the down GEMM takes half of its columns at a time.
TEST_P(GpuOnly, ALargeLayerInPartsIsTheLayerInOne) {
  if (quick() || !why_unavailable(*std::ranges::find(backends(), "tiled", &Backend::name), kGpu).empty())
    return;
  constexpr int64_t kTokens = 3700;
  constexpr int64_t kFewerTokens = 3400;
  constexpr int64_t kHidden = 2320;
  const Tensor x(kGpu, DType::bf16, {kTokens, kHidden});
  x.fill(normal(1, 0.04F));
  const Tensor logits(kGpu, DType::f32, {kTokens, 12});
  logits.fill(normal(2));
  const Tensor bias(kGpu, DType::f32, {12, kHidden});
  bias.fill(normal(3));
  const Tensor out(kGpu, DType::bf16, {kTokens, kHidden});
  for (const char* name : {"bf16:int4_g128", "fp8_group:fp8_block", "fp8_row"}) {
    const Kernel kernel = Kernel::parse(name);
    const OwnedOperand gate_up(kGpu, kernel.w, {12, 256, kHidden});
    const OwnedOperand down(kGpu, kernel.w, {12, kHidden, 128});
    gate_up.fill(random_contents(kernel.w, 4));
    down.fill(random_contents(kernel.w, 5));
    const PackedOperand packed_gate_up(gate_up.operand(), kernel.a);
    const PackedOperand packed_down(down.operand(), kernel.a);
    Moe layer{.x = {x.view()},
              .gate_up = packed_gate_up.operand,
              .down = name == std::string_view("fp8_row") ? Operand(down.operand()) : packed_down.operand,
              .out = out.view(),
              .options = {.activations = kernel.a, .down_bias = bias.view(), .residual = x.view()},
              .logits = logits.view(),
              .routing = {.top_k = 8}};
    const auto result = [&](int parts) {
      const Plan plan = moe_plan(layer, "activates=1 |");
      EXPECT_EQ(std::get<planning::MoeLaunch>(plan.planned().schedule.launches.back().kind).part + 1, parts);
      out.poison();
      with_workspace(kGpu, context_for(kGpu), plan.workspace_bytes(),
                     [&](const Context& context) { moe(layer, context, &plan); });
      return out.values();
    };
    const std::vector<float> actual = result(2);
    layer.x.data.shape = layer.out.shape = layer.options.residual.shape = {kFewerTokens, kHidden};
    layer.logits.shape = {kFewerTokens, 12};
    const std::vector<float> expected = result(1);
    double errors = 0;
    double values = 0;
    for (int64_t i = 0; i < kFewerTokens * kHidden; ++i) {
      errors += std::pow(actual[i] - expected[i], 2);
      values += std::pow(expected[i], 2);
    }
    EXPECT_LT(std::sqrt(errors / values), 2e-3) << name;
  }
}

}  // namespace
}  // namespace lowmm::test
