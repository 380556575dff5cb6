// Routing as a launch of its own, with a warp for each token.
#include <algorithm>

#include "cuda/epilogue.cuh"
#include "cuda/icache_warmup.cuh"
#include "cuda/moe/moe.hpp"
#include "cuda/moe/router.cuh"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda {
namespace moe {
namespace {

constexpr int kMostWarps = 4;
constexpr int kMostSharedBytes = 64 << 10;  // one warp's, with the most experts

__global__ void __launch_bounds__(32 * kMostWarps)
    route_kernel(const __grid_constant__ core::RouteProblem problem,
                 const __grid_constant__ RouterParams params, bool icache_warmup) {
  ptx::launch_dependents();
  Router::prefetch(params);
  const auto warps = static_cast<int>(blockDim.x / 32);
  const auto warp = static_cast<int>(threadIdx.x / 32);
  const auto slot = static_cast<int>(threadIdx.x % 32);
  after_previous_grid(icache_warmup, [&](bool live) {
    for (int token = static_cast<int>(blockIdx.x) * warps + warp; token < params.rule.tokens;
         token += static_cast<int>(gridDim.x) * warps) {
      const Chosen chosen = Router(params, warp * params.token_bytes).run(token, live);
      if (live && slot < params.rule.top_k) {
        problem.set_id(token, slot, chosen.id);
        store_float(problem.weights.data, problem.weights.type, problem.weights.index(0, token, slot),
                    chosen.weight);
      }
      __syncwarp();
    }
  });
}

}  // namespace
}  // namespace moe

void route(const core::RouteProblem& problem, const planning::DeviceModel& model, const Context& context) {
  const auto params = moe::RouterParams::of(problem.rule);
  const int warps = std::min(moe::kMostSharedBytes / params.token_bytes, moe::kMostWarps);
  const int ctas = ceil_div(problem.rule.tokens, warps);
  const LaunchShape shape{.grid = striding_grid(ctas, model),
                          .block = dim3(32 * warps),
                          .shared_bytes = static_cast<size_t>(warps) * params.token_bytes,
                          .dependent = true,
                          .max_shared_carveout = true};
  launch_kernel(moe::route_kernel, shape, context.stream, problem, params,
                needs_icache_warmup(ctas, model.processors));
}

}  // namespace lowmm::cuda
