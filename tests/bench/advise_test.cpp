#include "advise/advice.hpp"

#include "program.hpp"
#include "report/table.hpp"

namespace lowmm::bench {
namespace {

// The configs here hold only the sizes that each model's publisher gives.
constexpr const char* kDense = R"("hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32,
  "num_key_value_heads": 8, "intermediate_size": 14336, "vocab_size": 128256, "tie_word_embeddings": false)";
constexpr const char* kLatent = R"("hidden_size": 7168, "num_hidden_layers": 61, "num_attention_heads": 128,
  "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
  "intermediate_size": 18432, "first_k_dense_replace": 3, "n_routed_experts": 256, "n_shared_experts": 1,
  "num_experts_per_tok": 8, "moe_intermediate_size": 2048, "vocab_size": 129280, "tie_word_embeddings": false)";
constexpr const char* kTiny = R"("hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4,
  "intermediate_size": 96, "vocab_size": 300)";

// Of two equal keys the later counts.
std::string config(const std::string& base, const std::string& more = "") {
  return "{" + base + (more.empty() ? "" : ", ") + more + "}";
}

std::string gemms(const std::string& text, int ranks = 1) {
  std::string listed;
  const std::string refusal = refusal_of([&] {
    const Architecture model = read_architecture(text, "config.json", ranks);
    for (const LayerGemm& one : model.gemms)
      listed += fmt::format("{} {}x{} {}; ", one.name, one.n, one.k, one.count);
    listed += std::to_string(model.parameters());
  });
  return listed.empty() ? refusal : listed;
}

TEST(Architecture, KnownModelsHaveTheirShapesAndSizes) {
  EXPECT_EQ(
      gemms(config(kDense)),
      "qkv 6144x4096 32; o 4096x4096 32; gate_up 28672x4096 32; down 4096x14336 32; head 128256x4096 1; "
      "8029995008");
  EXPECT_EQ(gemms(config(kLatent, R"("q_lora_rank": 1536)")),
            "q_a 1536x7168 61; q_b 24576x1536 61; kv_a 576x7168 61; kv_b 32768x512 61; o 7168x16384 61; "
            "gate_up 36864x7168 3; down 7168x18432 3; router 256x7168 58; expert_gate_up 4096x7168 14848; "
            "expert_down 7168x2048 14848; shared_gate_up 4096x7168 58; shared_down 7168x2048 58; "
            "head 129280x7168 1; 671025397760");
  EXPECT_EQ(
      gemms(R"({"hidden_size": 2048, "num_hidden_layers": 48, "num_attention_heads": 32, "head_dim": 128,
      "num_key_value_heads": 4, "intermediate_size": 6144, "num_experts": 128, "num_experts_per_tok": 8, "top_k": 20,
      "moe_intermediate_size": 768, "vocab_size": 151936, "tie_word_embeddings": false})"),
      "qkv 5120x2048 48; o 2048x4096 48; router 128x2048 48; expert_gate_up 1536x2048 6144; "
      "expert_down 2048x768 6144; head 151936x2048 1; 30531911680");
  EXPECT_EQ(gemms(R"({"hidden_size": 2880, "num_hidden_layers": 24, "num_attention_heads": 64, "head_dim": 64,
      "num_key_value_heads": 8, "intermediate_size": 2880, "num_local_experts": 32, "experts_per_token": 4,
      "vocab_size": 201088, "tie_word_embeddings": false})"),
            "qkv 5120x2880 24; o 2880x4096 24; router 32x2880 24; expert_gate_up 5760x2880 768; "
            "expert_down 2880x2880 768; head 201088x2880 1; 20907786240");
  EXPECT_EQ(gemms(R"({"model_type": "gpt2", "n_embd": 768, "n_layer": 12, "n_head": 12, "n_inner": null,
      "vocab_size": 50257})"),
            "qkv 2304x768 12; o 768x768 12; up 3072x768 12; down 768x3072 12; head 50257x768 1; 123532032");
}

TEST(Architecture, ARankHasItsShareButWholeKvHeadsAndCompressions) {
  EXPECT_TRUE(
      mentions(gemms(config(kDense), 16),
               "qkv 512x4096 32; o 4096x256 32; gate_up 1792x4096 32; down 4096x896 32; head 8016x4096"));
  EXPECT_TRUE(
      mentions(gemms(config(kLatent), 8), "q 3072x7168 61; kv_a 576x7168 61; kv_b 4096x512 61; o 7168x2048"));
  EXPECT_TRUE(mentions(gemms(config(kLatent), 8), "router 256x7168 58; expert_gate_up 512x7168 14848"));
  EXPECT_TRUE(mentions(gemms(config(kDense), 3), "--tp 3 does not divide its 32 attention heads"));
}

TEST(Architecture, EachFamilyChoosesItsExpertLayers) {
  const auto with = [](const std::string& more) {
    return gemms(
        config(kTiny, R"("num_hidden_layers": 6, "num_experts": 4, "num_experts_per_tok": 2, )" + more));
  };
  EXPECT_TRUE(mentions(with(R"("decoder_sparse_step": 2, "mlp_only_layers": [0, 1])"),
                       "down 64x96 4; router 4x64 2"));
  EXPECT_TRUE(mentions(with(R"("first_k_dense_replace": 1, "moe_layer_freq": 2)"), "router 4x64 2"));
  EXPECT_TRUE(mentions(with(R"("shared_expert_intermediate_size": 10)"), "shared_down 64x10 6"));
  const std::string llama4 =
      with(R"("model_type": "llama4_text", "interleave_moe_layer_step": 2, "intermediate_size_mlp": 200)");
  EXPECT_TRUE(mentions(llama4, "down 64x200 3; router 4x64 3"));
  EXPECT_TRUE(mentions(llama4, "shared_down 64x96 3"));
}

TEST(Architecture, ExpertsUnderOtherNamesAreNeverCountedAsDense) {
  EXPECT_EQ(gemms(R"({"hidden_size": 2560, "num_hidden_layers": 28, "num_attention_heads": 20,
    "num_key_value_heads": 4, "intermediate_size": 12288, "vocab_size": 103424, "moe_num_experts": 64, "moe_k": 6,
    "moe_intermediate_size": 1536, "moe_num_shared_experts": 2, "moe_layer_start_index": 1})"),
            "qkv 3584x2560 28; o 2560x2560 28; gate_up 24576x2560 1; down 2560x12288 1; router 64x2560 27; "
            "expert_gate_up 3072x2560 1728; expert_down 2560x1536 1728; shared_gate_up 6144x2560 27; "
            "shared_down 2560x3072 27; head 103424x2560 1; 21825290240");
  EXPECT_TRUE(mentions(gemms(config(kTiny, R"("expert_count": 8)")), "has the setting expert_count"));
  for (const char* dense : {R"("num_local_experts": 0, "num_experts_per_tok": 2)",
                            R"("num_experts": null, "use_experts": false)"})
    EXPECT_EQ(gemms(config(kTiny, dense)), gemms(config(kTiny)));
}

TEST(Architecture, ConfigsAreReadAsTheyAreSaved) {
  const std::string nested =
      "\xEF\xBB\xBF{\r\n\"hidden_size\": 1, \"vision_config\": {}, \"tie_word_embeddings\": false,"
      "\"text_config\": " +
      config(kDense, R"("tie_word_embeddings": null, "head_dim": null, "hidden_size": 4096.0,
                                               "limit": Infinity, "num_nextn_predict_layers": 1)") +
      "}\r\n";
  EXPECT_EQ(gemms(nested), gemms(config(kDense)));
  EXPECT_EQ(names_of(read_architecture(nested, "").left_out),
            "the layers that predict further tokens, the vision tower");
}

TEST(Architecture, BadConfigsAreRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"{}", "has no hidden_size"},
      {config(kDense).substr(0, 50), "cut short"},
      {config(kDense, R"("hidden_size": "4096")"), R"(hidden_size is "4096", not a whole number)"},
      {config(kDense, R"("num_attention_heads": 0)"), "num_attention_heads is 0"},
      {config(kDense, R"("num_attention_heads": 33)"), "has no head_dim"},
      {config(kDense, R"("vocab_size": 1e18)"), "vocab_size is 1e+18"},
      {config(kDense, R"("num_hidden_layers": 9999999)"), "more than 1024 layers"},
      {config(kDense, R"("num_attention_heads": 16000000, "head_dim": 16000000)"), "overflows"},
      {config(kLatent, R"("num_experts_per_tok": 257)"), "257 of only 256 experts"},
      {config(kDense, R"("layer_types": ["full_attention"])"), "layer_types has 1 items, for 32 layers"},
      {R"({"a": )" + std::string(65, '['), "nested past 64"}};
  for (const auto& [text, message] : cases) {
    EXPECT_TRUE(mentions(gemms(text), message));
    EXPECT_TRUE(gemms(text).starts_with("config.json: "));
  }
}

TEST(Architecture, WhatIsNotUnderstoodIsRefusedWithAWayOut) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("is_encoder_decoder": true)", "an encoder with a decoder"},
      {R"("model_type": "jamba")", R"(has the model_type "jamba")"},
      {R"("model_type": "llama", "mamba_d_state": 16)", "has the setting mamba_d_state"},
      {R"("model_type": "llama", "o_lora_rank": 16)", "has the setting o_lora_rank"},
      {R"("model_type": "llama", "per_layer_config": {"1": {"head_dim": 8}})", "setting per_layer_config"},
      {R"("model_type": "gemma4", "per_layer_config": {"1": {"hidden_size": 8}})",
       "hidden_size in per_layer"},
      {R"("model_type": "gpt2", "add_cross_attention": true)", "has the setting add_cross_attention"},
      {R"("model_type": "opt", "word_embed_proj_dim": 32)", "word_embed_proj_dim is not its hidden_size"},
      {R"("model_type": "nemotron_h", "hybrid_override_pattern": "M?")", R"(has "?" in)"},
      {R"("layer_types": ["full_attention", "conv"])", R"(has "conv" in layer_types)"},
      {R"("layer_types": ["full_attention", "linear_attention"])", "has no linear_num_value_heads"}};
  for (const auto& [more, message] : cases) {
    EXPECT_TRUE(mentions(gemms(config(kTiny, more)), message));
    EXPECT_TRUE(mentions(gemms(config(kTiny, more)), "`lowmm bench gemm --model FOLDER`"));
  }
}

// Nemotron 3 Super has 40 Mamba layers, 40 of experts and 8 of attention.
TEST(Architecture, HybridLayersHaveOnePartEach) {
  const std::string pattern = std::string(40, 'M') + std::string(40, 'E') + std::string(8, '*');
  EXPECT_EQ(gemms(R"({"model_type": "nemotron_h", "hidden_size": 4096, "num_key_value_heads": 2,
      "n_routed_experts": 512, "num_experts_per_tok": 22, "moe_intermediate_size": 2688, "moe_latent_size": 1024,
      "moe_shared_expert_intermediate_size": 5376, "hybrid_override_pattern": ")" +
                  pattern + "\"}"),
            "mamba_in 18560x4096 40; mamba_out 4096x8192 40; router 512x4096 40; expert_up 2688x1024 20480; "
            "expert_down 1024x2688 20480; to_latent 1024x4096 40; from_latent 4096x1024 40; "
            "shared_up 5376x4096 40; shared_down 4096x5376 40; qkv 4608x4096 8; o 4096x4096 8; "
            "head 131072x4096 1; 120665931776");
}

// Two steps, met 10 times and once, at 1 and at 4096 tokens. A time of 0 is a refusal.
Advice advice_for(std::optional<double> least_sqnr_db,
                  const std::function<bool(const Result&)>& is_noisy = {}) {
  struct Times {
    const char* provider;
    const char* kernel;
    double sqnr_db;
    std::array<double, 4> us;
  };
  const std::vector<Times> all{{"cublas", "bf16", 55, {10, 100, 100, 1000}},
                               {"cublas", "fp8_row", 28, {6, 0, 60, 0}},
                               {"lowmm", "fp8_row", 28, {5, 50, 51, 510}},
                               {"lowmm", "fp8_row:int4_g128", 17, {4, 40, 50, 500}},
                               {"lowmm", "bf16:nvfp4", 20, {2.5, 25, 300, 0}}};
  std::vector<Result> results;
  for (size_t index = 0; index < 4; ++index) {
    for (const auto& [provider, kernel, sqnr_db, us] : all) {
      const bool ours = provider == std::string("lowmm");
      Result& row = results.emplace_back(Result{.provider = provider, .kernel = kernel, .case_index = index});
      row.role = sqnr_db > 50 ? Role::baseline : Role::peer;
      if (ours) row.role = Role::ours;
      row.plan = sqnr_db == 20 ? "portable" : "tiled";
      row.accuracy = Accuracy{.sqnr_db = sqnr_db};
      const double time = us.at(index);
      if (time > 0) row.timing = Timing{time, time, time * (is_noisy && is_noisy(row) ? 13 : 1.01)};
      if (us.at(index) == 0) row.status = ours ? Status::out_of_memory : Status::unsupported;
    }
  }
  Advice advice{.model = read_architecture(config(kDense), ""), .least_sqnr_db = least_sqnr_db};
  advice.add_up(results, {{1, 10}, {1, 1}, {4096, 10}, {4096, 1}});
  return advice;
}

TEST(Advice, APassIsTheSumOfItsSteps) {
  const Advice advice = advice_for({});
  EXPECT_EQ(names_of(advice.passes,
                     [](const Pass& pass) { return fmt::format("{} {}", pass.name(), pass.us.value_or(0)); }),
            "bf16:nvfp4 50, fp8_row:int4_g128 80, fp8_row 100, cublas/fp8_row 160, cublas/bf16 200, "
            "fp8_row:int4_g128 1000, fp8_row 1020, cublas/fp8_row 1600, cublas/bf16 2000, bf16:nvfp4 0");
  EXPECT_EQ(advice.passes[4].weight_bytes, 2 * 8029995008.0);
  for (const char* part :
       {"portable path for 2 GEMMs", "1 GEMM unsupported, and counted in BF16", "out_of_memory"}) {
    EXPECT_TRUE(mentions(advice_text(advice), part));
  }
}

TEST(Advice, RecommendsTheFastestThatIsAccurateEnough) {
  const std::string any = advice_for({}).recommendation();
  EXPECT_TRUE(
      mentions(any, "Use bf16:nvfp4 at 1 token (4.00x the speed of cublas/bf16, 38% of its weights' memory"));
  EXPECT_TRUE(
      mentions(any, "and fp8_row at 4096 tokens"));  // within the noise of the fastest, and more accurate
  EXPECT_TRUE(mentions(any, "all sizes, take fp8_row:int4_g128 (2.00x to 2.50x"));
  EXPECT_TRUE(advice_for(25).recommendation().starts_with("Use fp8_row at 1 and 4096 tokens"));
  EXPECT_TRUE(
      advice_for(40).recommendation().starts_with("Use cublas/bf16 at 1 and 4096 tokens (nothing else"));
  EXPECT_EQ(advice_for(70).recommendation(), "None: no kernel that was timed reaches 70 dB.");
}

TEST(Advice, NoisyTimingsGiveNoRecommendation) {
  const Advice noisy = advice_for({}, [](const Result&) { return true; });
  EXPECT_TRUE(noisy.recommendation().starts_with(
      "None at 1 and 4096 tokens: the timings are too noisy, with a p90 of 13.00 times the p10."));
  EXPECT_FALSE(mentions(advice_text(noisy), "best"));
  EXPECT_FALSE(mentions(advice_json(noisy), R"("recommended": true)"));

  // One noisy row, of the winner or of a rival that may be faster, withholds only its own token count.
  for (const std::string kernel : {"bf16:nvfp4", "fp8_row:int4_g128"}) {
    const auto is_noisy = [&](const Result& row) { return row.kernel == kernel && row.case_index == 0; };
    const std::string text = advice_for({}, is_noisy).recommendation();
    EXPECT_TRUE(text.starts_with("Use fp8_row at 4096 tokens")) << text;
    EXPECT_TRUE(mentions(text, "None at 1 token: the timings are too noisy"));
    EXPECT_TRUE(advice_for(25, is_noisy).recommendation().starts_with("Use fp8_row at 1 and 4096 tokens"));
  }
}

TEST(Advice, WithExpertsAFormatIsHeldAgainstOurBf16) {
  Advice advice{.model = read_architecture(config(kLatent), "")};
  advice.passes = {{.tokens = 1, .provider = "lowmm", .kernel = "fp8_row", .us = 10, .weight_bytes = 1},
                   {.tokens = 1, .provider = "lowmm", .kernel = "bf16", .us = 20, .weight_bytes = 2},
                   {.tokens = 1, .provider = "cublas", .kernel = "bf16", .is_reference = true, .us = 90}};
  EXPECT_TRUE(mentions(advice.recommendation(), "(2.00x the speed of bf16, 50% of its"));
}

class Advise : public CommandLine {
 protected:
  int advise(const std::string& arguments) {
    return run("advise --device cpu --threads 1 --samples 1 --json run.json " + arguments);
  }
};

TEST_F(Advise, ADryRunListsTheGemms) {
  folder_.write("config.json", config(kTiny));
  ASSERT_EQ(run("advise . --dry-run --tp 2"), 0) << err_;
  EXPECT_EQ(out_, "qkv 96x64 2\no 64x32 2\ngate_up 96x64 2\ndown 64x48 2\nhead 150x64 1\nparameters 44416\n");
}

TEST_F(Advise, AConfigAloneGivesTimesAndARecommendation) {
  folder_.write("tiny.json", config(kTiny));
  ASSERT_EQ(advise("tiny.json --tokens 3 --min-sqnr 40 --unfused"), 0) << err_;
  for (const char* part : {"fp8_group:fp8_block", "bf16:nvfp4", "below --min-sqnr", "normal random weights",
                           "Left out: attention", "\nRecommendation: Use "}) {
    EXPECT_TRUE(mentions(out_, part));
  }
  double sum = 0;
  for (const Json& row : rows_of("lowmm")) {
    if (row.at("name") == "head") {
      EXPECT_EQ(row.at("kernel"), "bf16");
      sum += row.at("us").get<double>();
    } else if (row.at("kernel") == "fp8_row") {
      EXPECT_EQ(row.at("with_quantize"), true);
      EXPECT_EQ(row.at("fast_accum"), false);
      EXPECT_EQ(split(row.at("plan").get<std::string>(), '|').size(), 7);
      sum += 2 * row.at("us").get<double>();
    }
  }
  for (const Json& pass : record().at("advice").at("passes").get<std::vector<Json>>()) {
    EXPECT_TRUE(pass.at("kernel") != "fp8_row" || std::abs(pass.at("us").get<double>() - sum) < 1e-6) << pass;
    EXPECT_TRUE(pass.at("recommended") == false || pass.value("sqnr_db", 99.0) >= 40) << pass;
  }
  ASSERT_EQ(run("report run.json"), 0) << err_;
  const std::string page = saved("Report");
  EXPECT_TRUE(mentions(page, "run.json: Use "));
  for (const Json& pass : record().at("advice").at("passes").get<std::vector<Json>>()) {
    EXPECT_TRUE(mentions(
        page, fmt::format("<td>3<td class=t>{}<td class=t>{}<td>{}", pass.at("kernel").get<std::string>(),
                          pass.at("provider").get<std::string>(),
                          pass.contains("us") ? figure(pass.at("us").get<double>() * 1e-3) : "")));
  }
  for (const char* part : {"<tr class=best>", "below --min-sqnr", "Left out: attention"})
    EXPECT_TRUE(mentions(page, part));
}

TEST_F(Advise, EachKindOfLayerIsTimed) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("model_type": "nemotron_h", "hybrid_override_pattern": "ME*-", "head_dim": 16, "mamba_num_heads": 8,
          "num_key_value_heads": 2, "mamba_head_dim": 8, "ssm_state_size": 4, "moe_intermediate_size": 96,
          "moe_latent_size": 32, "moe_shared_expert_intermediate_size": 40)",
       "nemotron_h: "},
      {R"("model_type": "qwen3_next", "full_attention_interval": 2, "head_dim": 16, "num_experts": 12,
          "linear_key_head_dim": 2, "linear_value_head_dim": 2, "moe_intermediate_size": 32)",
       "qwen3_next: "},
      {R"("model_type": "gemma4_text", "head_dim": 16, "global_head_dim": 32, "num_kv_shared_layers": 1,
          "hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 300)",
       "gemma4_text: "}};
  for (const auto& [more, text] : cases) {
    folder_.write("config.json", config(kTiny, more));
    for (const char* mode : {"", " --unfused"}) {
      ASSERT_EQ(advise(std::string(". --tokens 2 --kernels int4_g128") + mode), 0) << out_ << err_;
      EXPECT_TRUE(mentions(out_, text));
      for (const Json& row : rows_of("lowmm")) EXPECT_EQ(row.at("status"), "ok") << row;
    }
  }
}

TEST_F(Advise, ValuesWiderThanTheirGemmAreCountedButNotTimed) {
  folder_.write("config.json", config(kTiny, R"("v_head_dim": 512, "num_key_value_heads": 1)"));
  ASSERT_EQ(run("advise . --dry-run"), 0) << err_;
  EXPECT_TRUE(mentions(out_, "qkv 592x64 2\no 64x2048 2"));
  EXPECT_EQ(advise("."), 2);
  EXPECT_TRUE(mentions(err_, "o reads more values"));
}

TEST_F(Advise, ExpertsAreTimedInTheirLayers) {
  folder_.write("config.json",
                config(kTiny, R"("num_local_experts": 4, "num_experts_per_tok": 2, "kv_lora_rank": 16,
      "qk_nope_head_dim": 8, "qk_rope_head_dim": 4, "v_head_dim": 8)"));
  ASSERT_EQ(advise(". --tokens 3 --tp 2 --kernels bf16:int4_g128"), 0) << out_ << err_;
  EXPECT_EQ(column("name"), "q, kv_a, kv_b, o, router, experts, head");
  EXPECT_EQ(column("op"), "layer, layer");
  EXPECT_EQ(rows_of("lowmm").front().at("unfused"), false);
  EXPECT_GE(rows_of("lowmm").front().at("experts_read"), 2);
  double sum = 0;
  for (const Json& row : rows_of("lowmm"))
    sum += row.at("us").get<double>() * (row.at("name") == "head" ? 1 : 2);
  const auto passes = record().at("advice").at("passes").get<std::vector<Json>>();
  const auto ours = std::ranges::find(
      passes, "lowmm", [](const Json& pass) { return pass.at("provider").get<std::string>(); });
  ASSERT_NE(ours, passes.end());
  EXPECT_NEAR(ours->at("us"), sum, 1e-6);
}

TEST_F(Advise, WeightsAddEachKindOfLayerAndTheWorst) {
  folder_.write("config.json", config(kTiny));
  // INT4 holds whole numbers up to 7 exactly, and one large value in a group rounds the others to 0.
  const std::vector<float> whole{1, -2, 3, 7, -5};
  folder_.write(
      "model.safetensors",
      safetensors({{"model.layers.0.mlp.down_proj.weight", {300, 96}, "BF16", whole},
                   {"model.layers.1.mlp.down_proj.weight", {64, 96}, "F16", {1, 1, -1, 1, -1, 1, 15}},
                   {"lm_head.weight", {64, 64}, "F16", {1, 1, -1, 1, -1, 1, 1, 1, -1, 1, -1, 1, 15}},
                   {"model.layers.0.mlp.gate.weight", {4, 64}, "F16", {1, 1, -1, 1, -1, 1, 1, 1, -1, 15}},
                   {"model.layers.0.self_attn.q_proj.weight", {64, 64}, "F32", whole},
                   {"model.layers.1.self_attn.q_proj.weight", {64, 64}, "F32", {0}}}));
  ASSERT_EQ(advise(". --tokens 1 --kernels int4_g128,int4_g128:int4_g128"), 0) << err_;
  const Json advice = record().at("advice");
  EXPECT_TRUE(advice.at("worst_layers").contains("int4_g128:int4_g128"));
  const Json worst = advice.at("worst_layers").at("bf16:int4_g128").at(0);
  EXPECT_EQ(worst.at("name"), "model.layers.1.mlp.down_proj.weight");
  EXPECT_NEAR(worst.at("sqnr_db"), 10 * std::log10((225 + 6) / 6.0), 2);
  EXPECT_EQ(advice.at("sqnr_db_by_kind").size(), 2U);  // the head and routers are not quantized
  EXPECT_GT(advice.at("sqnr_db_by_kind").at("self_attn.q_proj").at("bf16:int4_g128"), 50);
  for (const char* part : {"round to nearest", "The worst layers", "as many values as the config's GEMMs"}) {
    EXPECT_TRUE(mentions(out_, part));
  }
}

TEST_F(Advise, QuantizedWeightsAreNotMeasuredAndBrokenOnesAreNamedFirst) {
  folder_.write("config.json", config(kTiny));
  folder_.write("model.safetensors", safetensors({{"q.qweight", {2, 2}, "I32"}}));
  ASSERT_EQ(advise(". --tokens 1 --kernels bf16"), 0) << err_;
  EXPECT_TRUE(mentions(out_, "quantized already (q.qweight)"));
  folder_.write("model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_EQ(advise("."), 2);
  EXPECT_TRUE(mentions(err_, "Git LFS pointer"));
  EXPECT_EQ(out_, "");
  folder_.write("model.safetensors.index.json", R"({"weight_map": {"q.weight": "part-2.safetensors"}})");
  EXPECT_EQ(advise("."), 2);
  EXPECT_TRUE(mentions(err_, "part-2.safetensors is missing"));
  EXPECT_EQ(out_, "");
}

}  // namespace
}  // namespace lowmm::bench
