// A validated MoE layer, and its steps around the two grouped GEMMs. A token has a slot for each routed
// expert, and then one for each shared expert. A choice is one such slot, numbered row-major.
#pragma once

#include <array>
#include <cstdint>

#include "core/activation_rule.hpp"
#include "core/groups.hpp"
#include "core/linear_problem.hpp"
#include "core/problem.hpp"
#include "core/routing_rule.hpp"

namespace lowmm::core {

inline constexpr int64_t kMaxChoices = 1 << 30;

struct Choices {
  Indices ids;  // with a stride of 1
  int64_t token_stride = 0;
  int64_t slot_stride = 0;
  Array weights;         // [token, slot]
  Array shared_weights;  // [1, token]
  Indices map;           // from the router's ids to these experts
  int map_size = 0;
  int tokens = 0;
  int top_k = 0;
  int slots = 0;
  int experts = 0;  // with the shared ones, which come last

  LOWMM_HD int count() const { return tokens * slots; }
  LOWMM_HD int routed_experts() const { return experts - (slots - top_k); }

  // -1 for an id that is skipped.
  LOWMM_HD int local(int64_t id) const {
    if (map.present()) id = id < 0 || id >= map_size ? -1 : map[id];
    return id < 0 || id >= routed_experts() ? -1 : static_cast<int>(id);
  }
  LOWMM_HD int shared_expert(int slot) const { return experts - slots + slot; }

  LOWMM_HD int expert(int token, int slot) const {
    return slot < top_k ? local(ids[token * token_stride + slot * slot_stride]) : shared_expert(slot);
  }
  LOWMM_HD int expert(int choice) const {
    const bool dense = token_stride == slots && slot_stride == 1 && slots == top_k;
    return dense ? local(ids[choice]) : expert(choice / slots, choice % slots);
  }

  LOWMM_HD float weight(int token, int slot) const {
    if (slot >= top_k && !shared_weights.present()) return 1;
    const Array& from = slot < top_k ? weights : shared_weights;
    const int64_t index = slot < top_k ? from.index(0, token, slot) : from.index(0, 0, token);
    if (from.type == DType::f32) return static_cast<const float*>(from.data)[index];
    const uint16_t code = static_cast<const uint16_t*>(from.data)[index];
    return from.type == DType::f16 ? decode_f16(code) : decode_bf16(code);
  }
};

// What the output starts from: its own values, a residual, both or neither.
using Addends = std::array<Array, 2>;

// No size is 0.
struct MoeProblem {
  Matrix x;
  Choices choices;
  RoutingRule routing;  // if present, it stands for the choices' ids and weights
  Matrix gate_up;
  Array gate_up_bias;
  Matrix down;
  Array down_bias;
  MutableArray out;
  Addends addends;
  Format activations;
  ActivationRule act;
  bool fast_accum = false;
  Math math = Math::full;
  Device device;
};

// What the combine needs to know of each choice.
struct ChoiceTable {
  int* rows;  // -1 for one that is skipped
  float* weights;
};

// Sorts the choices by expert, each expert's in their own order, and gathers each one's token into its row of
// `out`. With `sources`, only the scales go there, and any converted elements go to the token's own row.
struct GatherProblem {
  Choices choices;
  Matrix x;
  MutableMatrix out;  // what it has no array for is not copied
  bool converts;      // casts or quantizes an unscaled x; otherwise codes and scales are copied
  int* sizes;         // written: the rows of each expert, and then their sum
  ChoiceTable table;  // written
  uint32_t* sources;  // written: each row's token
};

// Rounds each activation's result to the type of `gate_up`, and then quantizes it if `out` has scales.
struct ActivateProblem {
  Array gate_up;
  MutableMatrix out;
  ActivationRule rule;
  const int* used_rows;
  bool zeroes_rest;  // for a quantizer that takes all the rows
};

struct CombineProblem {
  Array results;  // [row, column]
  ChoiceTable table;
  MutableArray out;
  Addends addends;
  int64_t columns;
  int tokens;
  int slots;
};

// One of the two GEMMs for few tokens, whose kernel sorts the choices itself. A choice's number is its row.
struct ExpertGemmProblem {
  enum Role : uint8_t {
    gate_up,  // A has a row for each token. It also writes any table
    down,
    combined_down  // the output has a row for each token
  };

  Role role;
  LinearProblem layer;  // with a batch of experts
  Choices choices;
  RoutingRule routing;
  ChoiceTable table;
  Addends addends;
};

}  // namespace lowmm::core
