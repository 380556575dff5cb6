#include "model/architecture.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/portability.hpp"
#include "model/config.hpp"

namespace lowmm::bench {
namespace {

// Model types with no output head, and then the others whose MLP has no gate.
constexpr auto kEncoders =
    std::to_array<std::string_view>({"albert", "bert", "camembert", "deberta", "deberta-v2", "distilbert",
                                     "electra", "mpnet", "roberta", "vit", "xlm-roberta"});
constexpr auto kUngatedDecoders = std::to_array<std::string_view>(
    {"bloom", "codegen", "falcon", "gpt2", "gpt_bigcode", "gpt_neo", "gpt_neox", "gptj", "nemotron", "opt",
     "persimmon", "phi", "starcoder2"});

// Settings that stand for matrices which the rules here do not cover.
constexpr auto kUnknownParts = std::to_array<std::pair<const char*, const char*>>({
    {"attn_output_gate", "the gates of attention's output"},
    {"index_n_heads", "the indexer of sparse attention"},
    {"o_lora_rank", "the low-rank output projection (counted as a plain one)"},
    {"global_head_dim", "the wider heads of the global layers"},
    {"num_nextn_predict_layers", "the layers that predict further tokens"},
    {"mamba_d_state", "state-space layers (counted as attention)"},
    {"hybrid_override_pattern", "the pattern of hybrid layers (all are counted alike)"},
    {"vision_config", "the vision tower"},
    {"audio_config", "the audio tower"},
});

class Builder {
 public:
  Builder(const Config& config, int64_t ranks)
      : config_(config),
        ranks_(ranks),
        model_{.model_type = config.text("model_type"), .gemms = {}, .experts = {}, .unknown = {}},
        hidden_(config.required({"hidden_size", "n_embd", "n_embed", "dim"})),
        layers_(config.required({"num_hidden_layers", "n_layer", "n_layers", "num_layers"})),
        encoder_(std::ranges::count(kEncoders, model_.model_type) > 0),
        gated_(!encoder_ && std::ranges::count(kUngatedDecoders, model_.model_type) == 0) {}

  Architecture build() {
    add_attention();
    add_feed_forward();
    add_vocabulary();
    for (const auto& [key, part] : kUnknownParts) {
      if (config_.has(key)) model_.unknown.emplace_back(part);
    }
    if (config_.lists("layer_types", "linear_attention") || config_.has("linear_attn_config")) {
      model_.unknown.emplace_back("linear attention (counted as full attention)");
    }
    return model_;
  }

 private:
  int64_t share(int64_t whole) const { return ceil_div(whole, ranks_); }

  void add(const std::string& name, int64_t n, int64_t k, int64_t count, bool routed = false) {
    if (static_cast<double>(n) * static_cast<double>(k) * static_cast<double>(count) > 0x1p54) {
      config_.refuse(fmt::format("the byte count of its {} matrices overflows", name));
    }
    if (count > 0) model_.gemms.push_back({name, n, k, count, routed});
  }

  void add_mlp(const std::string& prefix, int64_t width, int64_t count, bool routed = false) {
    add(prefix + (gated_ ? "gate_up" : "up"), (gated_ ? 2 : 1) * share(width), hidden_, count, routed);
    add(prefix + "down", hidden_, share(width), count, routed);
  }

  void add_attention() {
    const int64_t heads = config_.required({"num_attention_heads", "n_head", "n_heads", "num_heads"});
    if (heads % ranks_ != 0) {
      config_.refuse(fmt::format("--tp {} does not divide its {} attention heads", ranks_, heads));
    }
    if (const auto rank = config_.count({"kv_lora_rank"})) {
      add_latent_attention(share(heads), *rank);
      return;
    }
    const std::optional<int64_t> given_width = config_.count({"head_dim"});
    if (!given_width && hidden_ % heads != 0) {
      config_.refuse(
          fmt::format("has no head_dim, and its {} heads do not divide its width of {}", heads, hidden_));
    }
    const int64_t width = given_width.value_or(hidden_ / heads);
    int64_t kv_heads = config_.count({"num_key_value_heads", "num_kv_heads"}).value_or(heads);
    if (config_.has("multi_query") && !config_.has("new_decoder_architecture")) kv_heads = 1;
    add("qkv", (share(heads) + 2 * share(kv_heads)) * width, hidden_, layers_);
    add("o", hidden_, share(heads) * width, layers_);
  }

  // Latent attention: the down-projections are replicated on every rank.
  void add_latent_attention(int64_t heads, int64_t kv_rank) {
    const int64_t plain = config_.required({"qk_nope_head_dim"});
    const int64_t rotary = config_.count({"qk_rope_head_dim"}, 0).value_or(0);
    const int64_t value = config_.required({"v_head_dim"});
    if (const int64_t q_rank = config_.count({"q_lora_rank"}, 0).value_or(0)) {
      add("q_a", q_rank, hidden_, layers_);
      add("q_b", heads * (plain + rotary), q_rank, layers_);
    } else {
      add("q", heads * (plain + rotary), hidden_, layers_);
    }
    add("kv_a", kv_rank + rotary, hidden_, layers_);
    add("kv_b", heads * (plain + value), kv_rank, layers_);
    add("o", hidden_, heads * value, layers_);
  }

  int64_t mlp_width() const {
    const Config::Keys keys{"intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", "hidden_dim"};
    return gated_ ? config_.required(keys) : config_.count(keys).value_or(4 * hidden_);
  }

  // Each model family has its own keys for which layers have experts; the other families' keys are absent.
  int64_t expert_layer_count() const {
    const int64_t first = config_.count({"first_k_dense_replace", "moe_layer_start_index"}, 0).value_or(0);
    const int64_t period = config_.count({"moe_layer_freq"}).value_or(1);
    const int64_t step =
        config_.count({"decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval"}, 0)
            .value_or(1);
    const std::optional<std::set<int64_t>> listed = config_.indices("moe_layers");
    const std::set<int64_t> dense = config_.indices("mlp_only_layers").value_or(std::set<int64_t>{});
    int64_t count = 0;
    for (int64_t layer = first; layer < layers_; ++layer) {
      const bool in_step = step > 0 && layer % period == 0 && (layer + 1) % step == 0;
      if (listed ? listed->contains(layer) : in_step && !dense.contains(layer)) ++count;
    }
    return count;
  }

  void add_feed_forward() {
    const std::optional<int64_t> given =
        config_.count({"num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts"}, 0);
    // Counted as dense, such a model would get a wrong size and wrong times.
    if (const auto key = given ? std::nullopt : config_.key_above_one("expert")) {
      config_.refuse(
          fmt::format("has {}, but no num_experts, so its experts are not known here. `lowmm bench moe` "
                      "times an expert layer of any sizes",
                      *key));
    }
    const int64_t experts = given.value_or(0);
    const int64_t expert_layers = experts > 1 ? expert_layer_count() : 0;
    if (expert_layers < layers_) {
      const std::optional<int64_t> own_width = config_.count({"intermediate_size_mlp"});
      add_mlp("", own_width ? *own_width : mlp_width(), layers_ - expert_layers);
    }
    if (expert_layers == 0) return;

    const int64_t top_k =
        config_.required({"num_experts_per_tok", "experts_per_token", "top_k_experts", "moe_k"});
    if (top_k > experts)
      config_.refuse(fmt::format("sends each token to {} of only {} experts", top_k, experts));
    const std::optional<int64_t> own_width = config_.count({"moe_intermediate_size"});
    const int64_t width = own_width ? *own_width : mlp_width();
    add("router", experts, hidden_, expert_layers);
    add_mlp("expert_", width, expert_layers * experts, true);
    model_.experts = {expert_layers, experts, top_k, hidden_, share(width)};

    const int64_t implied = model_.model_type.starts_with("llama4") ? 1 : 0;
    const int64_t shared =
        config_.count({"n_shared_experts", "num_shared_experts", "moe_num_shared_experts"}, 0)
            .value_or(implied);
    const int64_t shared_width =
        config_.count({"shared_expert_intermediate_size"}, 0).value_or(shared * width);
    if (shared_width > 0) add_mlp("shared_", shared_width, expert_layers);
  }

  // Transformers ties the head to the embedding unless the config says otherwise.
  void add_vocabulary() {
    const int64_t words =
        share(encoder_ ? config_.count({"vocab_size"}).value_or(0) : config_.required({"vocab_size"}));
    if (!encoder_) add("head", words, hidden_, 1);
    if (encoder_ || !config_.flag("tie_word_embeddings").value_or(true))
      model_.table_values = words * hidden_;
  }

  const Config& config_;
  int64_t ranks_;
  Architecture model_;
  int64_t hidden_;
  int64_t layers_;
  bool encoder_;
  bool gated_;
};

}  // namespace

int64_t Architecture::parameters() const {
  int64_t total = table_values;
  for (const LayerGemm& gemm : gemms) total += gemm.n * gemm.k * gemm.count;
  return total;
}

Architecture read_architecture(std::string_view text, const std::string& what, int64_t ranks) {
  constexpr int64_t kMostLayers = 100'000;
  const Config config(text, what);
  if (config.has("is_encoder_decoder")) {
    config.refuse(
        "is an encoder with a decoder, whose GEMMs are not known here. `lowmm bench gemm --model` "
        "times the matrices of its weights");
  }
  if (config.count({"num_hidden_layers", "n_layer", "n_layers", "num_layers"}) > kMostLayers) {
    config.refuse(fmt::format("has more than {} layers", kMostLayers));
  }
  return Builder(config, ranks).build();
}

}  // namespace lowmm::bench
