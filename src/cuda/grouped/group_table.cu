#include "cuda/grouped/group_table.hpp"

#include <cstdint>
#include <span>

#include "cuda/grouped/group_scan.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda {
namespace {

constexpr int kIdThreads = 512;
constexpr int kNoRow = INT32_MAX;

// Leaves in each span its first row, and in place of its count the row after its last. Only the two ends of
// a run of equal ids write anything, and a second run makes its group mixed.
__device__ void find_runs(const core::GroupRule& rule, std::span<core::GroupEntry> entries) {
  for (int group = static_cast<int>(threadIdx.x); group < rule.count; group += kIdThreads)
    entries[group].span = {kNoRow, 0, false};
  __syncthreads();
#pragma unroll 4
  for (int64_t row = threadIdx.x; row < rule.extent; row += kIdThreads) {
    const int previous = rule.id(row - 1);
    const int group = rule.id(row);
    const int next = rule.id(row + 1);
    if (group < 0) continue;
    core::GroupSpan& span = entries[group].span;
    if (previous != group && atomicMin(&span.first, static_cast<int>(row)) != kNoRow) span.mixed = true;
    if (next != group) atomicMax(&span.count, static_cast<int>(row + 1));
  }
  __syncthreads();
}

__global__ void __launch_bounds__(kIdThreads)
    group_table_kernel(const __grid_constant__ core::GroupRule rule, uint32_t tile_rows,
                       std::span<core::GroupEntry> entries) {
  ptx::launch_dependents_and_wait();
  if (rule.kind == Groups::ids) find_runs(rule, entries);
  const auto lane = static_cast<int>(threadIdx.x);
  if (lane >= 32) return;

  int64_t tiles = 0;
  const auto write = [&](int group, const core::GroupSpan& span) {
    const int64_t own = ceil_div(static_cast<uint32_t>(span.count), tile_rows);
    const int64_t through = tiles + warp_sums(own, lane);
    if (group < rule.count) entries[group] = {span, through - own};
    tiles = __shfl_sync(kWholeWarp, through, 31);
  };
  if (rule.kind == Groups::ids) {
    for (int group = lane; group - lane < rule.count; group += 32) {
      const core::GroupSpan run = group < rule.count ? entries[group].span : core::GroupSpan{};
      write(group, run.count == 0 ? core::GroupSpan{}
                                  : core::GroupSpan{run.first, run.count - run.first, run.mixed});
    }
  } else {
    for_each_span(rule, lane, write);
  }
  if (lane == 0) entries[rule.count] = {{}, tiles};
}

__global__ void __launch_bounds__(kIdThreads)
    stretch_kernel(const __grid_constant__ core::GroupRule rule, int factor, int32_t* values) {
  ptx::launch_dependents_and_wait();
  for (auto group = static_cast<int>(threadIdx.x); group < rule.count; group += kIdThreads)
    values[group] = static_cast<int32_t>(rule.value(group)) * factor;
}

}  // namespace

core::GroupRule launch_stretch(const core::GroupRule& rule, int factor, int32_t* values,
                               const Context& context) {
  launch_kernel(stretch_kernel, {.grid = dim3(1), .block = dim3(kIdThreads), .dependent = true},
                context.stream, rule, factor, values);
  core::GroupRule stretched = rule;
  stretched.constant = false;
  stretched.extent *= factor;
  stretched.values = {values, 1};
  return stretched;
}

core::GroupTable launch_group_table(const core::GroupRule& rule, int tile_rows, const Context& context) {
  const LaunchShape shape{
      .grid = dim3(1), .block = dim3(rule.kind == Groups::ids ? kIdThreads : 32), .dependent = true};
  auto* const entries = reinterpret_cast<core::GroupEntry*>(context.workspace.data());
  launch_kernel(group_table_kernel, shape, context.stream, rule, tile_rows,
                std::span(entries, rule.count + 1));
  return {entries, rule.count};
}

}  // namespace lowmm::cuda
