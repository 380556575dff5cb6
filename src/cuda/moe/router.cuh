// One warp routes one token. Lane i looks after the experts i, i + 32, ..., in shared memory, and each round
// takes the best of the lanes' best.
#pragma once

#include <array>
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
  // `scratch` is the offset of RouterParams::token_bytes() of shared memory.
  __device__ Router(const RouterParams& params, int scratch)
      : params_(params), rule_(params.rule), entries_(&shared_at<Entry>(scratch)) {}

  // Before the previous kernel has ended.
  __device__ __forceinline__ static void prefetch(const RouterParams& params) {
    const auto expert = static_cast<int>(32 * threadIdx.x);
    ptx::prefetch_word(address_of(params.bias, 0, expert),
                       params.bias.present() && expert < params.rule.experts);
  }

  // Lane j gets slot j. Unless `live`, it reads no global memory.
  __device__ __forceinline__ Chosen run(int token, bool live) const {
    const float greatest = Rule::key(__reduce_max_sync(~0U, load(token, live)));
    float sum = 0;
    if (rule_.scoring == Routing::softmax) {
      for_own([&](int expert) { sum += Rule::exp(entries_[expert].logit - greatest); });
      sum = add_lanes(sum);
    }
    if (rule_.bias.present()) {
      for_own([&](int expert) {
        Entry& entry = entries_[expert];
        entry.rank = Rule::rank(rule_.score(entry.logit, greatest, sum) + __uint_as_float(entry.rank));
      });
    }
    if (rule_.top_groups < rule_.groups) exclude_groups();

    const int id = choose();
    __syncwarp();
    const bool has_slot = lane() < rule_.top_k;
    const float score = rule_.score(entries_[id].logit, greatest, sum);
    const float best = Rule::key(__reduce_max_sync(~0U, has_slot ? Rule::rank(score) : Rule::kExcluded));
    const float term = has_slot ? rule_.term(score, best) : 0;
    return {id, rule_.weight(term, add_lanes(term))};
  }

 private:
  using Rule = core::RoutingRule;

  struct Entry {
    float logit;
    uint32_t rank;  // at first the bits of any bias
  };

  __device__ static int lane() { return static_cast<int>(threadIdx.x % 32); }

  __device__ __forceinline__ static float add_lanes(float value) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0U, value, distance);
    return value;
  }

  template <class Visit>
  __device__ __forceinline__ void for_own(const Visit& visit) const {
    constexpr int kAtOnce = 4;
#pragma unroll 1
    for (int first = lane(); first < rule_.experts; first += 32 * kAtOnce) {
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + 32 * i < rule_.experts) visit(first + 32 * i);
      }
    }
  }

  // Returns the rank of the lane's greatest logit.
  __device__ __forceinline__ uint32_t load(int token, bool live) const {
    constexpr int kAtOnce = 8;
    uint32_t greatest = Rule::kExcluded;
#pragma unroll 1
    for (int first = lane(); first < rule_.experts; first += 32 * kAtOnce) {
      std::array<uint32_t, kAtOnce> logits{};
      std::array<uint32_t, kAtOnce> biases{};
#pragma unroll
      for (int i = 0, expert = first; i < kAtOnce; ++i, expert += 32) {
        load_bits(logits[i], params_.logits, token, expert, live && expert < rule_.experts);
        load_bits(biases[i], params_.bias, 0, expert, live && expert < rule_.experts);
      }
#pragma unroll
      for (int i = 0, expert = first; i < kAtOnce; ++i, expert += 32) {
        if (expert >= rule_.experts) break;
        const float logit = to_float(logits[i], params_.logits.type);
        const uint32_t rank = Rule::rank(logit);
        greatest = max(greatest, rank);
        entries_[expert] = {
            logit, rule_.bias.present() ? __float_as_uint(to_float(biases[i], params_.bias.type)) : rank};
      }
    }
    return greatest;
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
      meet(entries_[expert].rank);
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
#pragma unroll 1
    for (int expert = group * rule_.group_size + own; better >= rule_.top_groups && expert < end;
         expert += 1 << shift)
      entries_[expert].rank = Rule::kExcluded;
    __syncwarp();
  }

  __device__ __forceinline__ int choose() const {
    int chosen = 0;
#pragma unroll 1
    for (int slot = 0; slot < rule_.top_k; ++slot) {
      uint32_t best = Rule::kExcluded;
      uint32_t own = UINT32_MAX;
      for_own([&](int expert) {
        const uint32_t rank = entries_[expert].rank;
        own = rank > best ? expert : own;
        best = max(best, rank);
      });
      const uint32_t id = __reduce_min_sync(~0U, __reduce_max_sync(~0U, best) == best ? own : UINT32_MAX);
      if (id == own) entries_[id].rank = Rule::kExcluded;
      if (lane() == slot) chosen = static_cast<int>(id);
    }
    return chosen;
  }

  const RouterParams& params_;
  const Rule& rule_;
  Entry* entries_;
};

}  // namespace lowmm::cuda::moe
