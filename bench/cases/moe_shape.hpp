// One expert layer: its sizes, what it does besides its GEMMs, and where its tokens go.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cases/shapes.hpp"
#include "lowmm/activation.hpp"
#include "lowmm/routing.hpp"

namespace lowmm::bench {

// In the order of Routing::Scoring.
inline constexpr std::array<std::string_view, 3> kScoringNames{"softmax", "sigmoid", "topk_softmax"};

struct MoeShape {
  int64_t tokens = 0;
  int64_t experts = 0;  // that the router knows
  int64_t top_k = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  std::optional<Routing::Scoring> scoring{};  // without one, the layer takes ids and weights
  int groups = 1;
  int top_groups = 1;
  Activation act{Activation::silu_mul};
  bool biases = false;
  bool residual = false;
  int shared_experts = 0;
  int ranks = 1;    // of expert parallelism
  double skew = 0;  // the n-th most popular expert is drawn with the weight n^-skew

  int64_t local_experts() const { return experts / ranks; }  // without the shared ones
  int64_t up_rows() const { return (act.gated() ? 2 : 1) * intermediate; }

  // "128e_top8_16x2048x768": the tokens, the hidden and the intermediate size. Then each setting that is not
  // the default, since `compare` pairs rows by label.
  std::string label() const;
  Shape gemm_shape() const;  // with the FLOPs of a mean rank

  bool groups_fit() const {
    return groups == 1 ? top_groups == 1
                       : groups <= kMaxRoutingGroups && top_groups <= groups && experts % groups == 0 &&
                             experts >= 2 * int64_t{groups} && top_k <= experts / groups * top_groups;
  }
  void require_sensible() const;  // throws BadInput

  // [tokens, top_k]. A token's experts differ, and lie in at most `top_groups` groups.
  std::vector<int32_t> routing(uint64_t seed) const;
};

// The numbers below `count`, shuffled within each run of `run` of them.
std::vector<int32_t> shuffled(int64_t count, int64_t run, uint64_t seed);

}  // namespace lowmm::bench
