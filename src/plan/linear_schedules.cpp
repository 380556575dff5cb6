#include "plan/linear_schedules.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "plan/linear_steps.hpp"

namespace lowmm::planning {
namespace {

// The steps of a problem with such traits, and with no addresses.
LinearSteps steps_of(const LinearTraits& traits, LinearRoute route) {
  const GemmTraits& whole = traits.whole;
  const auto array_if = [](bool present) { return core::Array{.type = present ? DType::f32 : DType::none}; };
  core::LinearProblem problem{};
  problem.gemm.m = whole.m;
  problem.gemm.n = whole.n;
  problem.gemm.k = whole.k;
  problem.gemm.a.format = whole.a.format;
  problem.gemm.w.format = whole.w.format;
  problem.gemm.math = whole.math;
  problem.gemm.device.kind = traits.device;
  problem.prologue = {
      {array_if(whole.fusion.norm)}, whole.fusion.converts_to, array_if(whole.fusion.input_scale)};
  return steps_of(problem, route, nullptr);
}

GemmTraits gemm_of(GemmTraits gemm, const LinearSteps& steps, LinearRoute route) {
  FusionTraits& fusion = gemm.fusion;
  fusion.after_step = route.separate_prologue;
  fusion.before_step = route.separate_epilogue;
  if (route.separate_prologue) {
    const GemmTraits converted = traits_of(steps.gemm.gemm);
    gemm.a = converted.a;
    gemm.math = converted.math;
    fusion.norm = fusion.simple_gain = fusion.input_scale = false;
    fusion.converts_to = {};
  }
  if (route.separate_epilogue) {
    gemm.out_type = DType::f32;
    gemm.out_transposed = false;
    gemm.tma_store = fusion.activates = fusion.gated = fusion.interleaved = fusion.residual = false;
  }
  return gemm;
}

// The most fused comes first, and the general route last.
std::vector<LinearRoute> routes_of(const FusionTraits& fusion) {
  std::vector<LinearRoute> routes;
  for (const bool epilogue : {false, true}) {
    for (const bool prologue : {false, true}) {
      if ((!prologue || fusion.has_prologue()) && (!epilogue || fusion.has_epilogue()))
        routes.push_back({prologue, epilogue});
    }
  }
  return routes;
}

Schedule layer_of(const LinearTraits& traits, const LinearSteps& steps, LinearRoute route,
                  const Schedule& gemm, const DeviceModel& device) {
  Schedule layer{.launches = {}, .estimate_us = gemm.estimate_us, .overhead = gemm.overhead};
  layer.workspace.take(steps.bytes);
  // The steps use the rest of the workspace in turn.
  const int64_t scratch = layer.workspace.take(
      std::max(steps.prologue.quantize ? traits.quantizer_bytes : 0, gemm.workspace.bytes()));
  const auto add = [&](LinearLaunch::Step step) {
    layer.launches.push_back({LinearLaunch{step, route}, scratch});
    if (step != LinearLaunch::gemm) layer.add({.steps = 1}, device);
  };
  if (steps.prologue.normalize) add(LinearLaunch::normalize);
  if (steps.prologue.quantize) add(LinearLaunch::quantize);
  add(LinearLaunch::gemm);
  layer.append(gemm, scratch);
  if (steps.epilogue) add(LinearLaunch::epilogue);
  layer.add({.bytes = 2 * static_cast<double>(steps.bytes)}, device);
  return layer;
}

}  // namespace

GemmTraits gemm_of(const LinearTraits& traits, LinearRoute route) {
  return gemm_of(traits.whole, steps_of(traits, route), route);
}

Schedules schedules(const LinearTraits& traits, const DeviceModel& device, const Search& search) {
  std::vector<Schedules> by_route;
  for (const LinearRoute route : routes_of(traits.whole.fusion)) {
    const LinearSteps steps = steps_of(traits, route);
    Search rest = search.after({{{LinearLaunch{.route = route}}}});
    if (search.is_exhaustive() && !rest.is_exhaustive()) rest = Search::all();
    Schedules layers = schedules(gemm_of(traits.whole, steps, route), device, rest);
    for (Schedule& each : layers) each = layer_of(traits, steps, route, each, device);
    if (layers.empty()) continue;
    if (!search.is_exhaustive() && by_route.empty() && layers.front().find<SkinnyLaunch>() != nullptr)
      return layers;
    by_route.push_back(std::move(layers));
  }
  // Within a route the back ends keep their order, since their estimates do not compare.
  std::ranges::stable_sort(by_route, {}, [](const Schedules& layers) { return layers.front().estimate_us; });
  Schedules all;
  for (Schedules& layers : by_route) std::ranges::move(layers, std::back_inserter(all));
  return all;
}

int64_t workspace_bound(const LinearTraits& traits, const DeviceModel& device) {
  int64_t most = 0;
  for (const LinearRoute route : routes_of(traits.whole.fusion)) {
    const LinearSteps steps = steps_of(traits, route);
    const int64_t gemm = workspace_bound(gemm_of(traits.whole, steps, route), device);
    most =
        std::max(most, round_up(steps.bytes, kWorkspaceAlignment) + std::max(traits.quantizer_bytes, gemm));
  }
  return most;
}

}  // namespace lowmm::planning
