// The list of tiles as every role sees it. For a grouped call it follows from values on the device, which one
// warp turns into a table in shared memory while the barriers are set up.
#pragma once

#include "cuda/grouped/group_scan.cuh"
#include "cuda/hopper/shared.cuh"
#include "cuda/ptx/dependent_launch.cuh"

namespace lowmm::cuda::hopper {

template <class T>
class WorkList {
 public:
  __device__ WorkList(const Params& params, const Seat& seat) : params_(params), seat_(seat) {}

  // Otherwise nothing below may be asked until the set-up is over.
  __device__ bool known_at_once() const { return T::kWindows || !params_.has_groups; }

  __device__ __forceinline__ int count() const {
    return groups_divide_m() ? table()[params_.groups.count].first_tile * params_.scheduler.tiles_n
                             : params_.scheduler.tiles;
  }

  __device__ __forceinline__ Work work(int tile) const {
    if (groups_divide_m()) return params_.scheduler.work(seat_, tile, table(), params_.groups.count);
    return params_.scheduler.work(seat_, tile);
  }

  // An empty group of K takes one stage, of zeros.
  __device__ __forceinline__ Steps steps(int tile) const {
    if constexpr (!T::kGroupsDivideK) return seat_.steps;
    const int count = table()[params_.scheduler.batch_tiles.quotient(tile)].count;
    return {0, max(ceil_div(count, planning::kStageBytes / 2), 1)};
  }

  __device__ GroupRows* table() const { return &shared_at<GroupRows>(params_.shared.groups); }

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll 1
    for (int tile = seat_.cluster; tile < count(); tile += params_.scheduler.clusters) visit(tile);
  }

  // For one warp.
  __device__ __forceinline__ void write_table(int lane) const {
    const core::GroupRule& rule = params_.groups;
    if (!rule.constant || params_.group_table != nullptr) ptx::wait_for_previous_grid();
    int tiles = 0;
    const auto write = [&](int group, const core::GroupSpan& span) {
      const int own = params_.scheduler.cluster_m.quotient(ceil_div(span.count, T::kTokens) +
                                                           params_.scheduler.cluster_m.value() - 1);
      const int through = tiles + warp_sums(own, lane);
      if (group < rule.count) table()[group] = {span.first, span.count, through - own};
      tiles = __shfl_sync(kWholeWarp, through, 31);
    };
    if (params_.group_table == nullptr) {
      for_each_span<4>(rule, lane, write);
    } else {
#pragma unroll 1
      for (int group = lane; group - lane < rule.count; group += 32)
        write(group, group < rule.count ? params_.group_table[group].span : core::GroupSpan{});
    }
    if (lane == 0) table()[rule.count] = {0, 0, tiles};
  }

 private:
  __device__ bool groups_divide_m() const { return !T::kGroupsDivideK && !known_at_once(); }

  const Params& params_;
  const Seat& seat_;
};

}  // namespace lowmm::cuda::hopper
