// python/tests/test_advise.py holds each row to the model that transformers builds.
#include "model/families.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

namespace lowmm::bench {
namespace {

using enum Family::Trait;

// clang-format off
constexpr auto kFamilies = std::to_array<Family>({
    {"", tied},
    {"afmoe", sigmoid_router, {2048, 32, 16, 0, 128, 6144, 200192},
     R"("num_experts": 64, "num_experts_per_tok": 6, "moe_intermediate_size": 1408,
        "n_shared_experts": 2, "first_k_dense_replace": 1, "attn_output_gate": true)"},
    {"apertus", ungated, {4096, 32, 32, 0, 0, 14336, 131072}},
    {"arcee", ungated, {2560, 32, 32, 0, 0, 18432, 32000}},
    {"bert", ungated | encoder, {768, 12, 12, 0, 0, 3072, 30522}},
    {"bloom", ungated | tied, {64, 2, 8, 0, 0, 0, 250880}},
    {"camembert", ungated | encoder, {768, 12, 12, 0, 0, 3072, 30522}},
    {"codegen", ungated, {4096, 28, 16, 0, 0, 0, 50400}},
    {"cohere", tied, {8192, 40, 64, 0, 0, 22528, 256000}},
    {"cohere2", tied, {8192, 40, 64, 0, 0, 22528, 256000}},
    {"cwm", 0, {6144, 64, 48, 8, 128, 21504, 128256}},
    {"deepseek_v2", 0, {4096, 32, 32, 0, 0, 11008, 102400},
     R"("num_experts": 64, "moe_intermediate_size": 1407, "n_shared_experts": 2, "q_lora_rank": 1536,
        "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128)"},
    {"deepseek_v3", sigmoid_router, {7168, 61, 128, 0, 0, 18432, 129280},
     R"("num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048,
        "n_shared_experts": 1, "first_k_dense_replace": 3, "q_lora_rank": 1536, "kv_lora_rank": 512,
        "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "n_group": 8, "topk_group": 4)"},
    {"deepseek_v32", sigmoid_router, {7168, 61, 128, 0, 0, 18432, 129280},
     R"("num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048,
        "n_shared_experts": 1, "first_k_dense_replace": 3, "q_lora_rank": 1536, "kv_lora_rank": 512,
        "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "index_n_heads": 64,
        "index_head_dim": 128, "n_group": 8, "topk_group": 4)"},
    {"distilbert", ungated | encoder, {768, 6, 12, 0, 0, 3072, 30522}},
    {"dots1", sigmoid_router, {4608, 62, 32, 32, 0, 10944, 152064},
     R"("moe_intermediate_size": 1408)"},
    {"electra", ungated | encoder, {256, 12, 4, 0, 0, 1024, 30522}, R"("embedding_size": 128)"},
    {"ernie4_5", tied, {1024, 18, 16, 2, 128, 3072, 103424}},
    {"ernie4_5_moe", tied, {2560, 28, 20, 4, 0, 12288, 103424},
     R"("num_experts": 64, "num_experts_per_tok": 6, "moe_intermediate_size": 1536,
        "n_shared_experts": 2, "first_k_dense_replace": 1)"},
    {"exaone4", 0, {4096, 32, 32, 32, 0, 16384, 102400}},
    {"exaone_moe", sigmoid_router, {4096, 32, 32, 32, 0, 16384, 102400},
     R"("num_experts": 64, "num_experts_per_tok": 8, "moe_intermediate_size": 1024,
        "n_shared_experts": 1, "first_k_dense_replace": 1)"},
    {"falcon", ungated | tied, {4544, 32, 71, 0, 0, 0, 65024}, R"("multi_query": true)"},
    {"flex_olmo", 0, {4096, 32, 32, 0, 0, 11008, 100352},
     R"("num_experts": 7, "num_experts_per_tok": 5)"},
    {"gemma", tied, {3072, 28, 16, 16, 256, 24576, 256000}, R"("hidden_act": "gelu_tanh")"},
    {"gemma2", tied, {2304, 26, 8, 4, 256, 9216, 256000}, R"("hidden_act": "gelu_tanh")"},
    {"gemma3_text", tied, {2304, 26, 8, 4, 256, 9216, 262208}, R"("hidden_act": "gelu_tanh")"},
    {"gemma4_text", tied | gemma4, {2304, 30, 8, 4, 256, 9216, 262144},
     R"("hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262144, "global_head_dim": 512,
        "hidden_act": "gelu_tanh")"},
    {"gemma4_unified_text", tied | gemma4, {2304, 30, 8, 4, 256, 9216, 262144},
     R"("global_head_dim": 512, "hidden_act": "gelu_tanh")"},
    {"glm", 0, {4096, 40, 32, 2, 128, 13696, 151552}},
    {"glm4", 0, {4096, 40, 32, 2, 128, 13696, 151552}},
    {"glm4_moe", sigmoid_router, {4096, 46, 96, 8, 0, 10944, 151552},
     R"("num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 1408,
        "n_shared_experts": 1, "first_k_dense_replace": 1)"},
    {"glm4_moe_lite", sigmoid_router, {2048, 47, 20, 0, 0, 10240, 154880},
     R"("num_experts": 64, "num_experts_per_tok": 4, "moe_intermediate_size": 1536,
        "n_shared_experts": 1, "q_lora_rank": 768, "kv_lora_rank": 512, "qk_nope_head_dim": 192,
        "qk_rope_head_dim": 64, "v_head_dim": 256, "first_k_dense_replace": 1)"},
    {"glm_moe_dsa", sigmoid_router, {6144, 78, 64, 0, 0, 12288, 154880},
     R"("num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048,
        "n_shared_experts": 1, "first_k_dense_replace": 3, "q_lora_rank": 2048, "kv_lora_rank": 512,
        "qk_nope_head_dim": 192, "qk_rope_head_dim": 64, "v_head_dim": 256, "index_n_heads": 32,
        "index_head_dim": 128)"},
    {"gpt2", ungated | tied, {768, 12, 12, 0, 0, 0, 50257}},
    {"gpt_bigcode", ungated | tied, {768, 12, 12, 0, 0, 0, 50257}, R"("multi_query": true)"},
    {"gpt_neo", ungated | tied, {2048, 24, 16, 0, 0, 0, 50257}},
    {"gpt_neox", ungated, {6144, 44, 64, 0, 0, 24576, 50432}},
    {"gpt_oss", topk_softmax | gpt_oss, {2880, 36, 64, 8, 64, 2880, 201088},
     R"("num_experts": 128, "num_experts_per_tok": 4)"},
    {"gptj", ungated, {4096, 28, 16, 0, 0, 0, 50400}},
    {"granite", 0, {4096, 32, 32, 0, 0, 11008, 32000}},
    {"granitemoe", topk_softmax, {4096, 32, 32, 0, 0, 11008, 32000},
     R"("num_experts": 8, "num_experts_per_tok": 2)"},
    {"granitemoeshared", topk_softmax, {4096, 32, 32, 0, 0, 11008, 32000},
     R"("num_experts": 8, "num_experts_per_tok": 2)"},
    {"hunyuan_v1_dense", 0, {4096, 32, 32, 0, 0, 11008, 290943}},
    {"llama", 0, {4096, 32, 32, 0, 0, 11008, 32000}},
    {"llama4_text", sigmoid_router, {5120, 48, 40, 8, 128, 8192, 202048},
     R"("num_experts": 16, "num_experts_per_tok": 1, "intermediate_size_mlp": 16384,
        "n_shared_experts": 1)"},
    {"mimo_v2_flash", sliding_kv | sigmoid_router, {4096, 48, 64, 4, 192, 16384, 152576},
     R"("num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048, "v_head_dim": 128,
        "first_k_dense_replace": 1)"},
    {"minicpm3", tied, {2560, 62, 40, 0, 0, 6400, 73448},
     R"("q_lora_rank": 768, "kv_lora_rank": 256, "qk_nope_head_dim": 64, "qk_rope_head_dim": 32)"},
    {"minimax_m2", sigmoid_router, {3072, 62, 48, 8, 128, 1536, 200064},
     R"("num_experts": 256, "num_experts_per_tok": 8)"},
    {"ministral", 0, {4096, 32, 32, 8, 0, 14336, 32000}},
    {"ministral3", 0, {4096, 34, 32, 8, 128, 14336, 131072}},
    {"mistral", 0, {4096, 32, 32, 8, 0, 14336, 32000}},
    {"mistral4", 0, {4096, 36, 32, 0, 0, 12288, 131072},
     R"("num_experts": 128, "num_experts_per_tok": 4, "moe_intermediate_size": 2048,
        "n_shared_experts": 1, "q_lora_rank": 1024, "kv_lora_rank": 256, "qk_nope_head_dim": 64,
        "qk_rope_head_dim": 64, "v_head_dim": 128)"},
    {"mixtral", 0, {4096, 32, 32, 8, 0, 14336, 32000},
     R"("num_experts": 8, "num_experts_per_tok": 2)"},
    {"mpnet", ungated | encoder, {768, 12, 12, 0, 0, 3072, 30527}},
    {"nemotron", ungated, {6144, 32, 48, 0, 0, 24576, 256000}},
    {"nemotron_h", ungated | sigmoid_router, {4096, 0, 32, 8, 128, 21504, 131072},
     R"("num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 7688, "n_shared_experts": 1,
        "shared_expert_intermediate_size": 7688, "mamba_num_heads": 128, "mamba_head_dim": 64,
        "n_groups": 8, "ssm_state_size": 128, "layers_block_type": "ME*-", "hidden_act": "relu2")"},
    {"olmo", 0, {4096, 32, 32, 0, 0, 11008, 50304}},
    {"olmo2", 0, {4096, 32, 32, 0, 0, 11008, 50304}},
    {"olmo3", 0, {4096, 32, 32, 0, 0, 11008, 50304}},
    {"olmoe", 0, {2048, 16, 16, 0, 0, 2048, 50304},
     R"("num_experts": 64, "num_experts_per_tok": 8)"},
    {"opt", ungated | tied, {768, 12, 12, 0, 0, 3072, 50272}},
    {"persimmon", ungated, {4096, 36, 64, 0, 0, 16384, 262144}},
    {"phi", ungated, {2048, 24, 32, 0, 0, 8192, 51200}},
    {"phi3", 0, {3072, 32, 32, 0, 0, 8192, 32064}},
    {"phimoe", 0, {4096, 32, 32, 8, 0, 6400, 32064},
     R"("num_experts": 16, "num_experts_per_tok": 2)"},
    {"qwen2", 0, {4096, 32, 32, 32, 0, 22016, 151936}},
    {"qwen2_moe", shared_gate, {2048, 24, 16, 16, 0, 5632, 151936},
     R"("num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408,
        "shared_expert_intermediate_size": 5632)"},
    {"qwen2_vl_text", 0, {8192, 80, 64, 8, 0, 29568, 152064}},
    {"qwen2_5_vl_text", 0, {8192, 80, 64, 8, 0, 29568, 152064}},
    {"qwen3", 0, {4096, 32, 32, 32, 128, 22016, 151936}},
    {"qwen3_moe", 0, {2048, 24, 32, 4, 0, 6144, 151936},
     R"("num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768)"},
    {"qwen3_vl_text", 0, {4096, 32, 32, 32, 128, 22016, 151936}},
    {"qwen3_vl_moe_text", 0, {2048, 24, 16, 16, 0, 5632, 151936},
     R"("num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408)"},
    {"qwen3_next", shared_gate, {2048, 48, 16, 2, 256, 5632, 151936},
     R"("num_experts": 512, "num_experts_per_tok": 10, "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512, "linear_num_key_heads": 16, "linear_key_head_dim": 128,
        "linear_num_value_heads": 32, "linear_value_head_dim": 128, "full_attention_interval": 4,
        "attn_output_gate": true)"},
    {"qwen3_5_text", 0, {4096, 32, 16, 4, 256, 12288, 248320},
     R"("linear_num_key_heads": 16, "linear_key_head_dim": 128, "linear_num_value_heads": 32,
        "linear_value_head_dim": 128, "full_attention_interval": 4, "attn_output_gate": true)"},
    {"qwen3_5_moe_text", shared_gate, {2048, 40, 16, 2, 256, 0, 248320},
     R"("num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512, "linear_num_key_heads": 16, "linear_key_head_dim": 128,
        "linear_num_value_heads": 32, "linear_value_head_dim": 128, "full_attention_interval": 4,
        "attn_output_gate": true)"},
    {"roberta", ungated | encoder, {768, 12, 12, 0, 0, 3072, 50265}},
    {"seed_oss", 0, {4096, 64, 80, 8, 128, 27648, 155136}},
    {"smollm3", tied, {2048, 36, 16, 4, 0, 11008, 128256}},
    {"solar_open", sigmoid_router, {4096, 48, 64, 8, 128, 0, 196608},
     R"("num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 1280,
        "n_shared_experts": 1)"},
    {"stablelm", 0, {2560, 32, 32, 32, 0, 6912, 50304}},
    {"starcoder2", ungated | tied, {3072, 30, 24, 2, 0, 12288, 49152}},
    {"vit", ungated | encoder, {768, 12, 12, 0, 0, 3072, 0}},
    {"xlm-roberta", ungated | encoder, {768, 12, 12, 0, 0, 3072, 30522}},
});
// clang-format on

// Types whose own code builds the layers of one above.
constexpr auto kAliases = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"kimi_k2", "deepseek_v3"}, {"mimo", "qwen2"}});

}  // namespace

std::string Family::defaults() const {
  std::string members(more);
  for (const auto& [key, size] : {std::pair{"hidden_size", sizes.hidden},
                                  {"num_hidden_layers", sizes.layers},
                                  {"num_attention_heads", sizes.heads},
                                  {"num_key_value_heads", sizes.kv_heads},
                                  {"head_dim", sizes.head_dim},
                                  {"intermediate_size", sizes.intermediate},
                                  {"vocab_size", sizes.vocabulary}}) {
    if (size > 0) members += fmt::format(R"({}"{}": {})", members.empty() ? "" : ", ", key, size);
  }
  return "{" + members + "}";
}

const Family* find_family(std::string_view model_type) {
  for (const auto& [alias, type] : kAliases) {
    if (model_type == alias) model_type = type;
  }
  // A model of text and images may give only its own type.
  const std::string of_text = std::string(model_type) + "_text";
  const auto* found = std::ranges::find_if(
      kFamilies, [&](const Family& family) { return family.type == model_type || family.type == of_text; });
  return found == kFamilies.end() ? nullptr : found;
}

}  // namespace lowmm::bench
