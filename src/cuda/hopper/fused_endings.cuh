// What the epilogue may do to scaled accumulators in registers: add a residual, or apply an activation.
#pragma once

#include <algorithm>
#include <array>

#include "cuda/hopper/shared.cuh"
#include "cuda/hopper/store_quad.cuh"
#include "cuda/hopper/tile.cuh"
#include "cuda/ptx/matrix_store.cuh"

namespace lowmm::cuda::hopper {

template <class T, core::ActivationRule::Function kFunction>
struct Activate {
  const core::ActivationRule& rule;

  __device__ __forceinline__ float4 operator()(float4 x, float4 up) const {
    const auto one = [&](float a, float b) {
      return T::kGated ? rule.apply<kFunction>(a, b) : rule.apply<kFunction>(a);
    };
    return {one(x.x, up.x), one(x.y, up.y), one(x.z, up.z), one(x.w, up.w)};
  }
};

// Calls visit(activate), in a copy of its code for each function.
template <class T, class Visit>
__device__ __forceinline__ void with_function(const core::ActivationRule& rule, const Visit& visit) {
  using Rule = core::ActivationRule;
  if (rule.function == Rule::sigmoid) return visit(Activate<T, Rule::sigmoid>{rule});
  if constexpr (!T::kGated) {
    if (rule.function == Rule::relu2) return visit(Activate<T, Rule::relu2>{rule});
  }
  visit(Activate<T, Rule::gelu>{rule});
}

// Leaves the results in the first accumulators, as those of OutputTile<T>.
template <class T>
__device__ __forceinline__ void activate(const Params& params, typename T::Acc& acc) {
  using Out = OutputTile<T>;
  with_function<T>(params.act, [&](const auto& function) {
#pragma unroll
    for (int i = 0; i < Out::kMmaTiles * Out::kUnits; ++i) {
      const int mma = i / Out::kUnits;
      const int unit = i % Out::kUnits;
      const float4 up = unit_of(acc[mma + T::kMmaTiles - Out::kMmaTiles], unit + T::kUnits - Out::kUnits);
      set_unit(acc[mma], unit, function(unit_of(acc[mma], unit), up));
    }
  });
}

// Adds the 16-bit addend of an output that takes TMA stores. A lane loads pairs of one token's outputs, which
// under swap-AB are then transposed.
template <class T>
__device__ __forceinline__ void add_addend(const Params& params, const Consumer& self, const Work& work,
                                           typename T::Acc& acc) {
  constexpr int kAtOnce = T::kDefersStores ? 16 : 4;  // units; the deferred results' registers are free
  const core::Array addend = params.out.addend();
#pragma unroll
  for (int mma = 0; mma < T::kMmaTiles; ++mma) {
    const int row = self.mma_row<T>(mma) + 16 * self.warp;
    const int token = work.token + self.lane / 4 + (T::kSwapAB ? 0 : row);
    const int weight = work.weight + self.lane % 4 * 2 + (T::kSwapAB ? row : 0);
    const uint16_t* first = static_cast<const uint16_t*>(addend.data) + work.batch * addend.batch_stride +
                            token * addend.row_stride + weight;
#pragma unroll
    for (int begin = 0; begin < T::kUnits; begin += kAtOnce) {
      const int count = std::min(int{kAtOnce}, T::kUnits - begin);
      std::array<std::array<uint32_t, 2>, kAtOnce> pairs{};
#pragma unroll
      for (int i = 0; i < 2 * count; ++i) {
        const int down = 8 * (T::kSwapAB ? begin + i / 2 : i % 2);
        const int along = 8 * (T::kSwapAB ? i % 2 : begin + i / 2);
        ptx::load(pairs[i / 2][i % 2], first + down * addend.row_stride + along,
                  down < work.end - token && along < params.n - weight);
      }
#pragma unroll
      for (int i = 0; i < count; ++i) {
        uint2 quad{pairs[i][0], pairs[i][1]};
        if (T::kSwapAB) quad = {ptx::transposed(quad.x), ptx::transposed(quad.y)};
        set_unit(acc[mma], begin + i, add(unit_of(acc[mma], begin + i), upcast(quad, addend.type)));
      }
    }
  }
}

}  // namespace lowmm::cuda::hopper
