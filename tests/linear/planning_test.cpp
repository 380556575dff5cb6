// The skinny planner and the routes of linear(), against descriptions of GPUs.
#include <algorithm>
#include <set>
#include <tuple>

#include "linear/cases.hpp"
#include "plan/known_devices.hpp"
#include "plan/planner.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

using planning::DeviceModel;
using planning::kA100;
using planning::kH100;
using planning::LinearTraits;
using planning::Schedule;
using planning::SkinnyLaunch;

constexpr DeviceModel kAda = [] {
  DeviceModel device = kA100;
  device.processors = 58;
  device.compute_capability = 89;
  device.shared_bytes_per_sm = 100 << 10;
  device.shared_bytes_per_cta = 99 << 10;
  return device;
}();

DeviceModel capped(DeviceModel device, int cap) {
  device.capped = cap > 0;
  if (cap > 0) device.processors = cap;
  return device;
}

// The traits of a case whose tensors are aligned.
LinearTraits traits_of(const LinearCase& problem) {
  const GemmCase& gemm = problem.gemm;
  const PrologueCase& prologue = problem.prologue;
  const Kernel kernel = Kernel::parse(gemm.kernel);
  const Format x = prologue.x_type == DType::none ? kernel.a : Format{prologue.x_type};
  const DType scales = kernel.w.scale_type(gemm.scale_types.scales);
  const DType offsets = gemm.scale_types.fp32_offsets ? DType::f32 : scales;
  const bool activates = problem.act.kind != Activation::none;
  planning::GemmTraits whole{.m = gemm.m,
                             .n = gemm.n,
                             .k = gemm.k,
                             .a = {.format = x, .aligned = true, .tma = true},
                             .w = {.format = kernel.w, .packed = gemm.packed, .aligned = true, .tma = true},
                             .out_type = gemm.out_type,
                             .tma_store = gemm.out_type != DType::f32 && problem.outputs() % 8 == 0,
                             .fusion = {.norm = prologue.gain_type != DType::none,
                                        .simple_gain = prologue.gain_type == x.element,
                                        .converts_to = x == kernel.a ? Format{} : kernel.a,
                                        .input_scale = prologue.input_scale,
                                        .activates = activates,
                                        .gated = problem.act.gated(),
                                        .interleaved = problem.act.interleaved,
                                        .residual = activates && problem.residual != Residual::none},
                             .in_layer = true};
  if (gemm.packed && core::is_4bit(kernel.w.element))
    whole.w.atom_bytes = core::AtomLayout::of(kernel.w, gemm.n, gemm.k, scales, offsets).atom_bytes();
  return {whole, Device::cuda};
}

// Llama's gate and up projections.
LinearTraits gate_up(const char* kernel, int64_t m, int64_t n = 28672, int64_t k = 4096) {
  return traits_of({.gemm = {.kernel = kernel, .m = m, .n = n, .k = k, .packed = true},
                    .prologue = {DType::bf16, DType::bf16},
                    .act = {Activation::silu_mul}});
}

// Those with every step fused.
std::vector<SkinnyLaunch> skinny_launches(const LinearTraits& traits, const DeviceModel& device) {
  std::vector<SkinnyLaunch> launches;
  for (const Schedule& schedule : planning::skinny_schedules(traits.whole, device)) {
    EXPECT_EQ(schedule.workspace_bytes(), 0U);
    launches.push_back(*schedule.find<SkinnyLaunch>());
  }
  return launches;
}

void expect_legal(const SkinnyLaunch& launch, const planning::GemmTraits& traits, const DeviceModel& device) {
  SCOPED_TRACE(planning::describe({{{launch}}}));
  EXPECT_TRUE(launch.tokens == traits.m && launch.tokens <= SkinnyLaunch::kMostTokens);
  EXPECT_LE(launch.pass_tiles * launch.k_slices, SkinnyLaunch::kWarps);
  EXPECT_LE(launch.k_slices, ceil_div(traits.k, SkinnyLaunch::step_depth(launch.loop)));
  EXPECT_LE(launch.ctas, device.processors);
  EXPECT_GE(int64_t{launch.ctas} * launch.passes * launch.pass_tiles * SkinnyLaunch::kTileRows, traits.n);
  EXPECT_TRUE(launch.pass_tiles % 2 == 0 || !traits.fusion.gated || traits.fusion.interleaved);

  EXPECT_GE(launch.panel_blocks, 1);
  EXPECT_LE(launch.used_bytes(), launch.shared_bytes);
  EXPECT_LE(launch.shared_bytes, device.shared_bytes_per_cta);
  const planning::SkinnyLayout layout = launch.layout();
  EXPECT_GE(layout.partial_bytes, launch.tokens * SkinnyLaunch::kPartialPitch);
  EXPECT_EQ((launch.slot_pitch() | layout.panel | layout.panel_pitch) % SkinnyLaunch::kLineBytes, 0);
  EXPECT_EQ((launch.slot_bytes | layout.partials | layout.statistics | layout.kept) % 16, 0);
}

TEST(SkinnyPlanner, ListsOnlyLegalLaunches) {
  Random random(1);
  for (LinearCase problem : linear_skinny_cases()) {
    // The case itself, then with a model's sizes.
    for (int turn = 0; turn < 3 && !failed_enough(); ++turn) {
      SCOPED_TRACE(text(problem));
      const LinearTraits traits = traits_of(problem);
      for (const DeviceModel& whole : {kH100, kA100, kAda}) {
        const DeviceModel device = capped(whole, problem.gemm.cap);
        const std::vector<SkinnyLaunch> launches = skinny_launches(traits, device);
        EXPECT_FALSE(launches.empty()) << "on sm_" << device.compute_capability;
        for (const SkinnyLaunch& launch : launches) expect_legal(launch, traits.whole, device);
      }
      problem.gemm.n = random.pick({896, 4096, 28672, 128256});
      problem.gemm.k = random.pick({128, 896, 4096, 28672});
      problem.gemm.cap = 0;
    }
  }
}

TEST(SkinnyPlanner, TheCasesReachEveryKernelInEveryMode) {
  using Kernel = std::tuple<planning::SkinnyLoop, DType>;
  std::set<Kernel> in_one_go;
  std::set<Kernel> in_passes;
  std::set<Kernel> in_rounds;
  for (const LinearCase& problem : linear_skinny_cases()) {
    for (const SkinnyLaunch& launch : skinny_launches(traits_of(problem), capped(kH100, problem.gemm.cap))) {
      const Kernel kernel{launch.loop, launch.mma_type};
      const bool rounds = launch.panel_blocks * SkinnyLaunch::kBlockDepth < problem.gemm.k;
      if (rounds) in_rounds.insert(kernel);
      if (launch.passes > 1) in_passes.insert(kernel);
      if (launch.passes == 1 && !rounds) in_one_go.insert(kernel);
    }
  }
  constexpr size_t kKernels = (static_cast<size_t>(planning::SkinnyLoop::half) + 1) * 2;
  EXPECT_EQ(in_one_go.size(), kKernels);
  EXPECT_EQ(in_passes.size(), kKernels);
  EXPECT_EQ(in_rounds.size(), kKernels);
}

// The next kernel's CTA must fit beside it, and a second one of its own grid must not fit beside those.
TEST(SkinnyPlanner, TakesHalfOfAHopperSm) {
  for (const int64_t m : {1, 8}) {
    for (const SkinnyLaunch& launch : skinny_launches(gate_up("bf16:int4_g128", m), kH100))
      EXPECT_EQ(kH100.shared_bytes_per_sm / (launch.shared_bytes + planning::kReservedSharedBytes), 2);
  }
}

TEST(SkinnyPlanner, LeavesOutWhatItsKernelsCannotDo) {
  const auto takes = [](const LinearTraits& traits) { return !skinny_launches(traits, kH100).empty(); };
  const LinearTraits valid = gate_up("bf16:int4_g128", 8);
  EXPECT_TRUE(takes(valid));
  for (const char* kernel :
       {"int8_row", "mxfp8", "fp32", "fp8_tensor", "bf16:fp16", "fp8_row:nvfp4", "bf16:int8_g64"})
    EXPECT_FALSE(takes(gate_up(kernel, 1))) << kernel;
  using Traits = planning::GemmTraits;
  for (const auto spoil : std::initializer_list<void (*)(Traits&)>{
           [](Traits& t) { t.m = 9; }, [](Traits& t) { t.k += 4; }, [](Traits& t) { t.n += 16; },
           [](Traits& t) { t.batch = 2; }, [](Traits& t) { t.groups.emplace(); },
           [](Traits& t) { t.taps = 27; }, [](Traits& t) { t.a.aligned = false; },
           [](Traits& t) { t.w.packed = false; }, [](Traits& t) { t.fusion.simple_gain = false; }}) {
    LinearTraits traits = valid;
    spoil(traits.whole);
    EXPECT_FALSE(takes(traits));
  }
}

TEST(LinearPlanner, OneTokenTakesOneKernelAndNoWorkspace) {
  for (const DeviceModel& device : {kH100, kA100, kAda}) {
    for (const char* kernel : {"bf16:int4_g128", "fp8_row", "bf16"}) {
      const Schedule schedule = planning::choose({gate_up(kernel, 1), device});
      const std::string words = describe(schedule);
      EXPECT_TRUE(words.starts_with("skinny") && words.ends_with("prologue=fused epilogue=fused")) << words;
      EXPECT_EQ(schedule.workspace_bytes(), 0U);
    }
  }
}

// An L2 policy would flatter a repeated GEMM, and slow one that reads its weights again.
TEST(LinearPlanner, OnlyALayerOfFewTokensEvictsItsWeightsFirst) {
  const auto evicts = [](const planning::Request& request) {
    const Schedule schedule = planning::choose(request);
    const auto* skinny = schedule.find<SkinnyLaunch>();
    return skinny != nullptr ? skinny->evict_first : schedule.find<planning::HopperLaunch>()->evict_first;
  };
  for (const int64_t m : {1, 16, 256, 257}) {
    EXPECT_EQ(evicts({gate_up("bf16", m), kH100}), m <= 256) << m;
    planning::GemmTraits gemm = gate_up("bf16", m).whole;
    gemm.fusion = {};
    gemm.in_layer = false;
    EXPECT_FALSE(evicts({gemm, kH100})) << m;
  }
}

// One more token should cost neither a launch nor a second wave of tiles.
TEST(LinearPlanner, AGatedInt4TileCoversEveryMUpTo144) {
  DeviceModel h200 = kH100;
  h200.memory_gbps = 4814;
  for (const DeviceModel& device : {kH100, h200}) {
    for (int64_t m = 9; m <= 144; ++m) {
      const Schedule schedule = planning::choose({gate_up("bf16:int4_g128", m), device});
      const planning::HopperKernel& kernel = schedule.find<planning::HopperLaunch>()->config();
      EXPECT_EQ(kernel.ending, planning::HopperKernel::gated) << m << ": " << describe(schedule);
      EXPECT_GE(kernel.block_m, m) << describe(schedule);
    }
  }
}

TEST(LinearPlanner, OneWorkspaceServesEveryPlanOfEverySmallerM) {
  for (const DeviceModel& device : {kH100, kA100}) {
    for (const char* kernel : {"bf16:int4_g128", "fp8_group:fp8_block", "mxfp4"}) {
      size_t most = 0;
      for (const int64_t m : {1, 16, 17, 128, 129, 1000}) {
        const LinearTraits traits = gate_up(kernel, m, 1024, 4096);
        for (const Schedule& schedule : planning::candidates({traits, device}))
          most = std::max(most, schedule.workspace_bytes());
        EXPECT_GE(planning::workspace_bound(traits, device), most) << kernel << " at M = " << m;
      }
    }
  }
}

TEST(LinearPlanner, ForcesEachPlanByItsOwnText) {
  for (const int64_t m : {3, 100}) {
    const planning::Request request{gate_up("fp8_row", m, 1024, 1024), kH100};
    std::set<std::string> texts;
    for (const Schedule& schedule : planning::candidates(request)) {
      const std::string words = describe(schedule);
      EXPECT_TRUE(texts.insert(words).second) << words;
      // The Hopper kernels have too many plans to force them all.
      if (schedule.find<planning::HopperLaunch>() != nullptr && texts.size() % 37 != 0) continue;
      EXPECT_EQ(planning::choose(request, words), schedule) << words;
    }
  }
}

TEST(LinearPlanner, ForcesARouteAndRefusesOneThatNoKernelHas) {
  const planning::Request few{gate_up("bf16:int4_g128", 2), kH100};
  for (const char* route : {"prologue=fused epilogue=fused", "prologue=fused epilogue=separate",
                            "prologue=separate epilogue=fused", "prologue=separate epilogue=separate"})
    EXPECT_TRUE(describe(planning::choose(few, route)).ends_with(route)) << route;
  EXPECT_TRUE(describe(planning::choose(few, "naive")).ends_with("prologue=separate epilogue=separate"));
  EXPECT_THROW(planning::choose(few, "portable epilogue=fused"), Error);
  EXPECT_THROW(planning::choose({gate_up("bf16:int4_g128", 100), kH100}, "prologue=fused"), Error);
}

}  // namespace
}  // namespace lowmm::test
