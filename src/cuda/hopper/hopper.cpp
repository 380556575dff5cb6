// Finds a kernel of the list, and launches it.
#include "cuda/hopper/hopper.hpp"

#include <array>
#include <utility>

#include "cuda/hopper/kernels.hpp"
#include "cuda/hopper/params.hpp"

#include "cuda/runtime/check.hpp"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda::hopper {
namespace {

const void* kernel_at(int index) {
  constexpr auto kFinders = []<int... kPart>(std::integer_sequence<int, kPart...>) {
    return std::array{&kernel_in_part<kPart>...};
  }(std::make_integer_sequence<int, kParts>());
  return kFinders[index % kParts](index);
}

void launch_with(Params& params, const planning::HopperLaunch& plan, const Context& context) {
  params.condition = ConditionFlags::of(plan.condition, context.workspace.data());
  const LaunchShape shape{.grid = dim3((plan.clusters + plan.idle_clusters) * plan.cluster_ctas()),
                          .block = dim3(plan.config().threads()),
                          .shared_bytes = static_cast<size_t>(params.shared.bytes),
                          .cluster = dim3(plan.cluster_ctas()),
                          .dependent = true};
  void* argument = &params;
  launch_kernel(kernel_at(plan.kernel), shape, &argument, context.stream);
}

}  // namespace

bool kernels_load() {
  cudaFuncAttributes attributes{};
  if (cudaFuncGetAttributes(&attributes, kernel_at(0)) == cudaSuccess) return true;
  cudaGetLastError();
  return false;
}

int clustered_sms(int cluster_ctas, int shared_bytes_per_cta) {
  const void* kernel = kernel_at(0);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes_per_cta),
        "sizing a kernel's shared memory");
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {static_cast<unsigned>(cluster_ctas), 1, 1};
  const cudaLaunchConfig_t config{.gridDim = dim3(cluster_ctas),
                                  .blockDim = dim3(planning::kHopperKernels[0].threads()),
                                  .dynamicSmemBytes = static_cast<size_t>(shared_bytes_per_cta),
                                  .stream = nullptr,
                                  .attrs = &cluster,
                                  .numAttrs = 1};
  int clusters = 0;
  check(cudaOccupancyMaxActiveClusters(&clusters, kernel, &config), "counting the clusters that fit");
  return clusters * cluster_ctas;
}

void launch(const core::GemmProblem& problem, const planning::HopperLaunch& plan, const Context& context) {
  Params params = params_of(problem, plan);
  launch_with(params, plan, context);
}

void launch(const core::GroupedProblem& problem, const core::GroupEntry* table,
            const planning::HopperLaunch& plan, const Context& context) {
  Params params = params_of(problem.gemm, plan);
  params.has_groups = true;
  params.groups = problem.groups;
  params.group_table = table;
  params.redirects = problem.groups.redirects();
  params.quad_store = params.quad_store && !problem.groups.scatter.present();
  params.plain_store = params.plain_store && !params.redirects;
  launch_with(params, plan, context);
}

void launch(const core::ConvProblem& problem, const planning::HopperLaunch& plan, const Context& context) {
  const core::FilterLayout layout = problem.filter_layout(core::FilterOrder::taps);
  Params params = params_of(problem.gemm(problem.filter.as_matrix(layout)), plan);
  set_windows(params, problem, plan);
  launch_with(params, plan, context);
}

}  // namespace lowmm::cuda::hopper
