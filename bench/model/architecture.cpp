#include "model/architecture.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <tuple>

#include "cases/words.hpp"
#include "errors.hpp"
#include "model/input_file.hpp"
#include "model/layer_builder.hpp"

namespace lowmm::bench {
namespace {

constexpr double kMostValues = 0x1p54;

// Settings that stand for parts of a model outside a pass through its language model.
constexpr auto kOtherParts = std::to_array<std::pair<const char*, const char*>>({
    {"num_nextn_predict_layers", "the layers that predict further tokens"},
    {"mtp_num_hidden_layers", "the layers that predict further tokens"},
    {"num_mtp_modules", "the layers that predict further tokens"},
    {"vision_config", "the vision tower"},
    {"audio_config", "the audio tower"},
});

// A setting with one of these in its name may add or resize a matrix, so it must be understood.
constexpr auto kShapeWords =
    std::to_array<std::string_view>({"expert", "moe_", "mamba", "ssm_", "lora", "linear_", "index_", "shared",
                                     "_heads", "head_dim", "intermediate", "latent", "per_layer", "hybrid",
                                     "block_config", "block_type", "cross_att", "output_gate"});

// Beginnings of such names that resize none, or only one that the model's other settings leave out.
// clang-format off
constexpr auto kHarmless = std::to_array<std::string_view>({
    "head_dim", "index_share_for_mtp", "index_topk", "intermediate_size", "linear_conv_kernel_dim",
    "mamba_chunk", "mamba_conv", "mamba_d_conv", "mamba_dt", "mamba_expand", "mamba_hidden_act",
    "mamba_proj_bias", "mamba_ssm", "moe_capacity", "moe_gate", "moe_intermediate_size", "moe_norm",
    "moe_router", "moe_shared_expert_overlap", "moe_use_aux_free", "mtp_", "n_shared_experts",
    "num_expert_groups", "num_experts_per_tok", "num_key_value_heads", "output_gate_type", "qk_head_dim",
    "top_k_experts", "use_mamba_kernels", "vocab_size_per_layer_input"});
// clang-format on

// Sizes that are understood only while they equal another.
constexpr auto kSameSizes = std::to_array<std::pair<const char*, const char*>>({
    {"embedding_size", "hidden_size"},
    {"word_embed_proj_dim", "hidden_size"},
    {"swa_num_attention_heads", "num_attention_heads"},
    {"swa_head_dim", "head_dim"},
    {"swa_v_head_dim", "v_head_dim"},
});

void require_understood(const Config& config) {
  for (const auto& [key, other] : kSameSizes) {
    if (const std::optional<int64_t> size = config.count({key}); size && size != config.count({other}))
      config.refuse_unknown(fmt::format("its {} is not its {}", key, other));
  }
  for (const std::string& key : config.unread()) {
    const auto in_key = [&](std::string_view word) { return key.find(word) != std::string::npos; };
    const auto begins_key = [&](std::string_view word) { return key.starts_with(word); };
    if (std::ranges::any_of(kShapeWords, in_key) && std::ranges::none_of(kHarmless, begins_key))
      config.refuse_unknown(fmt::format("has the setting {}", key.substr(0, 40)));
  }
}

bool have_same_gemms(const Layer& a, const Layer& b) {
  return std::ranges::equal(a.projections, b.projections, [](const Projection& x, const Projection& y) {
    return std::tie(x.name, x.parts, x.k) == std::tie(y.name, y.parts, y.k);
  });
}

// Counts the layers into kinds, and their matrices into GEMMs.
class Builder {
 public:
  Builder(const Config& config, const Family& family, int64_t ranks)
      : config_(config), family_(family), layers_(config, family, ranks) {}

  Architecture build() {
    const std::vector<LayerParts> pattern = layer_pattern(config_, family_);
    for (int64_t i = 0; i < std::ssize(pattern); ++i) add_layer(layers_.layer(i, pattern[i]));
    add_per_layer_inputs(std::ssize(pattern));
    add_vocabulary();
    for (const auto& [key, part] : kOtherParts) {
      if (config_.has(key)) add_once(model_.left_out, std::string(part));
    }
    require_understood(config_);
    return model_;
  }

 private:
  void count_values(int64_t rows, int64_t columns, int64_t count) {
    values_ += static_cast<double>(rows) * static_cast<double>(columns) * static_cast<double>(count);
    if (values_ > kMostValues) config_.refuse("the byte count of its matrices overflows");
  }

  void add_gemm(const Projection& projection, int64_t count, bool routed = false) {
    const LayerGemm gemm{projection.name, projection.n(), projection.k, 0, routed, projection.quantized};
    count_values(gemm.n, gemm.k, count);
    auto same = std::ranges::find(model_.gemms, std::tie(gemm.name, gemm.n, gemm.k),
                                  [](const LayerGemm& one) { return std::tie(one.name, one.n, one.k); });
    if (same == model_.gemms.end()) same = model_.gemms.insert(same, gemm);
    same->count += count;
  }

  void add_layer(Layer layer) {
    for (const Projection& projection : layer.projections) {
      if (projection.experts) {
        model_.experts = projection.experts;
      } else {
        add_gemm(projection, 1);
      }
      if (projection.name == "router") add_experts(projection.n());
    }
    int namesakes = 0;
    for (Layer& kind : model_.layers) {
      if (have_same_gemms(kind, layer)) {
        ++kind.count;
        return;
      }
      if (kind.name.starts_with(layer.name)) ++namesakes;
    }
    if (namesakes > 0) layer.name += std::to_string(namesakes + 1);
    model_.layers.push_back(std::move(layer));
  }

  void add_experts(int64_t experts) {
    const Layer expert = layers_.expert();
    for (const Projection& projection : expert.projections) add_gemm(projection, experts, true);
  }

  // Gemma 4 has an embedding for each layer, and adds a projection of the token's embedding to them.
  void add_per_layer_inputs(int64_t layers) {
    const int64_t width = layers * config_.count({"hidden_size_per_layer_input"}, 0).value_or(0);
    if (width == 0) return;
    add_layer({"per_layer_inputs",
               1,
               layers_.hidden(),
               {{.name = "per_layer_inputs", .parts = {width}, .k = layers_.hidden()}}});
    add_table(layers_.share(config_.required({"vocab_size_per_layer_input"})), width);
  }

  void add_table(int64_t words, int64_t width) {
    count_values(words, width, 1);
    model_.table_values += words * width;
  }

  void add_vocabulary() {
    const int64_t hidden = layers_.hidden();
    if (family_.is(Family::encoder))
      return add_table(layers_.share(config_.count({"vocab_size"}).value_or(0)), hidden);
    const int64_t words = layers_.share(config_.required({"vocab_size"}));
    const Projection head{.name = "head", .parts = {words}, .k = hidden, .norm = true, .quantized = false};
    add_gemm(head, 1);
    model_.head = Layer{"head", 1, hidden, {head}};
    if (!config_.flag("tie_word_embeddings").value_or(family_.is(Family::tied))) add_table(words, hidden);
  }

  const Config& config_;
  const Family& family_;
  LayerBuilder layers_;
  Architecture model_;
  double values_ = 0;
};

}  // namespace

int64_t Architecture::parameters() const {
  int64_t total = table_values;
  for (const LayerGemm& gemm : gemms) total += gemm.n * gemm.k * gemm.count;
  return total;
}

Architecture read_architecture(std::string_view text, const std::string& what, int64_t ranks) {
  Config config(text, what);
  if (config.has("is_encoder_decoder")) config.refuse_unknown("is an encoder with a decoder");
  const std::string type = config.text({"model_type"});
  const Family* family = find_family(type);
  if (family == nullptr) config.refuse_unknown(fmt::format("has the model_type \"{}\"", type.substr(0, 40)));
  config.set_defaults(family->defaults());
  Architecture model = Builder(config, *family, ranks).build();
  model.model_type = type;
  return model;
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
