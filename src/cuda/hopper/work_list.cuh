// The list of tiles as every warp role sees it. For a grouped call it follows from values on the device,
// which one warp turns into a table in shared memory while the barriers are set up.
#pragma once

#include "cuda/grouped/group_scan.cuh"
#include "cuda/hopper/shared.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/ptx/global_load.cuh"

namespace lowmm::cuda::hopper {

// One warp writes the table. A lane takes a run of groups, so that few steps wait for other lanes.
template <class T>
__device__ __forceinline__ void write_group_table(const Params& params, int lane) {
  constexpr int kRun = 8;
  const core::GroupRule& rule = params.groups;
  const core::GroupEntry* given = params.group_table;
  const auto join = [&](uint32_t before, uint32_t value) { return rule.join(before, value); };
  const auto tiles_of = [&](int rows) {
    const SmallDivisor& cluster_m = params.scheduler.cluster_m;
    return cluster_m.quotient(ceil_div(static_cast<uint32_t>(rows), T::kBlockM) + cluster_m.value() - 1);
  };
  const int64_t ahead = int64_t{lane} * kRun * rule.values.stride * (rule.values.wide ? 8 : 4);
  ptx::prefetch_word(static_cast<const std::byte*>(rule.values.data) + ahead,
                     given == nullptr && lane * kRun < rule.count);
  if (!rule.constant || given != nullptr) ptx::wait_for_previous_grid();

  auto* table = &shared_at<GroupRows>(params.shared.groups);
  uint32_t rows = 0;
  int tiles = 0;
#pragma unroll 1
  for (int first = lane * kRun; first - lane * kRun < rule.count; first += 32 * kRun) {
    int starts[kRun]{};
    int counts[kRun]{};
    if (given == nullptr) {
      uint32_t own = 0;
#pragma unroll
      for (int i = 0; i < kRun; ++i) counts[i] = static_cast<int>(rule.value(min(first + i, rule.count - 1)));
#pragma unroll
      for (int i = 0; i < kRun; ++i) own = join(own, counts[i] = first + i < rule.count ? counts[i] : 0);
      const uint32_t through = join(rows, warp_scan(own, lane, join));
      const uint32_t earlier = __shfl_up_sync(kWholeWarp, through, 1);
      uint32_t before = lane == 0 ? rows : earlier;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const core::GroupSpan span = rule.span(before, counts[i]);
        before = join(before, counts[i]);
        starts[i] = span.first;
        counts[i] = span.count;
      }
      rows = __shfl_sync(kWholeWarp, through, 31);
    } else {
#pragma unroll
      for (int i = 0; i < kRun && first + i < rule.count; ++i) {
        starts[i] = given[first + i].span.first;
        counts[i] = given[first + i].span.count;
      }
    }
    int own = 0;
#pragma unroll
    for (const int count : counts) own += tiles_of(count);
    const int through = tiles + warp_sums(own, lane);
    int next = through - own;
#pragma unroll
    for (int i = 0; i < kRun; next += tiles_of(counts[i++])) {
      if (first + i < rule.count) table[first + i] = {starts[i], counts[i], next};
    }
    tiles = __shfl_sync(kWholeWarp, through, 31);
  }
  if (lane == 0) table[rule.count] = {0, 0, tiles};
}

__device__ __forceinline__ GroupRows group_of(const Params& params, const Work& work) {
  return shared_at<GroupRows>(params.shared.groups + work.batch * planning::kGroupBytes);
}

// The stages of a group of K. An empty one takes one stage, of zeros. A K-major operand's stages are its
// blocks of scales, so the first and the last may hold parts of other groups.
template <class T>
__device__ __forceinline__ Steps steps_of(const Params& params, const GroupRows& group) {
  if constexpr (!T::kSpans) return {0, max(ceil_div(group.count, planning::kStageBytes / 2), 1)};
  const int first = min(group.first / planning::kStageBytes, params.scheduler.steps - 1);
  return {first, max(ceil_div(group.first + group.count, planning::kStageBytes) - first, 1)};
}

template <class T>
class WorkList {
 public:
  __device__ WorkList(const Params& params, const CtaCoord& cta) : params_(params), cta_(cta) {}

  // If false, the methods below may be called only after await_set_up().
  __device__ bool known_at_once() const { return T::kConvolves || !params_.has_groups; }

  __device__ __forceinline__ int count() const {
    return groups_divide_m() ? table()[params_.groups.count].first_tile * params_.scheduler.tiles_n
                             : params_.scheduler.tiles;
  }

  __device__ __forceinline__ Work work(int tile) const {
    if (groups_divide_m()) return params_.scheduler.work(cta_, tile, table(), params_.groups.count);
    return params_.scheduler.work(cta_, tile);
  }

  __device__ __forceinline__ Steps steps(int tile) const {
    if constexpr (!T::kGroupsDivideK) return cta_.steps;
    return T::kSpans || params_.has_groups ? steps_of<T>(params_, span(tile)) : cta_.steps;
  }

  // Where the groups divide K.
  __device__ __forceinline__ GroupRows span(int tile) const {
    return table()[params_.scheduler.batch_tiles.quotient(tile)];
  }

  __device__ GroupRows* table() const { return &shared_at<GroupRows>(params_.shared.groups); }

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll 1
    for (int tile = cta_.cluster; tile < count(); tile += params_.scheduler.clusters) visit(tile);
  }

 private:
  __device__ bool groups_divide_m() const { return !T::kGroupsDivideK && !known_at_once(); }

  const Params& params_;
  const CtaCoord& cta_;
};

}  // namespace lowmm::cuda::hopper
