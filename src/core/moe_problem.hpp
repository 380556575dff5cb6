// A validated MoE layer, and its steps around the two grouped GEMMs. A choice is one entry of topk_ids,
// numbered row-major. Each choice that is not skipped gets a row: those of expert 0 first, and each expert's
// in the order of the choices.
#pragma once

#include <cstdint>

#include "core/activation_rule.hpp"
#include "core/groups.hpp"
#include "core/problem.hpp"

namespace lowmm::core {

inline constexpr int64_t kMaxChoices = 1 << 30;

struct Choices {
  Indices ids;  // with a stride of 1
  int64_t token_stride = 0;
  int64_t slot_stride = 0;
  int tokens = 0;
  int top_k = 0;
  int experts = 0;

  LOWMM_HD int count() const { return tokens * top_k; }

  // -1 for a choice that is skipped.
  LOWMM_HD int expert(int choice) const {
    const bool dense = token_stride == top_k && slot_stride == 1;
    const int64_t id = ids[dense ? choice : choice / top_k * token_stride + choice % top_k * slot_stride];
    return id < 0 || id >= experts ? -1 : static_cast<int>(id);
  }
};

// No size is 0.
struct MoeProblem {
  Matrix x;
  Choices choices;
  Array choice_weights;  // [token, slot]
  Matrix gate_up;
  Array gate_up_bias;
  Matrix down;
  Array down_bias;
  Output out;  // with no bias
  Format activations;
  ActivationRule swiglu;
  bool fast_accum = false;
  Math math = Math::full;
  Device device;
};

// Sorts the choices by expert, and gathers each one's token into its row of `out`.
struct GatherProblem {
  Choices choices;
  Matrix x;
  MutableMatrix out;  // scales and offsets that it has no arrays for are not copied
  bool converts;      // casts or quantizes an unscaled x; otherwise codes and scales are copied
  int* sizes;         // written: the rows of each expert, and then their sum
  int* rows;          // written: of each choice, or -1
};

// Rounds each SwiGLU result to the type of `gate_up`, and then quantizes it if `out` has scales.
struct SwigluProblem {
  Array gate_up;
  MutableMatrix out;
  ActivationRule rule;
  const int* used_rows;
  bool zeroes_rest;  // for a quantizer that takes all the rows
};

struct CombineProblem {
  Array results;  // [row, column]
  const int* rows;
  Array weights;
  Output out;
  int64_t columns;
  int tokens;
  int top_k;
};

}  // namespace lowmm::core
