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

// The scheduling and the tile are there for a profiler, which shows gemm_kernel<Dequant, Streaming, 16, 64,
// 2, 0>.
template <class Family, class Scheduling, int kBlockM, int kBlockN, int kRow, int kVariant>
__global__ void __launch_bounds__(Tile<Family, kRow, kVariant>::kThreads,
                                  Tile<Family, kRow, kVariant>::kCtasPerSm)
    gemm_kernel(const __grid_constant__ Params params) {
  run_pipeline<Tile<Family, kRow, kVariant>>(params);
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
      add_variants<kRow>(std::make_integer_sequence<int, kKernel.has_variants() ? kVariants : 1>());
    }
  }

  template <int kRow, int... kVariant>
  static void add_variants(std::integer_sequence<int, kVariant...> /*variants*/) {
    (add_kernel<kRow, kVariant>(), ...);
  }

  template <int kRow, int kVariant>
  static void add_kernel() {
    using T = Tile<Family, kRow, kVariant>;
    // A gated tile cannot find these block scales, and tiled kernels take no 8-bit weights.
    if constexpr ((!T::kGated || kVariant != static_cast<int>(Dequantizer::e4m3_blocks)) &&
                  (T::kStreaming || kVariant < static_cast<int>(Dequantizer::e4m3))) {
      using Scheduling = std::conditional_t<T::kStreaming, Streaming, Tiled>;
      register_kernel(T::kConfig, kVariant,
                      reinterpret_cast<const void*>(
                          gemm_kernel<Family, Scheduling, T::kBlockM, T::kBlockN, kRow, kVariant>));
    }
  }
};

}  // namespace lowmm::cuda::hopper
