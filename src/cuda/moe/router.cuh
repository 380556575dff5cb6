// One warp routes one token. Of each run of 128 experts a lane looks after four, in shared memory, and each
// round takes the best of the lanes' best. A lone warp pays for every instruction, so no loop tests for the
// last expert: the run is filled up with excluded ones.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "cuda/floats.cuh"
#include "cuda/moe/router_params.hpp"
#include "cuda/ptx/global_load.cuh"
#include "cuda/shared_memory.cuh"

namespace lowmm::cuda::moe {

struct Chosen {
  int id;
  float weight;
};

class Router {
 public:
  // `scratch` is the offset of RouterParams::token_bytes of shared memory.
  __device__ Router(const RouterParams& params, int scratch)
      : params_(params),
        rule_(params.rule),
        logits_(&shared_at<float>(scratch)),
        ranks_(&shared_at<uint32_t>(scratch + params.token_bytes / 2)) {}

  // Before the previous kernel has ended.
  __device__ __forceinline__ static void prefetch(const RouterParams& params) {
    const auto expert = static_cast<int>(32 * threadIdx.x);
    ptx::prefetch_word(address_of(params.bias, 0, expert),
                       params.bias.present() && expert < params.rule.experts);
  }

  // Lane j gets slot j. Unless `live`, it reads no global memory.
  __device__ __forceinline__ Chosen run(int token, bool live) const {
    const float greatest = Rule::key(__reduce_max_sync(~0U, load(token, live)));
    float sum = 1;
    // Renormalizing cancels the sum.
    if (rule_.scoring == Routing::softmax && (!rule_.renormalize || rule_.bias.present())) {
      sum = 0;
      for_own([&](int first) {
        const Four<float> logits = four(logits_, first);
#pragma unroll
        for (const float logit : logits) sum += Rule::exp(logit - greatest);
      });
      sum = add_lanes(sum);
    }
    if (rule_.bias.present()) rank_scores(greatest, sum, live);
    if (rule_.top_groups < rule_.groups) exclude_groups();

    const int id = choose();
    __syncwarp();
    const bool has_slot = lane() < rule_.top_k;
    const float score = rule_.score(logits_[id], greatest, sum);
    const float best = Rule::key(__reduce_max_sync(~0U, has_slot ? Rule::rank(score) : Rule::kExcluded));
    const float term = has_slot ? rule_.term(score, best) : 0;
    return {id, rule_.weight(term, add_lanes(term))};
  }

 private:
  using Rule = core::RoutingRule;

  template <class Value>
  struct alignas(16) Four : std::array<Value, 4> {};

  template <class Value>
  __device__ static Four<Value>& four(Value* values, int first) {
    return *reinterpret_cast<Four<Value>*>(values + first);
  }

  __device__ static int lane() { return static_cast<int>(threadIdx.x % 32); }

  __device__ __forceinline__ static float add_lanes(float value) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0U, value, distance);
    return value;
  }

  // Visits the first of the lane's four experts in each run.
  template <class Visit>
  __device__ __forceinline__ void for_own(const Visit& visit) const {
    int run = 0;
#pragma unroll 1
    do {
      visit(run + 4 * lane());
      run += planning::kRouterRun;
    } while (run < rule_.experts);
  }

  __device__ __forceinline__ Four<float> load_four(const Floats& array, int row, int first, bool live) const {
    std::array<uint32_t, 4> bits{};
    const std::byte* from = address_of(array, row, first);
    const int count = live ? rule_.experts - first : 0;
#pragma unroll
    for (int i = 0; i < 4; ++i, from += array.column_stride) {
      if (i < count && array.type.bytes == 4) bits[i] = *reinterpret_cast<const uint32_t*>(from);
      if (i < count && array.type.bytes == 2) bits[i] = *reinterpret_cast<const uint16_t*>(from);
    }
    Four<float> values{};
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = to_float(bits[i], array.type);
    return values;
  }

  // Returns the rank of the lane's greatest logit.
  __device__ __forceinline__ uint32_t load(int token, bool live) const {
    uint32_t greatest = Rule::kExcluded;
    for_own([&](int first) {
      Four<float> logits = load_four(params_.logits, token, first, live);
      Four<uint32_t> ranks{};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const bool exists = first + i < rule_.experts;
        ranks[i] = exists ? Rule::rank(logits[i]) : Rule::kExcluded;
        logits[i] = exists ? logits[i] : -INFINITY;
        greatest = max(greatest, ranks[i]);
      }
      four(logits_, first) = logits;
      four(ranks_, first) = ranks;
    });
    return greatest;
  }

  __device__ __forceinline__ void rank_scores(float greatest, float sum, bool live) const {
    for_own([&](int first) {
      const Four<float> biases = load_four(params_.bias, 0, first, live);
      const Four<float> logits = four(logits_, first);
      Four<uint32_t> ranks{};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t rank = Rule::rank(rule_.score(logits[i], greatest, sum) + biases[i]);
        ranks[i] = first + i < rule_.experts ? rank : Rule::kExcluded;
      }
      four(ranks_, first) = ranks;
    });
  }

  // A power of two of lanes share a group.
  __device__ __forceinline__ void exclude_groups() const {
    __syncwarp();
    const int shift = __clz(rule_.groups - 1) - 27;
    const int group = lane() >> shift;
    const int own = lane() & ((1 << shift) - 1);
    const int end = group < rule_.groups ? (group + 1) * rule_.group_size : 0;
    uint32_t best = Rule::kExcluded;
    uint32_t second = Rule::kExcluded;
    const auto meet = [&](uint32_t rank) {
      second = max(second, min(best, rank));
      best = max(best, rank);
    };
#pragma unroll 4
    for (int expert = group * rule_.group_size + own; expert < end; expert += 1 << shift)
      meet(ranks_[expert]);
#pragma unroll 1
    for (int distance = 1; distance < 1 << shift; distance *= 2) {
      const uint32_t others_second = __shfl_xor_sync(~0U, second, distance);
      meet(__shfl_xor_sync(~0U, best, distance));
      second = max(second, others_second);
    }
    const uint32_t rank = rule_.group_rank(best, second);
    int better = 0;
#pragma unroll 4
    for (int other = 0; other < rule_.groups; ++other) {
      const uint32_t others = __shfl_sync(~0U, rank, other << shift);
      better += others > rank || (others == rank && other < group) ? 1 : 0;
    }
    const int excluded_end = better >= rule_.top_groups ? end : 0;
#pragma unroll 4
    for (int expert = group * rule_.group_size + own; expert < excluded_end; expert += 1 << shift)
      ranks_[expert] = Rule::kExcluded;
    __syncwarp();
  }

  __device__ __forceinline__ int choose() const {
    int chosen = 0;
#pragma unroll 1
    for (int slot = 0; slot < rule_.top_k; ++slot) {
      uint32_t best = Rule::kExcluded;
      uint32_t own = UINT32_MAX;
      for_own([&](int first) {
        const Four<uint32_t> ranks = four(ranks_, first);
        const uint32_t lower = max(ranks[0], ranks[1]);
        const uint32_t upper = max(ranks[2], ranks[3]);
        const int place = upper > lower ? (ranks[3] > ranks[2] ? 3 : 2) : (ranks[1] > ranks[0] ? 1 : 0);
        own = max(lower, upper) > best ? first + place : own;
        best = max(best, max(lower, upper));
      });
      const uint32_t id = __reduce_min_sync(~0U, __reduce_max_sync(~0U, best) == best ? own : UINT32_MAX);
      if (id == own) ranks_[id] = Rule::kExcluded;
      if (lane() == slot) chosen = static_cast<int>(id);
    }
    return chosen;
  }

  const RouterParams& params_;
  const Rule& rule_;
  float* logits_;
  uint32_t* ranks_;
};

}  // namespace lowmm::cuda::moe
