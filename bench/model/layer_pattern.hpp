// Which of a model's layers have which parts.
#pragma once

#include <cstdint>
#include <vector>

#include "model/config.hpp"
#include "model/families.hpp"

namespace lowmm::bench {

enum class Mixer : uint8_t { none, attention, sliding_attention, linear_attention, mamba };
enum class FeedForward : uint8_t { none, dense, experts };

struct LayerParts {
  Mixer mixer = Mixer::attention;
  FeedForward feed_forward = FeedForward::dense;
  bool indexer = false;    // of sparse attention
  bool shares_kv = false;  // it takes an earlier layer's keys and values
};

// The routed experts in a layer that has any, or 0 for a dense model.
int64_t expert_count(const Config& config);

// An entry for each layer. Throws BadInput.
std::vector<LayerParts> layer_pattern(const Config& config, const Family& family);

}  // namespace lowmm::bench
