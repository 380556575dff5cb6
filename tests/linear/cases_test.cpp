// The list of cases, on every back end and route, against FP64.
#include "linear/cases.hpp"

#include <fmt/core.h>

#include <set>

#include "linear/expectation.hpp"
#include "plan/planner.hpp"
#include "support/call.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

constexpr std::string_view kFused = "prologue=fused epilogue=fused";

// Which plans of a back end and route run: the best one, or the best of each variant of its kernels.
enum class Depth : uint8_t { best, skinny_variants, hopper_kernels, hopper_variants };

std::string route_of(const Plan& plan) {
  const std::string text = plan.describe();
  return backend_of(plan) + text.substr(text.find(" prologue="));
}

std::string variant_of(const Plan& plan, Depth depth) {
  const planning::Schedule& schedule = plan.planned().schedule;
  if (depth == Depth::skinny_variants && schedule.find<planning::SkinnyLaunch>() != nullptr)
    return plan.describe();
  std::string route = route_of(plan);
  const auto* launch = schedule.find<planning::HopperLaunch>();
  if (depth < Depth::hopper_kernels || launch == nullptr) return route;
  route += fmt::format(" {}", static_cast<const void*>(launch->kernel));
  if (depth == Depth::hopper_kernels || route.find("epilogue=separate") != std::string::npos) return route;
  return fmt::format("{} {} {} {} {} {}", route, launch->cluster_m > 1, launch->cluster_n > 1,
                     launch->split_k > 1, launch->tma_store, schedule.launches.size());
}

class LinearCases : public DeviceTest {
 protected:
  // Every back end must take some of the cases.
  void check(const std::vector<LinearCase>& cases) {
    check(cases, Depth::best, 1);
    for (const Backend& backend : backends()) expect_reached(backend.name, "");
  }

  // For lists that aim at GPU kernels, of which the CPU takes a sample.
  void check(const std::vector<LinearCase>& cases, Depth depth, size_t cpu_stride) {
    for (size_t i = 0; i < cases.size() && !failed_enough(); i += GetParam() == kCpu ? cpu_stride : 1)
      check(LinearRig(cases[i], GetParam()), depth);
  }

  void expect_reached(std::string_view name, std::string_view route) const {
    const Backend& backend = *std::ranges::find(backends(), name, &Backend::name);
    const bool reached = std::ranges::any_of(
        routes_, [&](const std::string& each) { return each.starts_with(name) && each.ends_with(route); });
    EXPECT_TRUE(reached || failed_enough() || !why_unavailable(backend, GetParam()).empty())
        << name << " lists no plan " << route;
  }

 private:
  void check(const LinearRig& rig, Depth depth) {
    const std::vector<Plan> plans = chosen_plans(rig, depth);
    if (plans.empty()) return;
    const size_t promised = linear_workspace_bytes(rig.linear());
    const Bytes x = rig.x().elements().image();
    const Bytes residual = rig.residual().image();
    LinearExpectation expectation(rig);
    // The library's own choice also goes the way that users take, with no plan given.
    EXPECT_TRUE(expectation.met_under(nullptr));
    std::string report;
    size_t failures = 0;
    for (const Plan& plan : plans) {
      ASSERT_LE(plan.workspace_bytes(), promised) << text(rig.problem()) << " | " << plan.describe();
      const testing::AssertionResult result = expectation.met_under(&plan);
      if (!result && ++failures <= 3) report += fmt::format("\n  {}", result.message());
    }
    if (failures > 0) ADD_FAILURE() << failures << " of " << plans.size() << " plans fail:" << report;
    rig.reset_out();
    EXPECT_TRUE(rig.x().elements().image() == x && rig.residual().image() == residual)
        << text(rig.problem()) << "\n    a write to an input";
  }

  // A quick run takes a variant only once for a pair of formats.
  std::vector<Plan> chosen_plans(const LinearRig& rig, Depth depth) {
    if (!quick()) seen_.clear();
    std::vector<Plan> chosen;
    for (const Plan& plan : linear_plans(rig.linear(), rig.context())) {
      if (!seen_.insert(rig.problem().gemm.kernel + " " + variant_of(plan, depth)).second) continue;
      routes_.insert(route_of(plan));
      chosen.push_back(plan);
    }
    return chosen;
  }

  std::set<std::string> seen_;
  std::set<std::string> routes_;
};

TEST_P(LinearCases, Activations) { check(linear_activation_cases()); }
TEST_P(LinearCases, Residuals) { check(linear_residual_cases()); }
TEST_P(LinearCases, Prologues) { check(linear_prologue_cases()); }
TEST_P(LinearCases, ZeroRowsAndOutliers) { check(linear_extreme_value_cases()); }
TEST_P(LinearCases, Sizes) { check(linear_size_cases()); }
TEST_P(LinearCases, Layouts) { check(linear_layout_cases()); }

TEST_P(LinearCases, SkinnyKernels) {
  check(linear_skinny_cases(), Depth::skinny_variants, 13);
  expect_reached("skinny", kFused);
}

TEST_P(LinearCases, ActivatedTiles) {
  check(linear_activated_tile_cases(), Depth::hopper_variants, 28);
  for (const char* backend : {"tiled", "streaming"}) expect_reached(backend, kFused);
}

TEST_P(LinearCases, ResidualTiles) {
  check(linear_residual_tile_cases(), Depth::hopper_variants, 13);
  for (const char* backend : {"tiled", "streaming"}) expect_reached(backend, kFused);
}

TEST_P(LinearCases, Dequantizers) {
  check(linear_dequantizer_cases(), Depth::hopper_kernels, 13);
  expect_reached("streaming", kFused);
}

TEST_P(LinearCases, TheBitsRepeat) {
  const int runs = GetParam() == kGpu && !quick() ? 20 : 2;
  for (const char* kernel : {"bf16:int4_g128", "fp8_row"}) {
    for (const int64_t m : {1, 7, 40}) {
      const LinearRig rig(
          {.gemm = {.kernel = kernel, .m = m, .n = GetParam() == kGpu ? 256 : 32, .k = 2304, .packed = true},
           .prologue = {DType::bf16, DType::bf16},
           .act = {m == 7 ? Activation::none : Activation::silu_mul},
           .residual = m == 40 ? Residual::none : Residual::out},
          GetParam());
      std::set<std::string> seen;
      for (const Plan& plan : linear_plans(rig.linear(), rig.context())) {
        if (!seen.insert(route_of(plan)).second) continue;
        const Bytes first = rig.run(&plan);
        for (int run = 1; run < runs; ++run)
          ASSERT_TRUE(rig.run(&plan) == first) << text(rig.problem()) << " | " << plan.describe();
      }
    }
  }
}

TEST_P(LinearCases, AnEmptyOutputNeedsNoMemory) {
  for (const auto& [m, n] : {std::pair{0, 32}, {3, 0}}) {
    const LinearRig rig({.gemm = {.kernel = "fp8_row", .m = m, .n = n, .k = 64},
                         .prologue = {DType::bf16, DType::bf16},
                         .act = {Activation::silu_mul}},
                        GetParam());
    Linear layer = rig.linear();
    layer.out.data = nullptr;
    EXPECT_NO_THROW(linear(layer, rig.context()));
  }
}

LOWMM_ON_EVERY_DEVICE(LinearCases);

}  // namespace
}  // namespace lowmm::test
