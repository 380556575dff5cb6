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

// The special-function units bound this, so two values of one token share a reciprocal.
template <class T>
struct Silu {
  __device__ __forceinline__ float4 operator()(float4 x, float4 up) const {
    const auto denominator = [](float a) { return 1.0F + __expf(fminf(-a, kMostExponent)); };
    const auto pair = [&](float& a, float& b) {
      const float first = denominator(a);
      const float second = denominator(b);
      const float inverse = __fdividef(1.0F, first * second);
      a *= inverse * second;
      b *= inverse * first;
    };
    pair(x.x, T::kSwapAB ? x.z : x.y);
    pair(T::kSwapAB ? x.y : x.z, x.w);
    return T::kGated ? float4{x.x * up.x, x.y * up.y, x.z * up.z, x.w * up.w} : x;
  }

  static constexpr float kMostExponent = 43;  // the product stays below 2^126
};

// Calls visit(activate), in a copy of its code for each function. The shuffle keeps the compiler from merging
// the branches of several calls.
template <class T, class Visit>
__device__ __forceinline__ void with_function(const core::ActivationRule& rule, const Visit& visit) {
  using Rule = core::ActivationRule;
  constexpr int kSilu = -1;  // whose settings are constants
  const int function = uniform(rule.is_silu() ? kSilu : rule.function);
  if (function == kSilu) return visit(Silu<T>{});
  if (function == Rule::sigmoid) return visit(Activate<T, Rule::sigmoid>{rule});
  if constexpr (!T::kGated) {
    if (function == Rule::relu2) return visit(Activate<T, Rule::relu2>{rule});
  }
  visit(Activate<T, Rule::gelu>{rule});
}

// Returns the units of OutputTile<T>, in the output's 16-bit type.
template <class T>
__device__ __forceinline__ auto activated(const Params& params, const typename T::Acc& acc) {
  using Out = OutputTile<T>;
  // Units; given more in one block, ptxas mixes them until it spills.
  constexpr int kAtOnce = Out::kUnits % 4 == 0 ? 4 : Out::kUnits % 3 == 0 ? 3 : 2;
  static_assert(Out::kUnits % kAtOnce == 0);
  std::array<std::array<uint2, Out::kUnits>, Out::kMmaTiles> units;
#pragma unroll
  for (int first = 0; first < Out::kMmaTiles * Out::kUnits; first += kAtOnce) {
    const int mma = first / Out::kUnits;
    std::array<float4, kAtOnce> results;
    with_function<T>(params.act, [&](const auto& function) {
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int unit = first % Out::kUnits + i;
        results[i] = function(unit_of(acc[mma], unit), unit_of(acc[mma + T::kMmaTiles - Out::kMmaTiles],
                                                               unit + T::kUnits - Out::kUnits));
      }
    });
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      uint2& unit = units[mma][first % Out::kUnits + i];
      unit = params.out.values.type == DType::bf16 ? narrow<true>(results[i]) : narrow<false>(results[i]);
      asm volatile("" : "+r"(unit.x), "+r"(unit.y));  // here, and not where it is stored
    }
  }
  return units;
}

// Adds the 16-bit addend of an output that takes TMA stores. A lane loads pairs of one token's outputs, which
// under swap-AB are then transposed.
template <class T>
__device__ __forceinline__ void add_addend(const Params& params, const Consumer& self, const Work& work,
                                           typename T::Acc& acc) {
  constexpr int kAtOnce = T::kDefersStores         ? 16
                          : T::kAccRegisters > 128 ? 2
                                                   : 4;  // units; the deferred results' registers are free
  const core::Array addend = params.out.addend();
#pragma unroll
  for (int mma = 0; mma < T::kMmaTiles; ++mma) {
    // The shuffles keep these from taking registers through the main loop.
    const int lane = __shfl_sync(~0U, self.lane, self.lane);
    const int row = uniform(self.mma_row<T>(mma) + 16 * self.warp);
    const TokenPlace token = place_of<T>(params, work, work.token + lane / 4 + (T::kSwapAB ? 0 : row));
    const int weight = work.weight + lane % 4 * 2 + (T::kSwapAB ? row : 0);
    const uint16_t* from = static_cast<const uint16_t*>(addend.data) + token.offset + weight;
    const int64_t down = token.down;
    // What is left of the matrix, along the units and along a unit's two halves.
    const int units = T::kSwapAB ? token.left : params.n - weight;
    const int halves = T::kSwapAB ? params.n - weight : token.left;
#pragma unroll
    for (int begin = 0; begin < T::kUnits; begin += kAtOnce) {
      const int count = std::min(int{kAtOnce}, T::kUnits - begin);
      std::array<std::array<uint32_t, 2>, kAtOnce> pairs{};
      __syncwarp();  // keeps ptxas from starting all the loads at once, which spills
#pragma unroll
      for (int i = 0; i < count; ++i, from += T::kSwapAB ? down : 8) {
        const bool inside = 8 * (begin + i) < units;
        ptx::load(pairs[i][0], from, inside && halves > 0);
        ptx::load(pairs[i][1], from + (T::kSwapAB ? 8 : down), inside && halves > 8);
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
