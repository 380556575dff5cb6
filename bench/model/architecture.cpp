#include "model/architecture.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "core/portability.hpp"
#include "errors.hpp"
#include "model/config.hpp"
#include "model/input_file.hpp"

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
        model_{.model_type = config.text("model_type"),
               .gemms = {},
               .layers = {},
               .head = {},
               .experts = {},
               .unknown = {}},
        hidden_(config.required({"hidden_size", "n_embd", "n_embed", "dim"})),
        layers_(config.required({"num_hidden_layers", "n_layer", "n_layers", "num_layers"})),
        encoder_(std::ranges::count(kEncoders, model_.model_type) > 0),
        gated_(!encoder_ && std::ranges::count(kUngatedDecoders, model_.model_type) == 0) {}

  Architecture build() {
    add_feed_forward(attention());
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

  // Appends a projection to the layer, and lists its GEMM. Returns the number of its output.
  size_t add(Layer& layer, const Projection& projection, bool routed = false) {
    const LayerGemm gemm{projection.name, projection.n(), projection.k,
                         layer.count,     routed,         projection.quantized};
    if (static_cast<double>(gemm.n) * static_cast<double>(gemm.k) * static_cast<double>(gemm.count) >
        0x1p54) {
      config_.refuse(fmt::format("the byte count of its {} matrices overflows", gemm.name));
    }
    model_.gemms.push_back(gemm);
    layer.projections.push_back(projection);
    if (projection.residual) layer.state = layer.projections.size();
    return layer.projections.size();
  }

  // A function that linear() lacks is timed as one of about its cost.
  Activation activation() const {
    std::string name;
    for (const char* key : {"hidden_activation", "hidden_act", "activation_function"}) {
      if (name.empty()) name = config_.text(key);
    }
    if (name == "gelu") return {gated_ ? Activation::gelu_mul : Activation::gelu};
    if (name.starts_with("gelu")) return {gated_ ? Activation::gelu_tanh_mul : Activation::gelu_tanh};
    if (gated_) return {Activation::silu_mul};
    return {name.starts_with("relu") ? Activation::relu2 : Activation::gelu};
  }

  void add_mlp(Layer& layer, const std::string& prefix, int64_t width, bool routed = false) {
    const size_t up = add(layer,
                          {.name = prefix + (gated_ ? "gate_up" : "up"),
                           .parts = std::vector<int64_t>(gated_ ? 2 : 1, share(width)),
                           .k = hidden_,
                           .input = layer.state,
                           .norm = true,
                           .act = activation()},
                          routed);
    add(layer,
        {.name = prefix + "down",
         .parts = {hidden_},
         .k = share(width),
         .input = up,
         .residual = layer.state},
        routed);
  }

  // The half that all kinds of layer share.
  Layer attention() {
    const int64_t heads = config_.required({"num_attention_heads", "n_head", "n_heads", "num_heads"});
    if (heads % ranks_ != 0) {
      config_.refuse(fmt::format("--tp {} does not divide its {} attention heads", ranks_, heads));
    }
    Layer layer{"", layers_, hidden_};
    const std::optional<int64_t> kv_rank = config_.count({"kv_lora_rank"});
    const int64_t width = kv_rank ? add_latent_qkv(layer, share(heads), *kv_rank) : add_qkv(layer, heads);
    add(layer, {.name = "o",
                .parts = {hidden_},
                .k = share(heads) * width,
                .input = layer.projections.size(),
                .follows_attention = true,
                .residual = layer.state});
    return layer;
  }

  // This and the next return the width of a head's values.
  int64_t add_qkv(Layer& layer, int64_t heads) {
    const std::optional<int64_t> given_width = config_.count({"head_dim"});
    if (!given_width && hidden_ % heads != 0) {
      config_.refuse(
          fmt::format("has no head_dim, and its {} heads do not divide its width of {}", heads, hidden_));
    }
    const int64_t width = given_width.value_or(hidden_ / heads);
    int64_t kv_heads = config_.count({"num_key_value_heads", "num_kv_heads"}).value_or(heads);
    if (config_.has("multi_query") && !config_.has("new_decoder_architecture")) kv_heads = 1;
    const int64_t kv_rows = share(kv_heads) * width;
    add(layer,
        {.name = "qkv", .parts = {share(heads) * width, kv_rows, kv_rows}, .k = hidden_, .norm = true});
    return width;
  }

  // Latent attention: the down-projections are replicated on every rank.
  int64_t add_latent_qkv(Layer& layer, int64_t heads, int64_t kv_rank) {
    const int64_t plain = config_.required({"qk_nope_head_dim"});
    const int64_t rotary = config_.count({"qk_rope_head_dim"}, 0).value_or(0);
    const int64_t value = config_.required({"v_head_dim"});
    const auto add_normed = [&](const char* name, int64_t n, int64_t k, size_t input) {
      return add(layer, {.name = name, .parts = {n}, .k = k, .input = input, .norm = true});
    };
    if (const int64_t q_rank = config_.count({"q_lora_rank"}, 0).value_or(0)) {
      add_normed("q_b", heads * (plain + rotary), q_rank, add_normed("q_a", q_rank, hidden_, 0));
    } else {
      add_normed("q", heads * (plain + rotary), hidden_, 0);
    }
    add_normed("kv_b", heads * (plain + value), kv_rank, add_normed("kv_a", kv_rank + rotary, hidden_, 0));
    return value;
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

  Layer& add_layer(const Layer& attention, const char* name, int64_t count) {
    return model_.layers.emplace_back(Layer{name, count, hidden_, attention.projections, attention.state});
  }

  void add_feed_forward(const Layer& attention) {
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
      add_mlp(add_layer(attention, "dense", layers_ - expert_layers), "",
              own_width ? *own_width : mlp_width());
    }
    if (expert_layers == 0) return;

    const int64_t top_k =
        config_.required({"num_experts_per_tok", "experts_per_token", "top_k_experts", "moe_k"});
    if (top_k > experts)
      config_.refuse(fmt::format("sends each token to {} of only {} experts", top_k, experts));
    const std::optional<int64_t> own_width = config_.count({"moe_intermediate_size"});
    const int64_t width = own_width ? *own_width : mlp_width();
    Layer& layer = add_layer(attention, "moe", expert_layers);
    add(layer, {.name = "router",
                .parts = {experts},
                .k = hidden_,
                .input = layer.state,
                .norm = true,
                .quantized = false});
    Layer expert{"expert", expert_layers * experts, hidden_};
    add_mlp(expert, "expert_", width, true);
    model_.experts = {expert_layers, experts, top_k, hidden_, share(width)};

    const int64_t implied = model_.model_type.starts_with("llama4") ? 1 : 0;
    const int64_t shared =
        config_.count({"n_shared_experts", "num_shared_experts", "moe_num_shared_experts"}, 0)
            .value_or(implied);
    const int64_t shared_width =
        config_.count({"shared_expert_intermediate_size"}, 0).value_or(shared * width);
    if (shared_width > 0) add_mlp(layer, "shared_", shared_width);
  }

  // Transformers ties the head to the embedding unless the config says otherwise.
  void add_vocabulary() {
    const int64_t words =
        share(encoder_ ? config_.count({"vocab_size"}).value_or(0) : config_.required({"vocab_size"}));
    if (!encoder_) {
      add(model_.head.emplace(Layer{"head", 1, hidden_}),
          {.name = "head", .parts = {words}, .k = hidden_, .norm = true, .quantized = false});
    }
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

Architecture open_architecture(const std::string& model, int64_t ranks) {
  namespace fs = std::filesystem;
  if (model.ends_with(".safetensors")) throw BadInput(model + ": give its folder, which has the config.json");
  std::error_code ignored;
  const std::string path =
      fs::is_directory(model, ignored) ? (fs::path(model) / "config.json").string() : model;
  return read_architecture(MappedFile::open(path).bytes, path, ranks);
}

}  // namespace lowmm::bench
