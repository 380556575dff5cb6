// Turns a problem and its plan into a kernel's argument, and launches it.
#include "cuda/hopper/hopper.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "cuda/hopper/kernels.hpp"
#include "cuda/hopper/params.hpp"
#include "cuda/hopper/tensor_map.hpp"
#include "cuda/runtime/check.hpp"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda::hopper {
namespace {

using ptx::MmaType;

const void* kernel_at(int index) {
  constexpr auto kFinders = []<int... kPart>(std::integer_sequence<int, kPart...>) {
    return std::array{&kernel_in_part<kPart>...};
  }(std::make_integer_sequence<int, kParts>());
  return kFinders[index % kParts](index);
}

Feed feed_of(const core::Matrix& matrix, int64_t batch, int box_rows) {
  const core::Array& elements = matrix.elements;
  const int64_t bytes = core::element_bytes(elements.type);
  const bool batched = elements.batch_stride != 0;
  const int64_t matrices = batched ? batch : 1;
  Feed feed{};
  feed.constant = matrix.constant;
  if (matrix.packing == Packing::plain) {
    feed.map = make_tensor_map(elements.data, {matrix.k * bytes, matrix.rows, matrices},
                               elements.row_stride * bytes, elements.batch_stride * bytes, box_rows);
    feed.x_step = planning::kStageBytes;
    feed.z_batch = batched ? 1 : 0;
  } else {
    static_assert(core::SlabLayout::kSlabBytes == planning::kStageBytes);
    const core::SlabLayout layout = matrix.slab_layout();
    feed.map =
        make_tensor_map(elements.data, {planning::kStageBytes, layout.padded_rows, layout.slabs * matrices},
                        layout.offset(1, 0), layout.offset(0, planning::kStageBytes), box_rows);
    feed.z_step = 1;
    feed.z_batch = batched ? static_cast<int>(layout.slabs) : 0;
  }
  return feed;
}

template <class Void>
bool takes_quads(const core::BasicArray<Void>& array) {
  const size_t quad_bytes = size_t{4} * core::element_bytes(array.type);
  return array.column_stride == 1 && array.row_stride % 4 == 0 && array.batch_stride % 4 == 0 &&
         reinterpret_cast<uintptr_t>(array.data) % quad_bytes == 0;
}

// The operand's scales, if they are of this kind.
Scales scales_of(const core::Matrix& matrix, bool along_k) {
  if (!matrix.format.scaled || (matrix.format.block_k != 0) != along_k) return {};
  const core::Array& scales = matrix.scales;
  const int64_t block_rows = matrix.format.block_rows;
  const bool quads = along_k && ceil_div(matrix.k, matrix.format.block_k) % 4 == 0 && takes_quads(scales);
  return {.data = static_cast<const float*>(scales.data),
          .batch_stride = scales.batch_stride,
          .row_stride = block_rows == 0 ? 0 : scales.row_stride,
          .step_stride = scales.column_stride,
          .row_shift = block_rows == 0 ? 0 : std::countr_zero(static_cast<uint64_t>(block_rows)),
          .quads = quads};
}

MmaType mma_type(DType rows, DType columns) {
  if (rows == DType::bf16) return MmaType::bf16;
  if (rows == DType::f16) return MmaType::f16;
  if (rows == DType::e4m3) return columns == DType::e4m3 ? MmaType::e4m3_e4m3 : MmaType::e4m3_e5m2;
  return columns == DType::e4m3 ? MmaType::e5m2_e4m3 : MmaType::e5m2_e5m2;
}

Params params_of(const core::GemmProblem& problem, const planning::HopperLaunch& plan) {
  const planning::HopperKernel& tile = plan.config();
  const core::MutableArray& out = problem.out.values;
  const DType a = problem.a.elements.type;
  const DType w = problem.w.elements.type;

  Params params{};
  params.tokens = feed_of(problem.a, problem.batch, tile.tokens() / plan.cluster_n);
  params.weights = feed_of(problem.w, problem.batch, tile.weights() / plan.cluster_m);

  if (plan.tma_store) {
    params.out_map = make_tensor_map(out.data, {2 * problem.n, problem.m, problem.batch}, 2 * out.row_stride,
                                     2 * out.batch_stride, std::min(tile.tokens(), 64));
  }
  params.scheduler =
      Scheduler::of(plan, problem.batch, problem.m, problem.n, problem.k * core::element_bytes(a));
  params.shared = plan.shared_layout();
  params.m = static_cast<int>(problem.m);
  params.n = static_cast<int>(problem.n);
  params.stages = plan.stages;
  params.staging = plan.staging;
  params.mma_type = tile.weights_on_rows ? mma_type(w, a) : mma_type(a, w);
  params.tma_store = plan.tma_store;
  params.quad_store = takes_quads(out);
  params.reuse_ring = plan.reuse_ring;
  params.early = plan.early;
  params.token_factors = scales_of(problem.a, true);
  params.weight_factors = scales_of(problem.w, true);
  params.weight_factors.row_shift = 0;  // they are fetched by block
  // Quads go past the L1, which is slow where all the tokens of a block ask for the same one.
  params.token_factors.quads = params.token_factors.quads && params.token_factors.row_shift == 0;
  params.token_scales = scales_of(problem.a, false);
  params.weight_scales = scales_of(problem.w, false);
  params.bias = problem.out.bias;
  params.has_vectors =
      params.token_scales.data != nullptr || params.weight_scales.data != nullptr || params.bias.present();
  params.has_factors = params.token_factors.data != nullptr || params.weight_factors.data != nullptr;
  params.out = {.values = out, .bias = {}, .accumulate = problem.out.accumulate};
  return params;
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
  const LaunchShape shape{.grid = dim3(plan.clusters * plan.cluster_ctas()),
                          .block = dim3(plan.config().threads()),
                          .shared_bytes = static_cast<size_t>(params.shared.bytes),
                          .cluster = dim3(plan.cluster_ctas()),
                          .dependent = true};
  void* argument = &params;
  launch_kernel(kernel_at(plan.kernel), shape, &argument, context.stream);
}

}  // namespace lowmm::cuda::hopper
