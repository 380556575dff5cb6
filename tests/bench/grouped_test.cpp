// `lowmm bench gemm` with groups, and `lowmm bench moe`: their shapes, their checks, and whole runs.
#include <numeric>
#include <set>

#include "cli/commands.hpp"
#include "ops/grouped_fixture.hpp"
#include "ops/moe_fixture.hpp"
#include "program.hpp"

namespace lowmm::bench {
namespace {

TEST_F(CommandLine, GroupFlagsGiveTheirShapes) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"gemm --shapes moe", "16g_16x2048x5120, 128g_4x2048x5120, 32g_256x4096x7168, 8g_4096x4096x7168"},
      {"gemm --shapes 4g_1x2x3 --total_M=9", "4g_sum9x2x3"},
      {"gemm --grouped --M 64,0,200 --N 256,256,256 --K 512,512,512", "3g_64+0+200x256x512"},
      {"gemm --grouped --B 2,1 --M 4 --N 8,16 --K 32", "2g_8+4x8+16x32"},
      {"gemm --grouped --groups 16,128 --total-M 4096 --M 1,2 --N 2048 --K 5120",
       "16g_sum4096x2048x5120, 128g_sum4096x2048x5120"},
      {"gemm --groups 2 --total-K 64,128 --M 8 --N 8 --K 1", "2g_8x8xsum64, 2g_8x8xsum128"},
      {"moe", "128e_top8_1x2048x768, 128e_top8_16x2048x768, 128e_top8_128x2048x768, 128e_top8_4096x2048x768"},
      {"moe --experts 4,8 --top_k 2 --hidden 16 --intermediate 8 --tokens 3",
       "4e_top2_3x16x8, 8e_top2_3x16x8"}};
  for (const auto& [arguments, labels] : cases) {
    ASSERT_EQ(run("bench " + arguments + " --dry-run"), 0) << arguments << ": " << err_;
    EXPECT_EQ(names_of(lines_of(out_)), labels);
  }
}

TEST_F(CommandLine, BadGroupFlagsAreNamed) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"gemm --groups 2 --total-M 4 --total-K 4", "cannot be combined with --total-K"},
      {"gemm --grouped --M 1,2 --N 1,2,3 --K 4", "have 2, 3, 1 and 1"},
      {"gemm --grouped --M 1,2", "needs --M, --N and --K"},
      {"gemm --grouped --M 0,0 --N 8 --K 8", "every group is empty"},
      {"gemm --grouped --M 1 --N 8,9 --K 8 --group-layout masked", "may differ only in M"},
      {"gemm --groups 2 --total-M 9 --group-layout wgrad", "may differ only in K"},
      {"gemm --groups 0", "--groups"},
      {"gemm --groups 99999999", "limit of 65536"},
      {"gemm --groups 4096 --M 1000000 --N 1 --K 1", "less than 2^31"},
      {"gemm --groups 2 --shapes moe", "have groups already"},
      {"gemm --shapes moe,decode", "'decode' has no groups"},
      {"gemm --groups 2 --model .", "--model"},
      {"gemm --group-layout staked", "stacked"},
      {"moe --experts 4", "top-k is more than the experts"},
      {"moe --experts 9000", "8192"},
      {"moe --tokens 999999999999", "overflows"},
      {"moe --hidden 0", "--hidden"}};
  for (const auto& [arguments, words] : cases) {
    EXPECT_EQ(run("bench " + arguments + " --dry-run"), 2) << arguments;
    EXPECT_TRUE(mentions(err_, words)) << arguments;
  }
}

TEST_F(CommandLine, EveryGroupLayoutIsCheckedAndTimed) {
  for (const std::string_view layout : kGroupLayoutNames) {
    const bool along_k = layout == "wgrad" || layout == "split_k";
    ASSERT_EQ(
        bench("gemm", fmt::format("--kernels lowmm/bf16,lowmm/fp8_group:fp8_block --bench-quantize --grouped "
                                  "--group-layout {} {} --N 24",
                                  layout, along_k ? "--M 5 --K 9,1,200 --total-K 2" : "--M 9,0,20 --K 40")),
        0)
        << layout << ": " << out_ << err_;
    EXPECT_EQ(column("status"), "ok, ok") << layout;
    EXPECT_EQ(column("group_layout"), fmt::format("{0}, {0}", layout));
    EXPECT_EQ(column("uneven"), "true, true");
  }
}

TEST_F(CommandLine, GroupedRowsHaveAPeerAndTheLayoutOfTheirOperator) {
  ASSERT_EQ(bench("gemm",
                  "--groups 3 --M 4 --N 16 --K 32 --export-csv --output-dir . "
                  "--kernels fp32,deepgemm_masked_stacked,cutlass_nv_f4f4bf16_grouped_mm_2d_2d"),
            0)
      << out_ << err_;
  EXPECT_EQ(column("shape"), "3g_4x16x32, 3g_4x16x32, 3g_4x16x32");
  EXPECT_EQ(column("op"), "gemm, gemm, gemm");
  EXPECT_EQ(column("group_layout"), "stacked, masked, split_k");
  EXPECT_EQ(column("uneven"), "false, false, false");
  EXPECT_TRUE(saved("CSV").starts_with("M,N,K,groups,fp32_sim,")) << saved("CSV");
  for (const Json& row : rows_of("onednn")) EXPECT_EQ(row.at("status"), "ok");

  ASSERT_EQ(bench("gemm", "--grouped --M 4 --N 16,8 --K 32 --kernels lowmm/nvfp4 --plan dot --plan auto"), 0)
      << err_;
  EXPECT_EQ(column("group_layout"), "list, list");
  EXPECT_EQ(column("forced_plan"), "false, true");
}

TEST_F(CommandLine, TheExpertLayerIsCheckedAndTimed) {
  ASSERT_EQ(bench("moe",
                  "--experts 6 --top-k 2 --hidden 160 --intermediate 96 --tokens 1,9 "
                  "--kernels fp32,fp16,fp8_group:fp8_block,bf16:int4_g128,nvfp4"),
            0)
      << out_ << err_;
  const std::vector<Json> rows = rows_of("lowmm");
  ASSERT_EQ(rows.size(), 10U);
  for (const Json& row : rows) {
    EXPECT_EQ(row.at("op"), "moe");
    EXPECT_EQ(row.at("status"), "ok");
    EXPECT_GT(row.at("read_us"), 0);
  }
  EXPECT_EQ(rows[0].at("experts_read"), 2);
  EXPECT_TRUE(mentions(out_, "read us"));
}

constexpr const char* kSmallExperts = "--experts 16 --top-k 3 --hidden 64 --intermediate 32 ";

TEST_F(CommandLine, EachSettingOfTheExpertsIsCheckedAndLabelled) {
  for (const auto& [flags, suffix] :
       {std::pair("", ""),
        {"--scoring softmax --residual --skew 1.5", "_softmax_residual_skew1.5"},
        {"--scoring topk_softmax --act swiglu_oai --interleaved --bias",
         "_topk_softmax_swiglu_oai_interleaved_bias"},
        {"--scoring sigmoid --route-groups 4 --top-groups 2 --shared-experts 2 --ep 8 --bias",
         "_sigmoid_groups2of4_bias_shared2_ep8"},
        {"--act relu2 --ep 16", "_relu2_ep16"},
        {"--act silu_mul_clamped", "_silu_mul_clamped"}}) {
    ASSERT_EQ(
        bench("moe", fmt::format("{}--tokens 7 --kernels fp32,fp8_row:int4z_row {}", kSmallExperts, flags)),
        0)
        << out_ << err_;
    EXPECT_EQ(column("status"), "ok, ok");
    EXPECT_EQ(rows_of("lowmm").back().at("shape"), fmt::format("16e_top3_7x64x32{}", suffix));
  }
}

TEST_F(CommandLine, AModelSetsTheExpertsUnderTheFlags) {
  folder_.write("config.json", R"({"model_type": "gpt_oss", "hidden_size": 64, "num_local_experts": 8})");
  ASSERT_EQ(bench("moe", "--model . --intermediate 32 --tokens 1 --kernels bf16"), 0) << out_ << err_;
  EXPECT_EQ(column("shape"), "8e_top4_1x64x32_topk_softmax_swiglu_oai_interleaved_bias");
  folder_.write("config.json",
                R"({"model_type": "deepseek_v3", "hidden_size": 64, "moe_intermediate_size": 16})");
  ASSERT_EQ(bench("moe", "--model . --ep 8 --tokens 1 --kernels bf16"), 0) << out_ << err_;
  EXPECT_EQ(column("shape"), "256e_top8_1x64x16_sigmoid_groups4of8_ep8");
}

TEST_F(CommandLine, BadSettingsOfTheExpertsAreNamed) {
  folder_.write("config.json", R"({"model_type": "llama"})");
  for (const auto& [flags, message] : {std::pair("--model .", "no routed experts"),
                                       {"--ep 3", "--ep 3 does not divide"},
                                       {"--route-groups 3", "--route-groups"},
                                       {"--route-groups 8", "--top-groups"},
                                       {"--top-groups 2", "--top-groups"},
                                       {"--act gelu --interleaved", "no gate"},
                                       {"--skew -1", "--skew"},
                                       {"--shared-experts 8192", "most experts"}}) {
    EXPECT_EQ(bench("moe", std::string(kSmallExperts) + flags), 2);
    EXPECT_TRUE(mentions(err_, message));
  }
}

TEST(GroupedShapes, DrawnSizesAreUnevenAndSumExactly) {
  const auto sizes_of = [](int64_t groups, int64_t total, uint64_t seed) {
    std::vector<int64_t> sizes;
    for (const Shape& member : GroupedShape{groups, {{1, 8, 8}}, total}.members(seed))
      sizes.push_back(member.m);
    return sizes;
  };
  const std::vector<int64_t> sizes = sizes_of(32, 8192, 3);
  EXPECT_EQ(std::accumulate(sizes.begin(), sizes.end(), int64_t{0}), 8192);
  EXPECT_GT(std::ranges::max(sizes), 400);
  EXPECT_LT(std::ranges::min(sizes), 100);
  EXPECT_EQ(sizes, sizes_of(32, 8192, 3));
  EXPECT_NE(sizes, sizes_of(32, 8192, 4));
  EXPECT_EQ(std::ranges::count(sizes_of(256, 8, 3), 1), 8);
}

TEST(GroupedShapes, AnEmptyGroupsWeightsAreNotCounted) {
  const GemmSetup setup{.kernel = Kernel::parse("bf16")};
  EXPECT_EQ(grouped_work(std::vector<Shape>{{0, 8, 16}, {2, 8, 16}}, setup, {}).bytes, 2 * (32 + 128 + 16));
}

TEST(GroupedShapes, ATokensExpertsDiffer) {
  const std::vector<int32_t> ids = MoeShape{50, 5, 4, 8, 8}.routing(1);
  for (size_t first = 0; first < ids.size(); first += 4)
    EXPECT_EQ(std::set(ids.begin() + first, ids.begin() + first + 4).size(), 4U);
  EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), 5U);
}

TEST(GroupedShapes, SkewAndGroupsShapeTheRouting) {
  std::vector<int> counts(4);
  for (const int32_t id : MoeShape{.tokens = 5000, .experts = 4, .top_k = 1, .skew = 1}.routing(1))
    ++counts[id];
  std::ranges::sort(counts, std::greater{});
  for (int place = 0; place < 4; ++place) EXPECT_NEAR(counts[place], 2400 / (place + 1.0), 100);

  const std::vector<int32_t> ids =
      MoeShape{.tokens = 50, .experts = 16, .top_k = 5, .groups = 4, .top_groups = 2}.routing(1);
  for (auto first = ids.begin(); first != ids.end(); first += 5) {
    std::set<int32_t> groups;
    for (const int32_t id : std::span(first, 5)) groups.insert(id / 4);
    EXPECT_EQ(groups.size(), 2U);
    EXPECT_EQ(std::set(first, first + 5).size(), 5U);
  }
}

TEST(GroupedChecks, CopiesThatShareWeightsChooseOtherExperts) {
  const std::unique_ptr<Machine> machine = open_cpu(1);
  const MoeRouting routing({.tokens = 1,
                            .experts = 64,
                            .top_k = 4,
                            .hidden = 16,
                            .intermediate = 16,
                            .scoring = Routing::sigmoid,
                            .groups = 4,
                            .top_groups = 2,
                            .ranks = 2},
                           *machine);
  constexpr int kCopies = 20;
  const ExpertStack stack(*machine, routing, {.kernel = Kernel::parse("bf16")}, kCopies);
  std::set<std::pair<const void*, int32_t>> read;
  for (int copy = 0; copy < kCopies; ++copy) {
    const Moe layer = stack.layer(copy, {});
    std::array<int32_t, 4> ids{};
    std::array<float, 4> weights{};
    route(layer.logits, layer.routing, {ids.data(), DType::i32, {1, 4}},
          {weights.data(), DType::f32, {1, 4}});
    for (const int32_t id : ids) {
      if (routing.is_local(id)) read.emplace(layer.gate_up.data.data, id);
    }
  }
  EXPECT_EQ(read.size(), kCopies * routing.sizes.size());
}

TEST(GroupedChecks, SeeEachSettingOfTheExperts) {
  const std::unique_ptr<Machine> machine = open_cpu(1);
  const MoeRouting routing({.tokens = 4,
                            .experts = 8,
                            .top_k = 4,
                            .hidden = 64,
                            .intermediate = 32,
                            .scoring = Routing::sigmoid,
                            .biases = true,
                            .residual = true,
                            .shared_experts = 1,
                            .ranks = 2},
                           *machine);
  MoeFixture experts(*machine, routing, {.kernel = Kernel::parse("bf16")});
  const auto passes = [&](void (*spoil)(Moe&)) {
    Moe layer = experts.layer(experts.rotation.copies - 1);
    spoil(layer);
    experts.poison();
    moe(layer, experts.context());
    return experts.check().fault.empty();
  };
  EXPECT_TRUE(passes([](Moe&) {}));
  EXPECT_FALSE(passes([](Moe& layer) { layer.routing.renormalize = false; }));
  EXPECT_FALSE(passes([](Moe& layer) { layer.options.gate_up_bias = {}; }));
  EXPECT_FALSE(passes([](Moe& layer) { layer.options.down_bias = {}; }));
  EXPECT_FALSE(passes([](Moe& layer) { layer.options.residual = {}; }));
  EXPECT_FALSE(passes([](Moe& layer) { layer.options.act.interleaved = true; }));
  EXPECT_FALSE(passes([](Moe& layer) { layer.options.shared_experts = 0; }));
}

TEST(GroupedChecks, CatchWrongSizesAndAMissingExpert) {
  const std::unique_ptr<Machine> machine = open_cpu(1);
  const GemmSetup setup{.kernel = Kernel::parse("fp8_row")};
  GroupedFixture groups(*machine, {{3, 16, 64}, {5, 16, 64}}, GroupLayout::stacked, setup);
  for (const std::vector<int32_t>& sizes : {std::vector{3, 5}, {4, 4}, {3, 4}}) {
    GroupedGemm problem = groups.problem(groups.rotation.copies - 1);
    problem.groups.values.data = sizes.data();
    groups.poison();
    grouped_gemm(problem, machine->context());
    EXPECT_EQ(groups.check().fault.empty(), sizes == std::vector({3, 5}));
  }

  const MoeRouting routing({2, 8, 4, 64, 64}, *machine);
  MoeFixture experts(*machine, routing, setup);
  for (const int64_t top_k : {4, 3}) {
    Moe layer = experts.layer(experts.rotation.copies - 1);
    layer.topk_ids.strides = layer.topk_weights.strides = {4, 1};
    layer.topk_ids.shape[1] = layer.topk_weights.shape[1] = top_k;
    experts.poison();
    moe(layer, experts.context());
    EXPECT_EQ(experts.check().fault.empty(), top_k == 4);
  }
}

}  // namespace
}  // namespace lowmm::bench
