// Instantiates a family's kernels: its main loop in the pipeline, for each row of its table.
//
// The build compiles a family in LOWMM_PARTS parts side by side, and row i belongs to part i % LOWMM_PARTS.
// A LOWMM_BLOCK_M other than 0 keeps only the tiles of that height.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "cuda/hopper/pipeline.cuh"
#include "cuda/hopper/registry.hpp"
#include "cuda/hopper/tile.cuh"

namespace lowmm::cuda::hopper {

struct Tiled;
struct Streaming;

// All but `Family` and `kRow` are there for a profiler, which shows gemm_kernel<Dequant, Streaming, 16, 64,
// 2>.
template <class Family, class Scheduling, int kBlockM, int kBlockN, int kRow>
__global__ void __launch_bounds__(Tile<Family, kRow>::kThreads, Tile<Family, kRow>::kCtasPerSm)
    gemm_kernel(const __grid_constant__ Params params) {
  run_pipeline<Tile<Family, kRow>>(params);
}

// A Family has a table, kKernels, and a main loop, `template <class Tile> Loop`.
template <class Family, int kPart = LOWMM_PART>
class Instantiation {
 public:
  Instantiation() { add(std::make_integer_sequence<int, Family::kKernels.size()>()); }

 private:
  template <int... kRows>
  static void add(std::integer_sequence<int, kRows...> /*rows*/) {
    (add_row<kRows>(), ...);
  }

  template <int kRow>
  static void add_row() {
    constexpr planning::HopperKernel kKernel = Family::kKernels[kRow];
    if constexpr (kRow % LOWMM_PARTS == kPart && (LOWMM_BLOCK_M == 0 || LOWMM_BLOCK_M == kKernel.block_m)) {
      using Scheduling = std::conditional_t<Tile<Family, kRow>::kStreaming, Streaming, Tiled>;
      register_kernel(kKernel, reinterpret_cast<const void*>(
                                   gemm_kernel<Family, Scheduling, kKernel.block_m, kKernel.block_n, kRow>));
    }
  }
};

}  // namespace lowmm::cuda::hopper
