// An expert layer's steps and schedules, against descriptions of GPUs, and how its skinny kernel deals work.
#include <gtest/gtest.h>

#include <set>

#include "core/window.hpp"
#include "cuda/skinny/dealing.hpp"
#include "lowmm/registry.hpp"
#include "plan/known_devices.hpp"
#include "plan/pieces.hpp"
#include "plan/planner.hpp"
#include "support/random.hpp"

namespace lowmm::test {
namespace {

using planning::ExpertLaunch;
using planning::kH100;
using planning::MoeTraits;
using planning::Schedule;

struct Model {
  int experts;
  int top_k;
  int64_t hidden;
  int64_t width;
};

constexpr Model kQwen{128, 8, 2048, 768};

// With packed weights.
core::MoeProblem problem_of(const Kernel& kernel, const Model& model, int tokens) {
  planning::Pieces pieces(nullptr);
  const auto weights = [&](int64_t rows, int64_t k) {
    core::Matrix matrix = core::read_only(pieces.matrix(kernel.w, rows, k));
    matrix.packing = core::gpu_packing(kernel.w.element);
    return matrix;
  };
  core::MoeProblem problem{};
  problem.x = core::read_only(pieces.matrix({DType::bf16}, tokens, model.hidden));
  problem.choices.tokens = tokens;
  problem.choices.top_k = problem.choices.slots = model.top_k;
  problem.choices.experts = model.experts;
  problem.gate_up = weights(2 * model.width, model.hidden);
  problem.down = weights(model.hidden, model.width);
  problem.activations = kernel.a;
  problem.act = core::ActivationRule::of({Activation::silu_mul});
  problem.device = {Device::cuda};
  return problem;
}

MoeTraits traits_of(std::string_view kernel, const Model& model, int tokens) {
  const core::MoeProblem problem = problem_of(Kernel::parse(kernel), model, tokens);
  return planning::traits_of(problem, planning::steps_of(problem, {}, nullptr), 0);
}

TEST(MoeSteps, FuseTheCommonQuantizersOnAGpuAndKeepRowsAligned) {
  for (const NamedFormat& named : formats()) {
    const planning::MoeSteps steps =
        planning::steps_of(problem_of({named.format, {DType::bf16}}, {4, 2, 100, 37}, 5), {}, nullptr);
    const std::set<std::string_view> fused{"fp32",     "bf16",      "fp16",     "fp8_row",
                                           "e5m2_row", "fp8_group", "fp8_block"};
    EXPECT_EQ(steps.quantize_tokens.has_value(), !fused.contains(named.name)) << named.name;
    EXPECT_EQ(steps.quantize_rows.has_value(), !fused.contains(named.name)) << named.name;
    for (const core::GroupedProblem* gemm : {&steps.gate_up, &steps.down})
      EXPECT_TRUE(planning::traits_of(*gemm, 0).a.tma) << named.name;
  }
}

TEST(MoePlanner, OneTokenTakesTwoKernels) {
  for (const char* kernel :
       {"bf16", "bf16:int4_g128", "bf16:mxfp4", "fp8_group:fp8_block", "fp8_row:mxfp4"}) {
    MoeTraits traits = traits_of(kernel, kQwen, 1);
    traits.from_logits = true;
    const Schedule schedule = planning::choose({traits, kH100});
    ASSERT_EQ(schedule.launches.size(), 4) << kernel;  // each follows the step that names its GEMM
    EXPECT_TRUE(std::get<ExpertLaunch>(schedule.launches.back().kind).combines) << kernel;
  }
}

TEST(MoePlanner, ManyTokensKeepFewCopiesOfTheirRows) {
  for (const auto& [kernel, mib] :
       {std::pair{"bf16", 272}, {"bf16:int4_g128", 272}, {"fp8_group:fp8_block", 288}})
    EXPECT_LE(workspace_bound(traits_of(kernel, kQwen, 8192), kH100), int64_t{mib} << 20) << kernel;
}

TEST(MoePlanner, OneWorkspaceServesEveryPlanOfFewerTokens) {
  Random random(2);
  for (int draw = 0; draw < 24; ++draw) {
    const char* kernel =
        random.pick({"bf16", "fp16:int4z_g32", "fp8_group:fp8_block", "fp8_row:mxfp4", "nvfp4", "int8_row"});
    const auto model =
        random.pick<Model>({kQwen, {32, 4, 2880, 2880}, {256, 8, 7168, 2048}, {8, 2, 4096, 14336}});
    const int most = 1 << random.below(15);
    const auto bound = static_cast<size_t>(workspace_bound(traits_of(kernel, model, most), kH100));
    for (int tokens = most; tokens > 0; tokens = tokens * 2 / 5) {
      for (const Schedule& schedule : planning::candidates({traits_of(kernel, model, tokens), kH100})) {
        ASSERT_LE(schedule.workspace_bytes(), bound)
            << kernel << " at " << tokens << " of " << most << ": " << describe(schedule);
        if (const auto* launch = schedule.find<ExpertLaunch>()) {
          ASSERT_LE(launch->used_bytes(), launch->shared_bytes);
          ASSERT_LE(launch->shared_bytes, kH100.shared_bytes_per_cta);
        }
      }
    }
  }
}

TEST(ExpertDealing, TheCtasTakeEveryUnitOnceAndListFewBatches) {
  for (const uint32_t ctas : {1, 3, 132, 264}) {
    for (const uint32_t units : {1, 7, 48, 896}) {
      for (uint32_t batches = 0; batches < 300; ++batches) {
        uint32_t next = 0;
        for (uint32_t cta = 0; cta < ctas; ++cta) {
          const auto [begin, end] = cuda::skinny::share_of(cta, ctas, batches, units);
          if (begin == end) continue;
          ASSERT_EQ(std::exchange(next, end), begin);
          ASSERT_LE((end - 1) / units - begin / units, ceil_div(batches, ctas));
          ASSERT_LE(8 * (end - begin), 9 * ceil_div(batches * units, ctas));
        }
        ASSERT_EQ(next, batches * units);
      }
    }
  }
}

TEST(ExpertDealing, TheWarpsTakeAPassInOrder) {
  constexpr int kWarps = planning::SkinnyLaunch::kWarps;
  for (int members = 1; members <= kWarps; ++members) {
    for (int left = 1; left < 40; ++left) {
      const cuda::skinny::Job first = cuda::skinny::Job::of(0, left, members);
      ASSERT_TRUE(first.units >= 1 && first.units <= left);
      const int working = first.units * members * first.k_slices;
      ASSERT_TRUE(working <= kWarps && 2 * working > kWarps) << left << " units of " << members;
      for (int warp = 0; warp < kWarps; ++warp) {
        const cuda::skinny::Job job = cuda::skinny::Job::of(warp, left, members);
        ASSERT_TRUE(job.member < members && job.k_slice < first.k_slices);
        ASSERT_EQ((job.unit * members + job.member) * first.k_slices + job.k_slice, warp);
      }
    }
  }
}

}  // namespace
}  // namespace lowmm::test
