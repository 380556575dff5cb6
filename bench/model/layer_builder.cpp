#include "model/layer_builder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace lowmm::bench {
namespace {

constexpr Config::Keys kHeads = {"num_attention_heads", "n_head", "n_heads", "num_heads"};
constexpr Config::Keys kMlpWidth = {"intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size",
                                    "hidden_dim"};

// Returns the number of the projection's output.
size_t add(Layer& layer, const Projection& projection) {
  layer.projections.push_back(projection);
  if (projection.residual) layer.state = layer.projections.size();
  return layer.projections.size();
}

std::string name_of(const LayerParts& parts) {
  const std::string mixer = parts.mixer == Mixer::mamba              ? "mamba"
                            : parts.mixer == Mixer::linear_attention ? "linear_attention"
                                                                     : "";
  if (parts.feed_forward == FeedForward::none) return mixer.empty() ? "attention" : mixer;
  return (mixer.empty() ? "" : mixer + "_") + (parts.feed_forward == FeedForward::dense ? "dense" : "moe");
}

}  // namespace

LayerBuilder::LayerBuilder(const Config& config, const Family& family, int64_t ranks)
    : config_(config),
      family_(family),
      ranks_(ranks),
      hidden_(config.required({"hidden_size", "n_embd", "n_embed", "dim"})) {}

size_t LayerBuilder::add_normed(Layer& layer, const char* name, std::vector<int64_t> parts,
                                size_t input) const {
  const int64_t k = input == 0 ? hidden_ : layer.projections.at(input - 1).outputs();
  return add(layer, {.name = name, .parts = std::move(parts), .k = k, .input = input, .norm = true});
}

// The projection that ends a mixer.
void LayerBuilder::add_output(Layer& layer, const char* name, int64_t width) const {
  add(layer, {.name = name,
              .parts = {hidden_},
              .k = width,
              .input = layer.projections.size(),
              .follows_attention = true,
              .residual = layer.state});
}

int64_t LayerBuilder::own_heads(Config::Keys keys) const {
  const int64_t heads = config_.required(keys);
  if (heads % ranks_ != 0)
    config_.refuse(fmt::format("--tp {} does not divide its {} attention heads", ranks_, heads));
  return heads / ranks_;
}

LayerBuilder::Heads LayerBuilder::heads_of(int64_t index, const LayerParts& parts) const {
  const int64_t heads = config_.required(kHeads);
  const std::optional<int64_t> width = config_.count({"head_dim", "attention_head_dim"});
  if (!width && hidden_ % heads != 0) {
    config_.refuse(
        fmt::format("has no head_dim, and its {} heads do not divide its width of {}", heads, hidden_));
  }
  Heads own{config_.count({"num_key_value_heads", "num_kv_heads"}).value_or(heads),
            width.value_or(hidden_ / heads)};
  if (config_.has("multi_query") && !config_.has("new_decoder_architecture")) own.kv_heads = 1;

  const bool sliding = parts.mixer == Mixer::sliding_attention;
  if (family_.is(Family::sliding_kv)) {
    const int64_t sliding_kv_heads = config_.count({"swa_num_key_value_heads"}).value_or(2 * own.kv_heads);
    if (sliding) own.kv_heads = sliding_kv_heads;
  }
  if (!family_.is(Family::gemma4)) return own;
  const std::optional<int64_t> global_kv_heads = config_.count({"num_global_key_value_heads"});
  if (const std::optional<Config> layer = config_.overrides(index)) {
    own = {layer->count({"num_key_value_heads"}).value_or(own.kv_heads),
           layer->count({"head_dim"}).value_or(own.width)};
    if (const std::vector<std::string> others = layer->unread(); !others.empty())
      config_.refuse_unknown(fmt::format("has {} in per_layer_config", others.front().substr(0, 40)));
  } else if (!sliding) {
    own.width = config_.required({"global_head_dim"});
    if (config_.has("attention_k_eq_v")) own.kv_heads = global_kv_heads.value_or(own.kv_heads);
  }
  return own;
}

void LayerBuilder::add_attention(Layer& layer, int64_t index, const LayerParts& parts) const {
  if (config_.has("kv_lora_rank")) return add_latent_attention(layer, parts);
  const int64_t heads = own_heads(kHeads);
  const auto [kv_heads, width] = heads_of(index, parts);
  const int64_t value_width = config_.count({"v_head_dim"}).value_or(width);
  const bool values_are_keys = config_.has("attention_k_eq_v") && parts.mixer == Mixer::attention;
  // The gates of attention's output lie with the queries.
  std::vector<int64_t> rows{heads * width * (config_.has("attn_output_gate") ? 2 : 1)};
  if (!parts.shares_kv) rows.push_back(share(kv_heads) * width);
  if (!parts.shares_kv && !values_are_keys) rows.push_back(share(kv_heads) * value_width);
  add_normed(layer, parts.shares_kv ? "q" : values_are_keys ? "qk" : "qkv", rows, 0);
  add_output(layer, "o", heads * value_width);
}

// The down-projections and the indexer are replicated on every rank.
void LayerBuilder::add_latent_attention(Layer& layer, const LayerParts& parts) const {
  const int64_t heads = own_heads(kHeads);
  const int64_t kv_rank = config_.required({"kv_lora_rank"});
  const int64_t plain = config_.required({"qk_nope_head_dim"});
  const int64_t rotary = config_.count({"qk_rope_head_dim"}, 0).value_or(0);
  const int64_t value = config_.count({"v_head_dim"}).value_or(ceil_div(hidden_, heads * ranks_));
  const int64_t q_rank = config_.count({"q_lora_rank"}, 0).value_or(0);
  const size_t queries = q_rank > 0 ? add_normed(layer, "q_a", {q_rank}, 0) : 0;
  add_normed(layer, q_rank > 0 ? "q_b" : "q", {heads * (plain + rotary)}, queries);
  if (parts.indexer) {
    const int64_t index_heads = config_.required({"index_n_heads"});
    const int64_t index_width = config_.required({"index_head_dim"});
    add_normed(layer, "index_q", {index_heads * index_width}, queries);
    add_normed(layer, "index_k", {index_width, index_heads}, 0);
  }
  const size_t latent = add_normed(layer, "kv_a", {kv_rank + rotary}, 0);
  add(layer,
      {.name = "kv_b", .parts = {heads * (plain + value)}, .k = kv_rank, .input = latent, .norm = true});
  add_output(layer, "o", heads * value);
}

// A gated delta net: queries, keys and values, the output's gates, and two rates for each head.
void LayerBuilder::add_linear_attention(Layer& layer) const {
  const int64_t heads = own_heads({"linear_num_value_heads"});
  const int64_t values = heads * config_.required({"linear_value_head_dim"});
  const int64_t keys = own_heads({"linear_num_key_heads"}) * config_.required({"linear_key_head_dim"});
  add_normed(layer, "linear_in", {2 * keys + values, values, heads, heads}, 0);
  add_output(layer, "linear_out", values);
}

// Mamba-2: the gates, the values, B and C for each group, and a time step for each head.
void LayerBuilder::add_mamba(Layer& layer) const {
  const int64_t heads = own_heads({"mamba_num_heads"});
  const int64_t values = heads * config_.required({"mamba_head_dim"});
  const int64_t states =
      share(config_.required({"n_groups", "mamba_n_groups"})) * config_.required({"ssm_state_size"});
  add_normed(layer, "mamba_in", {2 * values + 2 * states + heads}, 0);
  add_output(layer, "mamba_out", values);
}

// A function that linear() lacks is timed as one of about its cost.
Activation LayerBuilder::activation() const {
  const bool gated = !family_.is(Family::ungated);
  std::string name = config_.text({"hidden_activation"});
  if (name.empty()) name = config_.text({"hidden_act", "mlp_hidden_act", "activation_function"});
  if (name == "gelu") return {gated ? Activation::gelu_mul : Activation::gelu};
  if (name.starts_with("gelu")) return {gated ? Activation::gelu_tanh_mul : Activation::gelu_tanh};
  if (gated) return {Activation::silu_mul};
  return {name.starts_with("relu") ? Activation::relu2 : Activation::gelu};
}

int64_t LayerBuilder::mlp_width() const {
  return family_.is(Family::ungated) ? config_.count(kMlpWidth).value_or(4 * hidden_)
                                     : config_.required(kMlpWidth);
}

int64_t LayerBuilder::expert_width() const {
  const std::optional<int64_t> own = config_.count({"moe_intermediate_size", "expert_intermediate_size"});
  return own ? *own : mlp_width();
}

void LayerBuilder::add_mlp(Layer& layer, const std::string& prefix, int64_t width) const {
  const Activation act = activation();
  const size_t up = add(layer, {.name = prefix + (act.gated() ? "gate_up" : "up"),
                                .parts = std::vector<int64_t>(act.gated() ? 2 : 1, share(width)),
                                .k = layer.hidden,
                                .input = layer.state,
                                .norm = true,
                                .act = act});
  add(layer, {.name = prefix + "down",
              .parts = {layer.hidden},
              .k = share(width),
              .input = up,
              .residual = layer.state});
}

// A rule of routing that moe() lacks is timed as the nearest that it has.
void LayerBuilder::add_routed_experts(Layer& layer, size_t input, bool is_latent) const {
  MoeShape shape{
      .experts = expert_count(config_),
      .top_k = config_.required({"num_experts_per_tok", "experts_per_token", "top_k_experts", "moe_k"}),
      .hidden = expert().hidden,
      .intermediate = share(expert_width()),
      .groups = static_cast<int>(std::max<int64_t>(config_.count({"n_group"}, 0).value_or(1), 1)),
      .top_groups = static_cast<int>(config_.count({"topk_group"}, 0).value_or(1)),
      .act = family_.is(Family::gpt_oss) ? Activation{Activation::swiglu_oai, true} : activation(),
      .biases = family_.is(Family::gpt_oss)};
  if (shape.top_k > shape.experts)
    config_.refuse(fmt::format("sends each token to {} of only {} experts", shape.top_k, shape.experts));
  if (!shape.groups_fit()) shape.groups = shape.top_groups = 1;
  if (shape.top_k <= kMaxRoutedTopK) {
    shape.scoring = family_.is(Family::sigmoid_router) ? Routing::sigmoid
                    : family_.is(Family::topk_softmax) ? Routing::topk_softmax
                                                       : Routing::softmax;
  }
  add(layer, {.name = "experts",
              .parts = {shape.hidden},
              .k = shape.hidden,
              .input = input,
              .norm = !is_latent,
              .residual = is_latent ? std::nullopt : std::optional(layer.state),
              .experts = shape});
}

// The router and all experts. `dense_width`, unless it is 0, is that of an MLP in the place of the shared
// ones.
void LayerBuilder::add_experts(Layer& layer, int64_t dense_width) const {
  const auto add_router = [&](const char* name, int64_t rows) {
    add(layer, {.name = name,
                .parts = {rows},
                .k = hidden_,
                .input = layer.state,
                .norm = true,
                .quantized = false});
  };
  if (expert_count(config_) == 0) config_.refuse_unknown("has no num_experts");
  add_router("router", expert_count(config_));
  const size_t tokens = layer.state;
  const std::optional<int64_t> latent = config_.count({"moe_latent_size"});
  if (latent) {
    add_routed_experts(layer, add_normed(layer, "to_latent", {*latent}, tokens), true);
    add(layer, {.name = "from_latent", .parts = {hidden_}, .k = *latent, .input = layer.projections.size()});
  }
  const int64_t shared =
      config_.count({"n_shared_experts", "num_shared_experts", "moe_num_shared_experts"}, 0).value_or(0);
  const Config::Keys own_width = {"shared_expert_intermediate_size", "moe_shared_expert_intermediate_size",
                                  "shared_intermediate_size"};
  const int64_t width =
      dense_width > 0 ? dense_width : config_.count(own_width, 0).value_or(shared * expert_width());
  if (width > 0) {
    if (family_.is(Family::shared_gate)) add_router("shared_router", 1);
    add_mlp(layer, "shared_", width);
  }
  if (!latent) add_routed_experts(layer, tokens, false);
}

// Gemma 4's gate on an embedding that each layer has for itself.
void LayerBuilder::add_per_layer_input(Layer& layer) const {
  const int64_t width = config_.count({"hidden_size_per_layer_input"}, 0).value_or(0);
  if (width == 0) return;
  const size_t gate = add(layer, {.name = "per_layer_gate",
                                  .parts = {width},
                                  .k = hidden_,
                                  .input = layer.state,
                                  .act = {Activation::gelu_tanh}});
  add(layer,
      {.name = "per_layer_down", .parts = {hidden_}, .k = width, .input = gate, .residual = layer.state});
}

Layer LayerBuilder::layer(int64_t index, const LayerParts& parts) const {
  Layer layer{name_of(parts), 1, hidden_};
  if (parts.mixer == Mixer::mamba) {
    add_mamba(layer);
  } else if (parts.mixer == Mixer::linear_attention) {
    add_linear_attention(layer);
  } else if (parts.mixer != Mixer::none) {
    add_attention(layer, index, parts);
  }
  const int64_t factor = config_.has("use_double_wide_mlp") && parts.shares_kv ? 2 : 1;
  const std::optional<int64_t> own_width = config_.count({"intermediate_size_mlp"});
  if (parts.feed_forward == FeedForward::dense)
    add_mlp(layer, "", factor * (own_width ? *own_width : mlp_width()));
  if (parts.feed_forward == FeedForward::experts)
    add_experts(layer, family_.is(Family::gemma4) ? factor * mlp_width() : 0);
  add_per_layer_input(layer);
  return layer;
}

Layer LayerBuilder::expert() const {
  Layer layer{"expert", 1, config_.count({"moe_latent_size"}).value_or(hidden_)};
  add_mlp(layer, "expert_", expert_width());
  return layer;
}

}  // namespace lowmm::bench
