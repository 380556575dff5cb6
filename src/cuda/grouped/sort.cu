#include "cuda/grouped/sort.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cuda/alignment.hpp"
#include "cuda/epilogue.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/runtime/launch.hpp"
#include "cuda/shared_memory.cuh"

namespace lowmm::cuda {
namespace {

constexpr int kIdThreads = 1024;
constexpr int kRowWarps = 8;

// Each CTA finds every group's span for itself, and writes its share of the ids.
__global__ void __launch_bounds__(kIdThreads)
    deal_ids_kernel(const __grid_constant__ core::GroupRule rule, int* in_place, int* to_sort) {
  ptx::launch_dependents();
  const auto thread = static_cast<int>(threadIdx.x);
  auto& spanned = shared_at<unsigned long long>(0);
  int* first = &shared_at<int>(sizeof(spanned));
  int* end = first + rule.count;
  if (thread == 0) spanned = 0;
  for (int group = thread; group < rule.count; group += kIdThreads) {
    first[group] = rule.extent;
    end[group] = 0;
  }
  __syncthreads();
  ptx::wait_for_previous_grid();
#pragma unroll 4
  for (int64_t row = thread; row < rule.extent; row += kIdThreads) {
    const int previous = rule.id(row - 1);
    const int group = rule.id(row);
    const int next = rule.id(row + 1);
    if (group >= 0 && previous != group) atomicMin(first + group, static_cast<int>(row));
    if (group >= 0 && next != group) atomicMax(end + group, static_cast<int>(row + 1));
  }
  __syncthreads();
  for (int group = thread; group < rule.count; group += kIdThreads) {
    if (end[group] > 0) atomicAdd(&spanned, static_cast<unsigned long long>(end[group] - first[group]));
  }
  __syncthreads();
  const bool sorts = spanned > rule.extent + rule.extent / 4ULL;
  for (int64_t row = int64_t{blockIdx.x} * kIdThreads + thread; row < rule.extent;
       row += int64_t{gridDim.x} * kIdThreads) {
    const int group = rule.id(row);
    in_place[row] = sorts ? -1 : group;
    to_sort[row] = sorts ? group : -1;
  }
}

// A warp takes a row. `vectors` counts its 16-byte pieces, if it can be copied as such.
__global__ void __launch_bounds__(32 * kRowWarps)
    unsort_kernel(const core::Array results, const int* rows, const core::Output out, int64_t m, int64_t n,
                  int64_t vectors) {
  ptx::launch_dependents_and_wait();
  const int size = core::element_bytes(results.type);
  for (int64_t row = int64_t{blockIdx.x} * kRowWarps + threadIdx.x / 32; row < m;
       row += int64_t{gridDim.x} * kRowWarps) {
    if (rows[row] < 0) continue;
    const auto* from = static_cast<const std::byte*>(results.data) + results.index(0, rows[row], 0) * size;
    auto* to = static_cast<std::byte*>(out.values.data) + out.values.index(0, row, 0) * size;
    for (int64_t first = threadIdx.x % 32; first < vectors; first += 4 * 32) {
      uint4 pieces[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        pieces[i] = reinterpret_cast<const uint4*>(from)[min(first + 32 * i, vectors - 1)];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (first + 32 * i < vectors) reinterpret_cast<uint4*>(to)[first + 32 * i] = pieces[i];
      }
    }
    for (int64_t column = vectors * 16 / size + threadIdx.x % 32; column < n; column += 32)
      finish(out, out.values.index(0, row, column), load_float(from, results.type, column));
  }
}

}  // namespace

void deal_ids(const core::GroupRule& groups, int* in_place, int* to_sort, const Context& context) {
  const int most = context.max_sms > 0 ? std::min(context.max_sms, 16) : 16;
  const LaunchShape shape{.grid = dim3(std::min(groups.extent / kIdThreads + 1, most)),
                          .block = dim3(kIdThreads),
                          .shared_bytes = 2 * sizeof(int) * (groups.count + 1),
                          .dependent = true,
                          .max_shared_carveout = true};
  launch_kernel(deal_ids_kernel, shape, context.stream, groups, in_place, to_sort);
}

void unsort(const core::Array& results, const int* rows, const core::GemmProblem& problem,
            const planning::DeviceModel& device, const Context& context) {
  const core::Output& out = problem.out;
  const bool copies =
      results.type == out.values.type && !out.accumulate && rows_aligned(out.values, sizeof(uint4));
  const int64_t ctas = std::min<int64_t>(ceil_div(problem.m, kRowWarps), 8 * device.processors);
  launch_kernel(unsort_kernel,
                {.grid = striding_grid(ctas, device), .block = dim3(32 * kRowWarps), .dependent = true},
                context.stream, results, rows, out, problem.m, problem.n,
                copies ? core::bytes_of(results.type, problem.n) / 16 : 0);
}

}  // namespace lowmm::cuda
