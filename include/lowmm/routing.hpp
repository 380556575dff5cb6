// From a router's logits to each token's experts and their weights, in FP32.
#pragma once

#include <cstdint>

#include "lowmm/context.hpp"
#include "lowmm/view.hpp"

namespace lowmm {

inline constexpr int64_t kMaxExperts = 8192;
inline constexpr int kMaxRoutedTopK = 32;
inline constexpr int kMaxRoutingGroups = 32;

// A token takes the experts with the greatest scores, best first. Of equal ones the lower id wins, and NaN is
// greatest.
struct Routing {
  enum Scoring : uint8_t {
    softmax,  // over all experts
    sigmoid,
    topk_softmax  // the scores are the logits, and the weights a softmax over the chosen ones
  };

  int top_k = 0;
  Scoring scoring = softmax;
  bool renormalize = false;  // divides a token's weights by their sum
  View bias{};               // [E]; added to the scores for choosing, but not for the weights
  // The experts form equal groups, and only the best `top_groups` take part. A group counts as its best
  // score, or with a bias as the sum of its best two.
  int groups = 1;
  int top_groups = 1;
  float scale = 1.0F;  // multiplies the weights last
};

// `logits` is [T, E]. The ids are INT32 or INT64, and they and the weights are [T, top k].
void route(const View& logits, const Routing& routing, const MutableView& topk_ids,
           const MutableView& topk_weights, const Context& context = {});

}  // namespace lowmm
