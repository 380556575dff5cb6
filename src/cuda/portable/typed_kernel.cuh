// The portable GEMM with the typed main loop. A CTA takes one work item at a time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "cuda/portable/typed_epilogue.cuh"
#include "cuda/portable/typed_kernels.hpp"
#include "cuda/portable/typed_mainloop.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "plan/portable_typed.hpp"

namespace lowmm::cuda::portable {

template <class Config>
__global__ void __launch_bounds__(Config::kThreads, Config::kMinCtas)
    typed_kernel(const __grid_constant__ TypedParameters parameters) {
  const RowGroups& groups = parameters.groups;
  ptx::wait_for_previous_grid();
  for (int64_t index = blockIdx.x; index < (groups.present() ? groups.count() : parameters.work.count());
       index += gridDim.x) {
    const WorkItem item = groups.present() ? groups.item(index) : parameters.work.item(index);
    const auto totals = TypedMainloop<Config>(parameters, item).run();
    ptx::launch_dependents();
    const TypedEpilogue<Config> epilogue(parameters, item);
    __syncthreads();  // the epilogue overwrites the ring
    epilogue.store(totals);
    __syncthreads();
  }
}

template <DType kElement, size_t kTile>
constexpr TypedKernel typed_kernel_or_null() {
  if constexpr (planning::has_typed_kernel(planning::kTypedTiles[kTile], kElement)) {
    return typed_kernel<TypedConfig<kElement, kTile>>;
  } else {
    return nullptr;
  }
}

template <DType kElement>
TypedKernel typed_kernel_of(int tile) {
  return [tile]<size_t... kTiles>(std::index_sequence<kTiles...>) {
    return std::array{typed_kernel_or_null<kElement, kTiles>()...}.at(tile);
  }(std::make_index_sequence<planning::kTypedTiles.size()>());
}

}  // namespace lowmm::cuda::portable
