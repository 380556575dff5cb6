// Calls among other calls: repeated, chained, captured in graphs, and on several threads.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <future>
#include <iostream>
#include <type_traits>

#include "core/element.hpp"
#include "gemm/expectation.hpp"
#include "support/gpu.hpp"
#include "support/skinny.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

constexpr size_t kAnyWorkspace = size_t{32} << 20;

void gemm_on(const Backend& backend, const Gemm& problem, const Context& context) {
  const Plan forced = plan(problem, backend.name, context);
  gemm(problem, context, &forced);
}

using Repeats = BackendTest;

TEST_P(Repeats, GiveTheSameBits) {
  const int runs = device() == kGpu && !quick() ? 100 : 3;
  int taken = 0;
  for (const char* kernel : {"bf16", "fp8_group:fp8_block", "bf16:int4_g128"}) {
    for (const int64_t m : {1, 40}) {
      const Rig rig({.kernel = kernel,
                     .m = m,
                     .n = quick() ? 64 : 512,
                     .k = 8192,
                     .out_type = DType::f32,
                     .packed = true},
                    device());
      const std::vector<Plan> plans = rig.plans(GetParam().name);
      if (plans.empty()) continue;
      ++taken;
      SCOPED_TRACE(text(rig.problem()) + " | " + plans.front().describe());
      const Bytes first = rig.run(plans.data());
      for (int run = 1; run < runs; ++run)
        ASSERT_TRUE(rig.run(plans.data()) == first) << "run " << run << " differs";
    }
  }
  EXPECT_GT(taken, 0);
}

LOWMM_ON_BACKENDS(Repeats, backends());

// Each step reads what the one before wrote, or overwrites what it read. The results must not depend on
// whether the host waits between the steps.
class Chains : public BackendTest {
 protected:
  static constexpr int64_t kDim = 256;
  static constexpr int kRounds = 8;

  using Step = std::function<void(const Context&)>;

  static void check(const std::vector<Step>& steps, const std::vector<Tensor>& results) {
    const Tensor workspace = raw_memory(kGpu, kAnyWorkspace);
    const auto launch = [&](bool wait) {
      for (size_t i = 0; i < steps.size(); ++i) {
        // A step on few SMs is slow, and leaves the others free for a next one that starts too early.
        Context context = context_for(kGpu, i % 3 == 0 ? 2 : 0);
        context.workspace = workspace.span();
        steps[i](context);
        if (wait) gpu::wait();
      }
    };
    const auto results_of = [&](const std::function<void()>& run) {
      for (const Tensor& result : results) result.poison();
      run();
      std::vector<float> all;
      for (const Tensor& result : results) std::ranges::copy(result.values(), std::back_inserter(all));
      return all;
    };
    const std::vector<float> expected = results_of([&] { launch(true); });
    ASSERT_TRUE(std::ranges::all_of(expected, [](float value) { return std::isfinite(value); }));
    EXPECT_TRUE(same_values(results_of([&] { launch(false); }), expected, kDim));
    // In a graph the host's work leaves no gaps between the launches.
    EXPECT_TRUE(same_values(results_of(gpu::capture([&] { launch(false); })), expected, kDim));
  }

  static Tensor square(uint64_t seed) {
    Tensor tensor(kGpu, DType::bf16, {kDim, kDim});
    tensor.fill(normal(seed, 1.0F / 16));  // a GEMM keeps this deviation
    return tensor;
  }

  // Rows of a dense matrix.
  template <class Void>
  static void narrow(BasicView<Void>& view, int64_t first, int64_t count) {
    using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
    view.data = static_cast<Byte*>(view.data) + dense_bytes(view.type, {first, view.shape[1]});
    view.shape[0] = count;
  }

  // The skinny back end takes the rows of A in several calls.
  static Step gemm_of(const Gemm& problem) {
    return [problem, rows = is_skinny(GetParam()) ? 8 : kDim](const Context& context) {
      for (int64_t first = 0; first < kDim; first += rows) {
        Gemm part = problem;
        narrow(part.a.data, first, rows);
        narrow(part.out, first, rows);
        if (part.a.format.block_rows == 1) narrow(part.a.scales, first, rows);
        gemm_on(GetParam(), part, context);
      }
    };
  }
};

TEST_P(Chains, OutputIsTheNextOperand) {
  const Tensor start = square(1);
  const Tensor fixed = square(2);
  const std::vector<Tensor> results{square(3), square(4)};
  const Operand constant_operand{.data = fixed.view(), .constant = true};
  for (const bool as_weights : {false, true}) {
    std::vector<Step> steps;
    for (int round = 0; round < kRounds; ++round) {
      const Operand previous{(round == 0 ? start : results[(round + 1) % 2]).view()};
      const MutableView& out = results[round % 2].view();
      steps.push_back(gemm_of(as_weights ? Gemm{constant_operand, previous, out}
                                         : Gemm{previous, constant_operand, out}));
    }
    check(steps, results);
  }
}

TEST_P(Chains, ConstantWeightsWereWrittenSomeCallsBack) {
  const Tensor x = square(1);
  const Tensor weights = square(2);
  const OwnedOperand between(kGpu, Format::parse("fp8_row"), {1, kDim});
  const View row{x.view().data, DType::bf16, {1, kDim}, {}, kGpu};
  std::vector<Tensor> sources;
  std::vector<Tensor> results;
  std::vector<Step> steps;
  for (int round = 0; round < kRounds; ++round) {
    steps.push_back(gemm_of({{sources.emplace_back(square(3 + round)).view()}, {x.view()}, weights.view()}));
    for (int call = 0; call < round % 4; ++call)
      steps.emplace_back([&](const Context& context) { quantize(row, between.operand(), context); });
    const MutableView out = results.emplace_back(kGpu, DType::bf16, Dims{kDim, kDim}).view();
    steps.push_back(gemm_of({{x.view()}, {.data = weights.view(), .constant = true}, out}));
  }
  check(steps, results);
}

TEST_P(Chains, QuantizeAndPackFeedTheNextGemm) {
  for (const char* name : {"fp8_tensor", "fp8_row", "fp8_group:fp8_block", "nvfp4", "mxfp4", "int8_row"}) {
    SCOPED_TRACE(name);
    const Kernel kernel = Kernel::parse(name);
    if (is_skinny(GetParam()) && kernel.a.element != DType::e4m3) continue;
    const OwnedOperand a(kGpu, kernel.a, {kDim, kDim});
    const OwnedOperand w(kGpu, kernel.w, {kDim, kDim});

    const PackedOperand packed(w.operand(), kernel.a);
    std::vector<Tensor> sources;
    std::vector<Tensor> results;
    std::vector<Step> steps;
    for (int round = 0; round < (quick() ? 2 : kRounds); ++round) {
      const View source = sources.emplace_back(square(round)).view();
      const View previous = round == 0 ? source : View(results.back().view());
      const MutableView out = results.emplace_back(kGpu, DType::bf16, Dims{kDim, kDim}).view();
      steps.emplace_back([=, &a](const Context& context) { quantize(previous, a.operand(), context); });
      steps.emplace_back([=, &w](const Context& context) { quantize(source, w.operand(), context); });
      if (round % 2 == 1) {
        steps.emplace_back(
            [&](const Context& context) { pack(w.operand(), kernel.a, packed.memory.span(), context); });
      }
      steps.push_back(gemm_of({a.operand(), round % 2 == 1 ? packed.operand : Operand(w.operand()), out}));
    }
    check(steps, results);
  }
}

LOWMM_ON_BACKENDS(Chains, gpu_backends());

// Captures quantize and a GEMM on each back end, then replays with the activations as they were and doubled.
// Nothing calls on the library's GPU code before the capture.
testing::AssertionResult replays_follow_the_input() {
  const GemmCase problem{
      .kernel = "fp8_tensor:fp8_row", .m = 48, .n = 136, .k = 2064, .out_type = DType::f32};
  const Rig rig(problem, kGpu);
  const Tensor source(kGpu, DType::bf16, {problem.m, problem.k});
  const Tensor workspace = raw_memory(kGpu, kAnyWorkspace);
  const std::vector<Backend> candidates = general_gpu_backends();
  std::vector<Tensor> outs;
  outs.reserve(candidates.size());
  for (size_t i = 0; i < candidates.size(); ++i)
    outs.emplace_back(kGpu, DType::f32, Dims{problem.m, problem.n});
  const Context context{gpu::stream(), workspace.span()};

  const std::function<void()> replay = gpu::capture([&] {
    quantize(source.view(), rig.a().operand(), context);
    for (size_t i = 0; i < candidates.size(); ++i) {
      if (!why_unavailable(candidates[i], kGpu).empty()) continue;
      gemm_on(candidates[i], {rig.gemm().a, rig.gemm().w, outs[i].view()}, context);
    }
  });

  std::vector<std::vector<float>> doubled(outs.size());
  for (const float factor : {1.0F, 2.0F}) {
    source.fill(normal(1, factor));
    replay();
    Expectation expectation(rig);
    for (size_t i = 0; i < outs.size(); ++i) {
      if (!why_unavailable(candidates[i], kGpu).empty()) continue;
      testing::AssertionResult result = expectation.met_by(outs[i].image());
      if (result && factor == 2) result = same_values(outs[i].values(), doubled[i], problem.n);
      if (!result) return result << " on " << candidates[i].name << ", with the input times " << factor;
      doubled[i] = outs[i].values();
      for (float& value : doubled[i]) value *= 2;
    }
  }
  return testing::AssertionSuccess();
}

[[noreturn]] void exit_with(const testing::AssertionResult& result) {
  std::cerr << result.message();
  std::_Exit(result ? EXIT_SUCCESS : EXIT_FAILURE);
}

TEST_P(GpuOnly, GraphReplaysFollowTheInput) { EXPECT_TRUE(replays_follow_the_input()); }

TEST_P(GpuOnly, GraphCaptureMayBeTheFirstCallOfAProcess) {
  if (quick()) GTEST_SKIP() << "a quick run starts no second process";
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // starts the program anew
  EXPECT_EXIT(exit_with(replays_follow_the_input()), testing::ExitedWithCode(EXIT_SUCCESS), "");
}

TEST_P(GpuOnly, TheDefaultStreamWorks) {
  const Rig rig({"fp8_row", 5, 72, 144}, kGpu);
  Expectation expectation(rig);
  const Tensor workspace = raw_memory(kGpu, workspace_bytes(rig.gemm()));
  gpu::wait();
  gemm(rig.gemm(), {.workspace = workspace.span()});
  gpu::wait(nullptr);
  EXPECT_TRUE(expectation.met_by(rig.out().image()));
}

using Threads = DeviceTest;

TEST_P(Threads, CallAtOnceOnTheirOwnStreams) {
  const std::vector<GemmCase> cases = epilogue_cases();
  const auto work = [&cases, device = GetParam()](size_t first) {
    for (size_t i = first; i < cases.size(); i += quick() ? 24 : 4) {
      const Rig rig(cases[i], device);
      Expectation expectation(rig);
      for (int run = 0; run < 4; ++run) {
        if (testing::AssertionResult result = expectation.met_under(nullptr); !result) return result;
      }
    }
    return testing::AssertionSuccess();
  };
  std::array<std::future<testing::AssertionResult>, 4> results;
  for (size_t i = 0; i < results.size(); ++i) results[i] = std::async(std::launch::async, work, i);
  for (auto& result : results) EXPECT_TRUE(result.get());
}

LOWMM_ON_EVERY_DEVICE(Threads);

}  // namespace
}  // namespace lowmm::test
