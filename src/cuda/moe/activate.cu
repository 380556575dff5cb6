// The activation between the gate_up GEMM and the down GEMM, fused with the quantization of its result.
#include <algorithm>
#include <array>
#include <cstdint>

#include "cuda/icache_warmup.cuh"
#include "cuda/moe/moe.hpp"
#include "cuda/moe/row_writer.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda {
namespace moe {
namespace {

constexpr int kWarps = 4;
constexpr int kCtasPerSm = 8;
constexpr int kMostWarps = 16;  // of a CTA that takes one row

template <class Vector>
struct ActivationSource {
  using Loaded = std::array<Vector, 2>;  // gate and up, or 16 of them in turn
  static constexpr int kAhead = Vector::kAligned ? 2 : 1;

  const core::ActivateProblem& problem;
  int64_t row;
  bool used;

  __device__ __forceinline__ Loaded load(int64_t column) const {
    Loaded loaded{};
    if (!used) return loaded;
    const bool interleaved = problem.rule.interleaved;
    const int count = cut(kVectorElements, problem.out.k - column);
    const int64_t first = row * problem.gate_up.row_stride + (interleaved ? 2 * column : column);
    loaded[0].template load<false>(problem.gate_up, first, interleaved ? 2 * count : count);
    if (!problem.rule.gated) return loaded;
    loaded[1].template load<false>(problem.gate_up, first + (interleaved ? kVectorElements : problem.out.k),
                                   interleaved ? 2 * count - kVectorElements : count);
    return loaded;
  }

  __device__ __forceinline__ Values values(const Loaded& loaded) const {
    const DType type = problem.gate_up.type;
    const std::array both{loaded[0].values(type), loaded[1].values(type)};
    const core::ActivationRule& rule = problem.rule;
    Values results = both[0];
    Values ups = both[1];
    if (rule.interleaved) {
#pragma unroll
      for (int i = 0; i < kVectorElements; ++i) {
        results[i] = both[i / 4][i % 4 * 2];
        ups[i] = both[i / 4][i % 4 * 2 + 1];
      }
    }
    // The usual activation takes no branch between its values.
    if (rule.gated && rule.function == core::ActivationRule::sigmoid) {
#pragma unroll
      for (int i = 0; i < kVectorElements; ++i)
        results[i] = rule.apply<core::ActivationRule::sigmoid>(results[i], ups[i]);
    } else if (rule.present()) {
#pragma unroll
      for (int i = 0; i < kVectorElements; ++i) results[i] = rule(results[i], ups[i]);
    }
    if (problem.out.format.scaled) {
#pragma unroll
      for (int i = 0; i < kVectorElements; i += 2) {
        const float2 pair = upcast_pair(narrow_pair({results[i], results[i + 1]}, DType::bf16), DType::bf16);
        results[i] = pair.x;
        results[i + 1] = pair.y;
      }
    }
    return results;
  }
};

template <class Vector>
__global__ void __launch_bounds__(32 * kMostWarps, kWarps* kCtasPerSm / kMostWarps)
    activate_kernel(const __grid_constant__ core::ActivateProblem problem,
                    const __grid_constant__ Segments segments, bool cta_has_row, bool icache_warmup) {
  ptx::launch_dependents();
  after_previous_grid(icache_warmup, [&](bool live) {
    const int used = live ? *problem.used_rows : 0;
    const int64_t count = (problem.zeroes_rest || !live ? problem.out.rows : used) * segments.in_row();
    const int64_t warps = blockDim.x / 32;
    for (int64_t index = blockIdx.x * warps + threadIdx.x / 32; index < count; index += gridDim.x * warps) {
      Segment segment = segments[index];
      segment.cta_has_row = cta_has_row;
      write_segment(problem.out, ActivationSource<Vector>{problem, segment.row, segment.row < used}, segment,
                    [&](const auto& store) {
                      if (live) store(segment.row);
                    });
    }
  });
}

}  // namespace
}  // namespace moe

void activate(const core::ActivateProblem& problem, const planning::DeviceModel& model,
              const Context& context) {
  const core::MutableMatrix& out = problem.out;
  const int64_t resident_warps = model.processors * moe::kWarps * moe::kCtasPerSm;
  // A row's one scale needs all its segments, which then meet in a CTA.
  const bool cta_has_row = out.format.scaled && out.format.block_k == 0 && 2 * out.rows <= resident_warps;
  const moe::Segments segments(
      out.rows, out.k, cta_has_row ? std::min(resident_warps, moe::kMostWarps * out.rows) : resident_warps);
  const int64_t warps = cta_has_row ? segments.in_row() : moe::kWarps;
  const int64_t ctas = ceil_div(out.rows * segments.in_row(), warps);
  const bool halves = core::element_bytes(problem.gate_up.type) == 2 && out.k % kVectorElements == 0;
  const LaunchShape shape{.grid = striding_grid(ctas, model),
                          .block = dim3(32 * warps),
                          .dependent = true,
                          .max_shared_carveout = true};
  launch_kernel(halves ? moe::activate_kernel<moe::HalfVector> : moe::activate_kernel<moe::GatheredVector>,
                shape, context.stream, problem, segments, cta_has_row,
                needs_icache_warmup(ctas, model.processors));
}

}  // namespace lowmm::cuda
