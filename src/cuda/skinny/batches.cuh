// Every CTA of the expert kernel routes and sorts the choices for itself, and lists its own share as batches.
// An expert's batches take its choices in their order, so all CTAs agree on them.
#pragma once

#include "cuda/grouped/group_scan.cuh"
#include "cuda/moe/router.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/skinny/dealing.hpp"
#include "cuda/skinny/expert_params.hpp"
#include "cuda/skinny/tile.cuh"

namespace lowmm::cuda::skinny {

class BatchLister {
 public:
  __device__ explicit BatchLister(const ExpertParams& params)
      : params_(params),
        choices_(params.choices),
        counts_(&shared_at<int>(choices_.tokens * params.router.token_bytes)),
        experts_(counts_ + choices_.experts),
        weights_(reinterpret_cast<float*>(experts_ + choices_.count())) {}

  // The layer's first kernel releases its second only after its own wait, so the second needs none here.
  // The first makes a dry run before its wait, which warms the instruction cache.
  __device__ __forceinline__ void run() const {
    if (!params_.first) ptx::launch_dependents();
    prefetch();
#pragma unroll 1
    for (int pass = params_.first ? 0 : 1; pass < 2; ++pass) {
      const bool live = __shfl_sync(~0U, pass, 0) == 1;
      for (int expert = thread(); expert < choices_.experts; expert += kThreads) counts_[expert] = 0;
      __syncthreads();
      if (live && params_.first) {
        ptx::wait_for_previous_grid();
        ptx::launch_dependents();
      }
      params_.router.rule.present() ? route(live) : read_ids(live);
      __syncthreads();
      list();
      __syncthreads();
    }
  }

 private:
  static constexpr int kThreads = 32 * kWarps;

  __device__ static int thread() { return static_cast<int>(threadIdx.x); }
  __device__ static int warp() { return thread() / 32; }

  __device__ __forceinline__ void prefetch() const {
    const core::Indices& map = choices_.map;
    const int entry = 16 * thread();
    ptx::prefetch_word(static_cast<const std::byte*>(map.data) + entry * map.stride * (map.wide ? 8 : 4),
                       entry < choices_.map_size);
    moe::Router::prefetch(params_.router);
  }

  __device__ bool writes_table() const {
    return params_.table.rows != nullptr && blockIdx.x + 1 == gridDim.x;
  }

  __device__ __forceinline__ void record(int choice, int expert, float weight, bool live) const {
    experts_[choice] = expert;
    weights_[choice] = weight;
    if (expert >= 0) atomicAdd(counts_ + expert, 1);
    if (!live || !writes_table()) return;
    params_.table.rows[choice] = expert < 0 ? -1 : choice;
    params_.table.weights[choice] = weight;
  }

  __device__ __forceinline__ void read_ids(bool live) const {
#pragma unroll 1
    for (int choice = thread(); choice < choices_.count(); choice += kThreads) {
      int slot = choice;
      const int token = params_.slots.divide(slot);
      const bool weighs = live && (params_.combines || writes_table());
      const float weight = weighs ? choices_.weight(token, slot) : 0;
      record(choice, live ? choices_.expert(token, slot) : min(choice, choices_.experts - 1), weight, live);
    }
  }

  __device__ __forceinline__ void route(bool live) const {
    const int token = warp();
    if (token >= choices_.tokens) return;
    const moe::Chosen chosen =
        moe::Router(params_.router, token * params_.router.token_bytes).run(token, live);
#pragma unroll 1
    for (int slot = lane(); slot < choices_.slots; slot += 32) {
      const bool routed = slot < choices_.top_k;
      const int expert = !live ? 0 : routed ? choices_.local(chosen.id) : choices_.shared_expert(slot);
      record(token * choices_.slots + slot, expert,
             routed || !live ? chosen.weight : choices_.weight(token, slot), live);
    }
  }

  __device__ int batches_of(int expert) const {
    return params_.batch_rows.quotient(counts_[expert] + params_.batch_rows.value() - 1);
  }

  // Each warp numbers all batches, with a run of experts for each lane, and then fills in some of the CTA's.
  __device__ __forceinline__ void list() const {
    if (warp() >= params_.listing_warps) return;
    const int run = ceil_div(static_cast<uint32_t>(choices_.experts), 32);
    const int first_expert = lane() * run;
    int own = 0;
#pragma unroll 4
    for (int expert = first_expert; expert < min(first_expert + run, choices_.experts); ++expert)
      own += batches_of(expert);
    const int through = warp_sums(own, lane());
    const int batches = params_.combines ? choices_.tokens : __shfl_sync(~0U, through, 31);
    const int units = params_.batch_units.value();
    const UnitRange share = share_of(blockIdx.x, gridDim.x, batches, units);
    const auto begin = static_cast<int>(share.begin);
    const auto end = static_cast<int>(share.end);
    const int first = params_.batch_units.quotient(begin);
    const int count = begin == end ? 0 : params_.batch_units.quotient(end - 1) + 1 - first;
    auto* const list = &shared_at<Batch>(params_.layer.shared.kept);
    if (thread() == 0) list[count].members = 0;
#pragma unroll 1
    for (int i = warp(); i < count; i += params_.listing_warps) {
      const int number = first + i;
      Batch& batch = list[i];
      const int rows =
          params_.combines ? list_token(batch, number) : list_expert(batch, number, through - own, run);
      if (lane() > 0) continue;
      batch.first_unit = max(begin - number * units, 0);
      batch.end_unit = min(end - number * units, units);
      batch.members = static_cast<int16_t>(params_.combines ? max(rows, 1) : 1 << params_.layer.pair_shift);
      batch.rows = static_cast<int16_t>(rows);
      batch.token = number;
    }
  }

  __device__ __forceinline__ void add_row(Batch& batch, int row, int choice) const {
    batch.sources[row] = params_.first ? params_.slots.quotient(choice) : choice;
    batch.choices[row] = static_cast<int16_t>(choice);
    batch.experts[row] = static_cast<int16_t>(experts_[choice]);
    batch.weights[row] = weights_[choice];
  }

  __device__ static int lanes_before(uint32_t lanes) { return __popc(lanes & ((1U << lane()) - 1)); }

  // Both return the batch's rows.
  __device__ __forceinline__ int list_token(Batch& batch, int token) const {
    const int choice = token * choices_.slots + lane();
    const bool taken = lane() < choices_.slots && experts_[choice] >= 0;
    const uint32_t lanes = __ballot_sync(~0U, taken);
    if (taken) add_row(batch, lanes_before(lanes), choice);
    return __popc(lanes);
  }

  // `before` counts the batches of the earlier lanes' experts.
  __device__ __forceinline__ int list_expert(Batch& batch, int number, int before, int run) const {
    const int owner = 31 - __clz(__ballot_sync(~0U, before <= number));
    const int candidate = owner * run + lane();
    const int own = lane() < run && candidate < choices_.experts ? batches_of(candidate) : 0;
    const int start = __shfl_sync(~0U, before, owner) + warp_sums(own, lane()) - own;
    const int place = 31 - __clz(__ballot_sync(~0U, start <= number));
    const int expert = owner * run + place;
    int row = (__shfl_sync(~0U, start, place) - number) * params_.batch_rows.value();
    const int rows = min(counts_[expert] + row, params_.batch_rows.value());
#pragma unroll 2
    for (int choice = lane(); row < rows; choice += 32) {
      const bool taken = choice < choices_.count() && experts_[choice] == expert;
      const uint32_t lanes = __ballot_sync(~0U, taken);
      const int own_row = row + lanes_before(lanes);
      if (taken && own_row >= 0 && own_row < rows) add_row(batch, own_row, choice);
      row += __popc(lanes);
    }
    return rows;
  }

  const ExpertParams& params_;
  const core::Choices& choices_;
  int* counts_;     // of each expert's choices
  int* experts_;    // of each choice
  float* weights_;  // of each choice, where they are needed
};

// A place in the CTA's list.
class Pass {
 public:
  __device__ explicit Pass(const ExpertParams& params)
      : at_(params.layer.shared.kept), unit_(batch().first_unit) {}

  __device__ const Batch& batch() const { return shared_at<Batch>(at_); }
  __device__ int sources_at() const { return at_ + static_cast<int>(offsetof(Batch, sources)); }
  __device__ int first_unit() const { return unit_; }
  __device__ bool exists() const { return batch().members > 0; }
  __device__ bool opens_batch() const { return unit_ == batch().first_unit; }

  __device__ __forceinline__ Job job(int warp) const {
    return Job::of(warp, batch().end_unit - unit_, batch().members);
  }
  __device__ bool works(const Job& job) const { return job.unit < job.units && batch().rows > 0; }

  // The batch's row that a job takes, or its first.
  __device__ static int row(const ExpertParams& params, const Job& job) {
    return params.combines ? job.member : 0;
  }
  __device__ int expert(const ExpertParams& params, const Job& job) const {
    return batch().experts[row(params, job)];
  }
  __device__ int tile(const ExpertParams& params, const Job& job) const {
    return unit_ + job.unit + (params.combines ? 0 : job.member * params.layer.units);
  }

  __device__ __forceinline__ void advance(const Job& job) {
    unit_ += job.units;
    if (unit_ < batch().end_unit) return;
    at_ += sizeof(Batch);
    unit_ = batch().first_unit;
  }

 private:
  int at_;
  int unit_;
};

}  // namespace lowmm::cuda::skinny
