// Finds a kernel among those that are built, and launches it.
#include "cuda/hopper/hopper.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "cuda/hopper/params.hpp"
#include "cuda/hopper/registry.hpp"
#include "cuda/runtime/check.hpp"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda::hopper {
namespace {

// In the order of planning::hopper_kernels(), and null for a kernel that is not built.
std::vector<std::array<const void*, kVariants>>& functions() {
  static std::vector<std::array<const void*, kVariants>> all(planning::hopper_kernels().size());
  return all;
}

const void* function_of(const planning::HopperKernel& kernel, Dequantizer dequantizer = {}) {
  return functions()
      .at(&kernel - planning::hopper_kernels().data())
      .at(kernel.has_variants() ? static_cast<int>(dequantizer) : 0);
}

// Any kernel that is built, or null.
const planning::HopperKernel* any_kernel() {
  const auto found = std::ranges::find_if(planning::hopper_kernels(), is_built);
  return found == planning::hopper_kernels().end() ? nullptr : &*found;
}

void launch_with(Params& params, const planning::HopperLaunch& plan, const Context& context) {
  params.condition = ConditionFlags::of(plan.condition, context.workspace.data());
  const LaunchShape shape{.grid = dim3((plan.clusters + plan.idle_clusters) * plan.cluster_ctas()),
                          .block = dim3(plan.config().threads()),
                          .shared_bytes = static_cast<size_t>(params.shared.bytes),
                          .cluster = dim3(plan.cluster_ctas()),
                          .dependent = true};
  void* argument = &params;
  launch_kernel(function_of(plan.config(), params.dequantizer), shape, &argument, context.stream);
}

}  // namespace

void register_kernel(const planning::HopperKernel& kernel, int variant, const void* function) {
  const auto all = planning::hopper_kernels();
  functions().at(std::ranges::find(all, kernel) - all.begin()).at(variant) = function;
}

bool is_built(const planning::HopperKernel& kernel) { return function_of(kernel) != nullptr; }

bool kernels_load() {
  if (any_kernel() == nullptr) return false;
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, function_of(*any_kernel()));
  // Any other error, such as a lack of memory, says nothing about the GPU.
  if (status != cudaErrorNoKernelImageForDevice && status != cudaErrorInvalidDeviceFunction)
    check(status, "loading the Hopper kernels");
  cudaGetLastError();
  return status == cudaSuccess;
}

int clustered_sms(int cluster_ctas, int shared_bytes_per_cta) {
  const void* kernel = function_of(*any_kernel());
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes_per_cta),
        "sizing a kernel's shared memory");
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {static_cast<unsigned>(cluster_ctas), 1, 1};
  const cudaLaunchConfig_t config{.gridDim = dim3(cluster_ctas),
                                  .blockDim = dim3(any_kernel()->threads()),
                                  .dynamicSmemBytes = static_cast<size_t>(shared_bytes_per_cta),
                                  .stream = nullptr,
                                  .attrs = &cluster,
                                  .numAttrs = 1};
  int clusters = 0;
  const cudaError_t status = cudaOccupancyMaxActiveClusters(&clusters, kernel, &config);
  // A green context may have no room for a large cluster.
  if (status != cudaErrorInvalidClusterSize) check(status, "counting the clusters that fit");
  cudaGetLastError();
  return clusters * cluster_ctas;
}

void launch(const core::LinearProblem& problem, const planning::HopperLaunch& plan, const Context& context) {
  Params params = params_of(problem.gemm, plan);
  params.act = problem.epilogue.act;
  launch_with(params, plan, context);
}

void launch(const core::GroupedProblem& problem, const core::GroupEntry* table,
            const planning::HopperLaunch& plan, const Context& context) {
  Params params = params_of(problem.gemm, plan);
  params.has_groups = true;
  params.groups = problem.groups;
  params.group_table = table;
  params.act = problem.act;
  params.gathers = plan.gathers;
  const core::Array& tokens = problem.gemm.a.elements;
  params.gather = {static_cast<const std::byte*>(tokens.data), problem.sources,
                   static_cast<uint32_t>(core::bytes_of(tokens.type, tokens.row_stride))};
  params.redirects = problem.groups.redirects();
  params.quad_store = params.quad_store && !problem.groups.scatter.present();
  params.plain_store = params.plain_store && !params.redirects;
  launch_with(params, plan, context);
}

void launch(const core::ConvProblem& problem, const planning::HopperLaunch& plan, const Context& context) {
  Params params = params_of(problem, plan);
  launch_with(params, plan, context);
}

}  // namespace lowmm::cuda::hopper
