// The projections of a model's layers, as one rank has them under tensor parallelism.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "core/portability.hpp"
#include "model/layer.hpp"
#include "model/layer_pattern.hpp"

namespace lowmm::bench {

// Every function throws BadInput. The layers that they return have the count 1.
class LayerBuilder {
 public:
  LayerBuilder(const Config& config, const Family& family, int64_t ranks);

  int64_t hidden() const { return hidden_; }
  int64_t share(int64_t whole) const { return ceil_div(whole, ranks_); }

  Layer layer(int64_t index, const LayerParts& parts) const;
  Layer expert() const;

 private:
  struct Heads {
    int64_t kv_heads;
    int64_t width;
  };

  size_t add_normed(Layer& layer, const char* name, std::vector<int64_t> parts, size_t input) const;
  void add_output(Layer& layer, const char* name, int64_t width) const;

  int64_t own_heads(Config::Keys keys) const;
  Heads heads_of(int64_t index, const LayerParts& parts) const;
  void add_attention(Layer& layer, int64_t index, const LayerParts& parts) const;
  void add_latent_attention(Layer& layer, const LayerParts& parts) const;
  void add_linear_attention(Layer& layer) const;
  void add_mamba(Layer& layer) const;

  Activation activation() const;
  int64_t mlp_width() const;
  int64_t expert_width() const;
  void add_mlp(Layer& layer, const std::string& prefix, int64_t width) const;
  void add_routed_experts(Layer& layer, size_t input, bool is_latent) const;
  void add_experts(Layer& layer, int64_t dense_width) const;
  void add_per_layer_input(Layer& layer) const;

  const Config& config_;
  const Family& family_;
  int64_t ranks_;
  int64_t hidden_;
};

}  // namespace lowmm::bench
