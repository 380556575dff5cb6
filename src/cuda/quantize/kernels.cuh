// The quantizer's two kernels. One keeps a block in registers between the search and the cast, and so
// reads each value once. The other serves blocks too large for that, in two passes.
#pragma once

#include <array>
#include <cstdint>

#include "core/problem.hpp"
#include "cuda/divisor.hpp"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/quantize/search.cuh"
#include "cuda/quantize/tiling.hpp"

namespace lowmm::cuda::quantizer {

// What a kernel is built for. kMinCtas CTAs of the largest size fit an SM, which bounds the registers.
template <class RuleType, class VectorType, int kVectorsPerThread, int kLargestCta, int kCtasPerSm>
struct Config {
  using Rule = RuleType;
  using Vector = VectorType;
  static constexpr int kVectors = kVectorsPerThread;
  static constexpr int kMaxThreads = kLargestCta;
  static constexpr int kMinCtas = kCtasPerSm;
};

template <class Rule>
__device__ __forceinline__ bool needs_range(const core::QuantizeProblem& problem) {
  return Rule::kSearch == Search::range && problem.out.format.offset;
}

// One thread's share of a tile.
template <class Config>
class Share {
  using Rule = typename Config::Rule;
  using Vector = typename Config::Vector;

 public:
  __device__ __forceinline__ Share(const core::QuantizeProblem& problem, const Tiling& tiling,
                                   const Portion& portion)
      : problem_(problem), tiling_(tiling), portion_(portion) {}

  template <bool kLastUse>
  __device__ __forceinline__ void load() {
    for_each_vector(problem_.source, [&](int slot, int64_t index, int count) {
      vectors_[slot].template load<kLastUse>(problem_.source, index, count);
    });
  }

  __device__ __forceinline__ void search(Found& found) const {
    if constexpr (Rule::kSearch == Search::finite_amax) {
      for_each_value(
          [&](float value) { found.amax_bits = max(found.amax_bits, core::finite_magnitude_bits(value)); });
    } else {
      uint32_t running_max = 0;
#pragma unroll
      for (const Vector& vector : vectors_) running_max = vector.reduce_max(running_max);
      found.amax_bits = max(found.amax_bits, Vector::amax_bits(running_max, problem_.source.type));
      if (needs_range<Rule>(problem_)) for_each_value([&](float value) { found.extend_range(value); });
    }
  }

  __device__ __forceinline__ void store(const typename Rule::Scale& scale) const {
    for_each_vector(problem_.out.elements, [&](int slot, int64_t index, int count) {
      Rule::template store<Vector::kAligned>(problem_, index, count,
                                             vectors_[slot].values(problem_.source.type), scale);
    });
  }

 private:
  template <class Void, class Visit>
  __device__ __forceinline__ void for_each_vector(core::BasicArray<Void> array, const Visit& visit) const {
    if constexpr (Vector::kAligned) array.column_stride = 1;  // as it is, but now the compiler knows
    int64_t index = array.index(portion_.first.batch, portion_.first.row, portion_.first.column);
    const int64_t step = array.index(0, tiling_.row_step(), tiling_.column_step());
#pragma unroll
    for (int slot = 0; slot < Config::kVectors; ++slot, index += step) {
      if (tiling_.holds(portion_, slot)) visit(slot, index, portion_.columns - slot * tiling_.column_step());
    }
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_value(const Visit& visit) const {
    for_each_vector(problem_.source, [&](int slot, int64_t /*index*/, int count) {
      const Values values = vectors_[slot].values(problem_.source.type);
#pragma unroll
      for (int i = 0; i < kVectorElements; ++i) {
        if (Vector::kAligned || i < count) visit(values[i]);
      }
    });
  }

  const core::QuantizeProblem& problem_;
  const Tiling& tiling_;
  Portion portion_;
  std::array<Vector, Config::kVectors> vectors_{};
};

// A team is the threads that share a block. 2^team_shift is its size, rounded up.
template <class Config>
__global__ void __launch_bounds__(Config::kMaxThreads, Config::kMinCtas)
    quantize_in_registers(const __grid_constant__ core::QuantizeProblem problem,
                          const __grid_constant__ Tiling tiling, int team_shift, int teams_per_cta) {
  using Rule = typename Config::Rule;
  ptx::launch_dependents();
  const int team = static_cast<int>(threadIdx.x) >> team_shift;
  const int member = static_cast<int>(threadIdx.x) - (team << team_shift);
  const Extent& blocks = tiling.tiles();
  for (int64_t first = int64_t{blockIdx.x} * teams_per_cta; first < blocks.count();
       first += int64_t{gridDim.x} * teams_per_cta) {
    // Teams past the end load the last block again, since their warp's shuffles need them.
    const Position block = blocks.position(min(first + team, blocks.count() - 1));
    const Portion portion = tiling.portion(block, member);
    Share<Config> share(problem, tiling, portion);
    // The condition keeps the index arithmetic ahead of the PDL wait, where it costs nothing.
    if (tiling.holds(portion, 0)) ptx::wait_for_previous_grid();
    share.template load<true>();
    ptx::wait_for_previous_grid();
    Found found;
    share.search(found);
    found.share_in_team(tiling.team_threads(), needs_range<Rule>(problem));
    if (first + team >= blocks.count()) break;
    const typename Rule::Scale scale = Rule::scale(problem, block, found);
    if (member == 0) Rule::store_scale(problem, block, scale);
    share.store(scale);
  }
}

// Several CTAs can share a block. Then a first launch leaves each one's maximum in `partials`, all of which
// it overwrites, and a second launch casts.
struct Passes {
  Extent blocks;
  Divisor parts;       // CTAs for each block
  uint32_t* partials;  // [block][part]; null if there is one launch
  bool search;
  bool cast;
};

template <class Config>
__global__ void __launch_bounds__(Config::kMaxThreads, Config::kMinCtas)
    quantize_in_passes(const __grid_constant__ core::QuantizeProblem problem,
                       const __grid_constant__ Tiling tiling, const __grid_constant__ Passes passes) {
  using Rule = typename Config::Rule;
  ptx::launch_dependents_and_wait();
  const auto member = static_cast<int>(threadIdx.x);
  const int64_t parts = passes.parts.value();
  for (int64_t item = blockIdx.x; item < passes.blocks.count() * parts; item += gridDim.x) {
    const auto [block, part] = passes.parts.divide(item);
    const int64_t begin = block * tiling.tiles_per_block();
    const int64_t end = begin + tiling.tiles_per_block();
    Found found;
    if (passes.search) {
      for (int64_t index = begin + part; index < end; index += parts) {
        Share<Config> share(problem, tiling, tiling.portion(tiling.tiles().position(index), member));
        share.template load<false>();
        share.search(found);
      }
    } else if (passes.partials != nullptr) {
      for (int64_t other = member; other < parts; other += tiling.team_threads()) {
        found.amax_bits = max(found.amax_bits, passes.partials[block * parts + other]);
      }
    }
    found.share_in_team(tiling.team_threads(), needs_range<Rule>(problem));
    if (!passes.cast) {
      if (member == 0) passes.partials[item] = found.amax_bits;
      continue;
    }
    const Position position = passes.blocks.position(block);
    const typename Rule::Scale scale = Rule::scale(problem, position, found);
    if (member == 0 && part == 0) Rule::store_scale(problem, position, scale);
    if constexpr (Rule::kSearch != Search::finite_amax) {
      // Backwards, since what the search read last is still in the cache.
      for (int64_t index = end - 1 - part; index >= begin; index -= parts) {
        Share<Config> share(problem, tiling, tiling.portion(tiling.tiles().position(index), member));
        share.template load<true>();
        share.store(scale);
      }
    }
  }
}

}  // namespace lowmm::cuda::quantizer
