// `lowmm bench layer`: its order of calls, its check, and whole runs.
#include "model/architecture.hpp"
#include "ops/layer_fixture.hpp"
#include "program.hpp"

namespace lowmm::bench {
namespace {

std::string small_config(const std::string& more = "") {
  return R"({"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
    "intermediate_size": 96, "vocab_size": 300)" +
         more + "}";
}

constexpr const char* kLatentExperts = R"(, "kv_lora_rank": 32, "q_lora_rank": 24, "qk_nope_head_dim": 8,
  "qk_rope_head_dim": 4, "v_head_dim": 8, "n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1,
  "first_k_dense_replace": 1)";

std::string formula(const Layer& layer) {
  return names_of(layer.projections, [](const Projection& one) {
    return fmt::format("{}({}{}){}{}{}", one.name, one.norm ? "norm " : "", one.input,
                       one.quantized ? "" : " unquantized",
                       one.act.kind == Activation::none ? "" : " " + std::string(one.act.name()),
                       one.residual ? fmt::format(" + {}", *one.residual) : "");
  });
}

TEST(Layers, FollowTheModelsOrder) {
  EXPECT_EQ(formula(read_architecture(small_config(), "").layers.at(0)),
            "qkv(norm 0), o(1) + 0, gate_up(norm 2) silu_mul, down(3) + 2");
  EXPECT_TRUE(mentions(
      formula(
          read_architecture(small_config(R"(, "hidden_activation": "gelu_pytorch_tanh")"), "").layers.at(0)),
      "gelu_tanh_mul"));
  EXPECT_EQ(formula(read_architecture(small_config(kLatentExperts), "").layers.at(1)),
            "q_a(norm 0), q_b(norm 1), kv_a(norm 0), kv_b(norm 3), o(4) + 0, router(norm 5) unquantized, "
            "shared_gate_up(norm 5) silu_mul, shared_down(7) + 5, experts(norm 5) + 8");
  EXPECT_EQ(
      formula(read_architecture(small_config(R"(, "model_type": "nemotron_h", "hybrid_override_pattern": "EE",
                                                "moe_latent_size": 32)"),
                                "")
                  .layers.at(0)),
      "router(norm 0) unquantized, to_latent(norm 0), experts(2), from_latent(3), shared_up(norm 0) relu2, "
      "shared_down(5) + 0");
}

TEST(Layers, EachHasItsOwnWeightsAndTheCheckSeesEveryStep) {
  const std::unique_ptr<Machine> host = open_cpu(1);
  const LayerCase one(read_architecture(small_config(), "").layers.at(0), 3, {});
  LayerFixture fixture(*host, one, random_weights(*host, one), Kernel::parse("fp8_row"), 2);
  EXPECT_NE(fixture.calls(0).linears[0].w.data.data, fixture.calls(1).linears[0].w.data.data);
  EXPECT_EQ(fixture.calls(0).linears[3].out.data, fixture.calls(1).linears[0].x.data.data);

  Context context;
  context.workspace = host->arena().allocate(1 << 20);
  const auto fault_if = [&](size_t spoilt, const std::function<void(Linear&)>& spoil) {
    fixture.poison();
    for (int layer = 0; layer < 2; ++layer) {
      fixture.flow().run(layer, [&](size_t index) {
        Linear call = fixture.calls(layer).linears[index];
        if (index == spoilt) spoil(call);
        linear(call, context);
      });
    }
    return fixture.check().fault;
  };
  EXPECT_EQ(fault_if(0, [](Linear&) {}), "");
  EXPECT_TRUE(mentions(fault_if(0, [](Linear& call) { call.options.norm = {}; }), "qkv: "));
  EXPECT_TRUE(mentions(fault_if(1, [](Linear& call) { call.options.residual = {}; }), "o: "));
  EXPECT_TRUE(mentions(fault_if(2, [](Linear& call) { call.options.act.interleaved = true; }), "gate_up: "));
  EXPECT_TRUE(
      mentions(fault_if(3, [&](Linear& call) { call.out.data = host->arena().allocate(1024).data(); }),
               "down: 192 of 192 outputs are unwritten"));
}

constexpr const char* kExperts = R"(, "num_experts": 16, "num_experts_per_tok": 2)";

TEST(Layers, TheExpertsTakeTheRoutersInputAndAreChecked) {
  const std::unique_ptr<Machine> host = open_cpu(1);
  const LayerCase one(read_architecture(small_config(kExperts), "").layers.at(0), 3, {});
  const MoeRouting routing(one.experts.value_or(MoeShape{}), *host);
  LayerFixture fixture(*host, one, random_weights(*host, one), Kernel::parse("bf16"), 2, &routing);
  const Moe first = fixture.calls(0).experts.value_or(Moe{});
  EXPECT_EQ(first.x.data.data, fixture.calls(0).linears[2].x.data.data);
  EXPECT_EQ(first.out.data, fixture.calls(1).linears[0].x.data.data);

  Context context;
  context.workspace = host->arena().allocate(1 << 20);
  const auto fault_if = [&](void (*spoil)(Moe&)) {
    fixture.poison();
    for (int layer = 0; layer < 2; ++layer) {
      const LayerCalls calls = fixture.calls(layer);
      Moe experts = calls.experts.value_or(Moe{});
      spoil(experts);
      fixture.flow().run(
          layer, [&](size_t index) { linear(calls.linears[index], context); },
          [&] { moe(experts, context); });
    }
    return fixture.check().fault;
  };
  EXPECT_EQ(fault_if([](Moe&) {}), "");
  EXPECT_TRUE(mentions(fault_if([](Moe& call) { call.options.residual = {}; }), "experts: "));
  EXPECT_TRUE(mentions(fault_if([](Moe& call) { call.routing.top_k = 1; }), "experts: "));
}

class BenchLayer : public CommandLine {};

TEST_F(BenchLayer, RowsGoToTheTableTheRecordAndCompare) {
  folder_.write("config.json", small_config());
  ASSERT_EQ(bench("layer", ". --tokens 1,5 --kernels bf16:int4_g128,fp8_row"), 0) << out_ << err_;
  EXPECT_TRUE(mentions(out_, "read us"));
  EXPECT_FALSE(mentions(out_, "prologue="));
  EXPECT_FALSE(mentions(out_, "our quantizer"));
  EXPECT_EQ(column("shape"), "dense_1x480x64, dense_1x480x64, dense_5x480x64, dense_5x480x64");
  const Json row = rows_of("lowmm").back();
  EXPECT_EQ(row.at("op"), "layer");
  EXPECT_EQ(row.at("fast_accum"), false);
  EXPECT_EQ(row.at("flops"), 2 * 5 * 480 * 64);
  EXPECT_GT(row.at("read_us"), 0);
  EXPECT_NEAR(row.at("sqnr_db"), 28.5, 2);
  EXPECT_EQ(split(row.at("plan").get<std::string>(), '|').size(), 4);
  ASSERT_EQ(shell("cp run.json old.json"), 0);
  EXPECT_EQ(run("compare old.json run.json --all"), 0) << err_;
  EXPECT_TRUE(mentions(out_, "dense_5x480x64"));
  EXPECT_EQ(run("report run.json"), 0) << err_;

  ASSERT_EQ(bench("layer", ". --tokens 1 --kernels fp8_row --foreign --plan auto"), 0) << out_ << err_;
  EXPECT_TRUE(mentions(out_, rows_of("lowmm").back().at("plan").get<std::string>()));
  EXPECT_TRUE(mentions(out_, "beyond us"));
  const Json foreign = rows_of("lowmm").back();
  EXPECT_GT(foreign.at("foreign_us"), 0);
  EXPECT_DOUBLE_EQ(foreign.at("beyond_us"),
                   foreign.at("us").get<double>() - foreign.at("foreign_us").get<double>());
  EXPECT_EQ(run("compare old.json run.json"), 2);
  EXPECT_TRUE(mentions(err_, "only run.json has 'foreign'"));
}

TEST_F(BenchLayer, OnlyTheChosenExpertsCountAsRead) {
  folder_.write("config.json", small_config(kExperts));
  ASSERT_EQ(bench("layer", ". --tokens 1 --kernels bf16"), 0) << out_ << err_;
  constexpr int kRows = 128 + 64 + 16 + 2 * 3 * 96;  // of qkv, o, the router and two experts
  const Json row = rows_of("lowmm").back();
  EXPECT_EQ(row.at("shape"), fmt::format("moe_1x{}x64", kRows));
  EXPECT_EQ(row.at("flops"), 2 * kRows * 64);
  EXPECT_EQ(row.at("bytes"), 2 * (kRows * 64 + (64 + 128) + (64 + 64) + (64 + 16) + (64 + 64)));
  EXPECT_EQ(row.at("experts_read"), 2);
  EXPECT_FALSE(mentions(err_, "left out"));
}

TEST_F(BenchLayer, AnInt4NameAloneMeansTheWeightsAsInQuantizeModel) {
  folder_.write("config.json", small_config());
  const std::string kernels = " --kernels int4_g32,lowmm/int4z_row,int4_g32:int4_g32,mxfp4";
  ASSERT_EQ(bench("layer", ". --tokens 1" + kernels), 0) << out_ << err_;
  EXPECT_EQ(column("kernel"), "bf16:int4_g32, bf16:int4z_row, int4_g32:int4_g32, mxfp4");
  ASSERT_EQ(bench("gemm", "--shapes 1x64x64" + kernels), 0) << out_ << err_;
  EXPECT_EQ(column("kernel"), "int4_g32, int4z_row, mxfp4");
}

TEST_F(BenchLayer, EveryModeIsRightInEveryKindOfLayer) {
  for (const char* more : {kLatentExperts, R"(, "model_type": "gpt2", "activation_function": "gelu_new")",
                           R"(, "model_type": "nemotron", "hidden_act": "relu2")",
                           R"(, "hidden_act": "gelu", "intermediate_size": 77)"}) {
    folder_.write("config.json", small_config(more));
    for (const std::string mode : {"", "--unfused --foreign"}) {
      ASSERT_EQ(bench("layer", "config.json --tokens 3 --kernels fp32,fp16,nvfp4 " + mode), 0)
          << out_ << err_;
      for (const Json& row : rows_of("lowmm")) EXPECT_EQ(row.at("status"), "ok") << row;
    }
  }
}

TEST_F(BenchLayer, BadInputIsNamed) {
  folder_.write("config.json", small_config());
  for (const auto& [arguments, message] : {std::pair("missing.json", "missing.json"),
                                           {". --tokens 0", "--tokens"},
                                           {". --tp 3", "--tp 3"},
                                           {". --kernels deepgemm_stacked", "grouped operator"},
                                           {". --kernels bf16 --plan tiled", "legal in no case"}}) {
    EXPECT_EQ(bench("layer", arguments), 2);
    EXPECT_TRUE(mentions(err_, message));
  }
}

TEST_F(CommandLine, ATrainingStepIsCheckedAndTimedInEachRecipe) {
  ASSERT_EQ(bench("train",
                  "--shapes 130x40x144 --kernels "
                  "lowmm/bf16,lowmm/fp8_tensor,lowmm/fp8_row,lowmm/fp8_group:fp8_block"),
            0)
      << out_ << err_;
  EXPECT_EQ(column("status"), "ok, ok, ok, ok");
  EXPECT_TRUE(mentions(out_, "train_130x40x144"));
  for (const char* wrong : {"--kernels bf16:int4_g128", "--shapes 2bx8x8x8"}) {
    EXPECT_EQ(run(fmt::format("bench train --device cpu {}", wrong)), 2) << wrong;
    EXPECT_TRUE(mentions(err_, wrong[2] == 'k' ? "fp8_group:fp8_block" : "has a batch")) << err_;
  }
}

}  // namespace
}  // namespace lowmm::bench
