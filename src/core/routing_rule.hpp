// The arithmetic of routing, for host and device. Experts are compared by rank, an integer in the order of
// their keys.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/problem.hpp"
#include "lowmm/routing.hpp"

namespace lowmm::core {

struct RoutingRule {
  static constexpr uint32_t kExcluded = 0;  // below every rank

  Array logits;  // [token, expert]
  Array bias;    // [1, expert]
  int tokens = 0;
  int experts = 0;
  int top_k = 0;
  int groups = 1;
  int top_groups = 1;
  int group_size = 0;
  Routing::Scoring scoring = Routing::softmax;
  bool renormalize = false;
  float scale = 1;

  LOWMM_HD bool present() const { return logits.present(); }

  LOWMM_HD static uint32_t rank(float key) {
    const auto bits = bit_cast<uint32_t>(key + 0.0F);  // the zeros are equal
    return key != key ? UINT32_MAX : bits >> 31 != 0 ? ~bits : bits | 0x80000000U;
  }
  LOWMM_HD static float key(uint32_t rank) {
    return bit_cast<float>(rank >> 31 != 0 ? rank << 1 >> 1 : ~rank);
  }

  LOWMM_HD static float exp(float x) {
#ifdef __CUDA_ARCH__
    return __expf(x);
#else
    return std::exp(x);
#endif
  }
  LOWMM_HD static float over(float x, float y) {
#ifdef __CUDA_ARCH__
    return __fdividef(x, y);
#else
    return x / y;
#endif
  }

  // A softmax takes the token's greatest logit, and its sum of exp(logit - greatest).
  LOWMM_HD float score(float logit, float greatest, float sum) const {
    if (scoring == Routing::softmax) return over(exp(logit - greatest), sum);
    return scoring == Routing::sigmoid ? over(1, 1 + exp(-logit)) : logit;
  }

  // Without a bias the logits are the keys. They order as the scores do, and rounding makes no ties of them.
  LOWMM_HD uint32_t group_rank(uint32_t best, uint32_t second) const {
    return bias.present() ? rank(key(best) + key(second)) : best;
  }

  // A chosen expert's weight is weight(term(score, the greatest of the chosen scores), the sum of the terms).
  LOWMM_HD float term(float score, float greatest) const {
    return scoring == Routing::topk_softmax ? exp(score - greatest) : score;
  }
  LOWMM_HD float weight(float term, float sum) const {
    return (renormalize || scoring == Routing::topk_softmax ? over(term, sum + 1e-20F) : term) * scale;
  }
};

struct RouteProblem {
  RoutingRule rule;
  MutableArray ids;  // [token, slot]
  MutableArray weights;

  LOWMM_HD void set_id(int token, int slot, int id) const {
    const int64_t index = ids.index(0, token, slot);
    if (ids.type == DType::i64) {
      static_cast<int64_t*>(ids.data)[index] = id;
    } else {
      static_cast<int32_t*>(ids.data)[index] = id;
    }
  }
};

}  // namespace lowmm::core
