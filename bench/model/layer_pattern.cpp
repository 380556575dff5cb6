#include "model/layer_pattern.hpp"

#include <fmt/core.h>

#include <map>
#include <string>

namespace lowmm::bench {
namespace {

constexpr int64_t kMostLayers = 1024;
constexpr int kGlobalPeriod = 6;  // of Gemma 4's and MiMo's layers with full attention

using Layers = std::vector<LayerParts>;

template <class Value>
using Names = std::map<std::string, Value>;

// The meaning of each item of a setting that has one for each layer.
template <class Value>
std::vector<Value> by_layer(const Config& config, Config::Keys keys, const Names<Value>& names) {
  std::vector<Value> values;
  for (const std::string& item : config.sequence(keys)) {
    const auto found = names.find(item);
    if (found == names.end())
      config.refuse_unknown(fmt::format("has \"{}\" in {}", item.substr(0, 40), *keys.begin()));
    values.push_back(found->second);
  }
  return values;
}

// Sets one part of every layer from such a setting, if the config has it.
template <class Value>
void apply_list(const Config& config, Config::Keys keys, const Names<Value>& names, Layers& layers,
                Value LayerParts::* part) {
  const std::vector<Value> values = by_layer(config, keys, names);
  if (values.empty()) return;
  // Some lists go on through the layers that predict further tokens.
  if (values.size() < layers.size()) {
    config.refuse(
        fmt::format("its {} has {} items, for {} layers", *keys.begin(), values.size(), layers.size()));
  }
  for (size_t i = 0; i < layers.size(); ++i) layers[i].*part = values[i];
}

// Nemotron-H, whose layers have one part each.
Layers single_part_layers(const Config& config) {
  constexpr LayerParts kMamba{Mixer::mamba, FeedForward::none};
  constexpr LayerParts kAttention{Mixer::attention, FeedForward::none};
  constexpr LayerParts kMlp{Mixer::none, FeedForward::dense};
  constexpr LayerParts kExperts{Mixer::none, FeedForward::experts};
  return by_layer<LayerParts>(config, {"layers_block_type", "layer_types", "hybrid_override_pattern"},
                              {{"M", kMamba},
                               {"mamba", kMamba},
                               {"linear_attention", kMamba},
                               {"*", kAttention},
                               {"attention", kAttention},
                               {"full_attention", kAttention},
                               {"-", kMlp},
                               {"mlp", kMlp},
                               {"E", kExperts},
                               {"moe", kExperts}});
}

void choose_mixers(const Config& config, const Family& family, Layers& layers) {
  using enum Mixer;
  const int64_t count = std::ssize(layers);
  const int64_t interval = config.count({"full_attention_interval"}).value_or(1);
  const int64_t first_sharing = count - config.count({"num_kv_shared_layers"}, 0).value_or(0);
  for (int64_t i = 0; i < count; ++i) {
    if ((i + 1) % interval != 0) layers[i].mixer = linear_attention;
    if ((i + 1) % kGlobalPeriod != 0 &&
        (family.is(Family::gemma4) || (family.is(Family::sliding_kv) && i > 0)))
      layers[i].mixer = sliding_attention;
    layers[i].shares_kv = i >= first_sharing;
  }
  apply_list<Mixer>(config, {"layer_types", "hybrid_layer_pattern"},
                    {{"full_attention", attention},
                     {"attention", attention},
                     {"chunked_attention", attention},
                     {"deepseek_sparse_attention", attention},
                     {"0", attention},
                     {"sliding_attention", sliding_attention},
                     {"1", sliding_attention},
                     {"linear_attention", linear_attention}},
                    layers, &LayerParts::mixer);
  if (family.is(Family::gemma4)) layers.back().mixer = attention;
}

void choose_indexers(const Config& config, Layers& layers) {
  if (!config.has("index_n_heads")) return;
  const int64_t period = config.count({"index_topk_freq"}).value_or(1);
  const int64_t offset = config.count({"index_skip_topk_offset"}, 0).value_or(2);
  for (int64_t i = 0; i < std::ssize(layers); ++i)
    layers[i].indexer = i < offset || (i - offset + 1) % period == 0;
  apply_list<bool>(config, {"indexer_types", "index_topk_pattern"},
                   {{"full", true}, {"F", true}, {"shared", false}, {"S", false}}, layers,
                   &LayerParts::indexer);
}

// Each family has its own keys for which layers have experts; the other families' keys are absent.
void choose_experts(const Config& config, const Family& family, Layers& layers) {
  using enum FeedForward;
  const int64_t first =
      config.count({"first_k_dense_replace", "num_dense_layers", "moe_layer_start_index"}, 0).value_or(0);
  const int64_t last = config.count({"moe_layer_end_index"}, -1).value_or(-1);
  const bool freq_is_list = config.is_list("moe_layer_freq");
  const int64_t period = freq_is_list ? 1 : config.count({"moe_layer_freq"}).value_or(1);
  const int64_t step =
      config.count({"decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval"}, 0).value_or(1);
  const std::optional<std::set<int64_t>> listed = config.indices("moe_layers");
  const std::set<int64_t> only_mlp = config.indices("mlp_only_layers").value_or(std::set<int64_t>{});
  for (int64_t i = 0; i < std::ssize(layers); ++i) {
    const bool in_step = step > 0 && i % period == 0 && (i + 1) % step == 0 && !only_mlp.contains(i);
    if (i >= first && (last < 0 || i <= last) && (listed ? listed->contains(i) : in_step))
      layers[i].feed_forward = experts;
  }
  const Names<FeedForward> names{{"dense", dense}, {"0", dense}, {"sparse", experts}, {"1", experts}};
  if (freq_is_list) apply_list(config, {"moe_layer_freq"}, names, layers, &LayerParts::feed_forward);
  apply_list(config, {"mlp_layer_types"}, names, layers, &LayerParts::feed_forward);
  if (expert_count(config) == 0 || (family.is(Family::gemma4) && !config.has("enable_moe_block"))) {
    for (LayerParts& layer : layers) layer.feed_forward = dense;
  }
}

}  // namespace

int64_t expert_count(const Config& config) {
  return config.count({"num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"}, 0)
      .value_or(0);
}

Layers layer_pattern(const Config& config, const Family& family) {
  const bool single_parts = config.has("mamba_num_heads");
  Layers layers = single_parts ? single_part_layers(config) : Layers{};
  const int64_t count = single_parts
                            ? std::ssize(layers)
                            : config.required({"num_hidden_layers", "n_layer", "n_layers", "num_layers"});
  if (count == 0) config.refuse_unknown("has no layers_block_type");
  if (count > kMostLayers) config.refuse(fmt::format("has more than {} layers", kMostLayers));
  if (single_parts) return layers;
  layers.resize(count);
  choose_mixers(config, family, layers);
  choose_indexers(config, layers);
  choose_experts(config, family, layers);
  return layers;
}

}  // namespace lowmm::bench
