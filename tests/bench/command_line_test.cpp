#include <limits>

#include <set>
#include "lowmm/registry.hpp"

#include "program.hpp"

namespace lowmm::bench {
namespace {

TEST_F(CommandLine, ListAndHelpDescribeTheProgram) {
  ASSERT_EQ(run("list"), 0) << err_;
  for (const char* part : {"fp8_group:fp8_block", "streaming", "[runs here]", "33 shapes", "onednn"}) {
    EXPECT_TRUE(mentions(out_, part));
  }
  ASSERT_EQ(run("bench gemm --help"), 0);
  EXPECT_TRUE(mentions(out_, "--pair-NK"));
  for (const char* command :
       {"", "bench", "bench gemm", "bench layer", "bench quantize", "advise", "report", "compare", "list"}) {
    ASSERT_EQ(run(fmt::format("{} --help", command)), 0) << err_;
    EXPECT_TRUE(mentions(out_, "Examples:\n  lowmm "));
  }
  for (const char* arguments : {"--version", "bench gemm --version"}) {
    ASSERT_EQ(run(arguments), 0);
    EXPECT_TRUE(out_.starts_with(fmt::format("lowmm {} (", version()))) << out_;
  }
}

TEST_F(CommandLine, AMisspeltWordGetsASuggestion) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"bench gemm --kernal bf16", "--kernels"},
      {"bench gemm --m=4", "--M"},
      {"bench gemm --llama-shapes", "--use-llama-shapes"},
      {"bench gemm --kernels fp8row", "fp8_row"},
      {"bench gemm --kernels lowmm/bf16:int4_g218", "bf16:int4_g128"},
      {"bench gemm --kernels cutlas_rowwise", "cutlass_rowwise"},
      {"bench gemm --shapes decoed", "decode"},
      {"bench gemm --scaling_granularity=axiswize", "axiswise"},
      {"bench quantize --kernels nvpf4", "nvfp4"},
      {"advise --min-snr 3", "--min-sqnr"},
      {"bench gem", "bench gemm"},
      {"advice", "advise"}};
  for (const auto& [arguments, meant] : cases) {
    EXPECT_EQ(run(arguments), 2) << arguments;
    EXPECT_TRUE(mentions(err_, "Did you mean '" + meant + "'?"));
  }
  EXPECT_EQ(run("bench gemm --frobnicate"), 2);
  EXPECT_FALSE(mentions(err_, "Did you mean"));
}

TEST_F(CommandLine, AFlagWithoutItsValueDoesNotTakeTheNextFlag) {
  const std::string small = "bench gemm --device cpu --samples 1 --kernels bf16 --shapes 1x16x32 ";
  for (const char* ending : {"--json --dry-run", "--json= --dry-run", "--json"}) {
    EXPECT_EQ(run(small + ending), 2) << ending;
    EXPECT_EQ(err_, "lowmm: --json: needs a value, as in --json FILE\n");
  }
  EXPECT_EQ(run(small + "--output_dir --plot"), 2);
  EXPECT_EQ(run("report run.json --output --charts=time"), 2);
  EXPECT_TRUE(mentions(err_, "--output: needs a value"));
  EXPECT_EQ(run(small + "--sustained --use_gpu_kernel_time --json=--odd --dry-run"), 0) << err_;
}

TEST_F(CommandLine, ProgressGoesOnlyToATerminal) {
  const std::string sweep = "bench gemm --device cpu --kernels lowmm/bf16 --samples 1 --M 1,2,3 --N 8 --K 8";
  ASSERT_EQ(run(sweep), 0);
  EXPECT_EQ(err_, "");
  if (shell("script --version") != 0) GTEST_SKIP() << "util-linux's script is not installed";
  ASSERT_EQ(shell(fmt::format("script -qec \"'{}' {}\" /dev/null </dev/null", program(), sweep)), 0) << err_;
  EXPECT_TRUE(mentions(out_, "case 3 of 3, about "));
}

TEST_F(CommandLine, FlagsTakeUnderscoresAndEqualsSigns) {
  ASSERT_EQ(run("bench gemm --dry_run --pair_NK --M=1 --N 2,3 --K=4,5 --kernels=fp8_row"), 0) << err_;
  EXPECT_EQ(out_, "1x2x4\n1x3x5\n");
}

TEST_F(CommandLine, EveryTunedKernelIsRecordedInFull) {
  ASSERT_EQ(bench("gemm", "--kernels all --B 2 --M 5 --N 33 --K 130"), 0) << out_ << err_;
  EXPECT_TRUE(mentions(out_, "(1 thread): cold cache"));
  const Json run = record();
  EXPECT_EQ(run.at("schema"), 1);
  EXPECT_EQ(run.at("outcome"), "complete");
  for (const char* key : {"device", "commit", "cache", "timing"})
    EXPECT_TRUE(run.at("environment").at(key).is_string());
  ASSERT_EQ(rows_of("lowmm").size(), tuned_kernels().size());
  for (const Json& row : rows_of("lowmm")) {
    SCOPED_TRACE(row.dump());
    const Kernel kernel = Kernel::parse(row.at("kernel").get<std::string>());
    const int bits = bit_width(kernel.w.element);
    EXPECT_EQ(row.at("shape"), "2bx5x33x130");
    EXPECT_EQ(row.at("status"), "ok");
    EXPECT_EQ(row.at("fast_accum"),
              kernel.a.element == DType::e4m3 || kernel.a.element == DType::e5m2 || kernel.name() == "mxfp4");
    EXPECT_EQ(row.at("forced_plan"), false);
    EXPECT_LE(row.at("us_p10"), row.at("us"));
    EXPECT_LE(row.at("us"), row.at("us_p90"));
    EXPECT_DOUBLE_EQ(row.at("tflops"), 2e-6 * 2 * 5 * 33 * 130 / row.at("us").get<double>());
    EXPECT_LT(row.at("kernel_error"), 4e-3);
    EXPECT_EQ(row.at("sqnr_db") < 48, bits <= 8);
    EXPECT_GT(row.at("sqnr_db"), 14);
    EXPECT_FALSE(row.contains("pct_peak"));
  }
}

TEST_F(CommandLine, ThePeerIsTimedOnceForEachShape) {
  ASSERT_EQ(bench("gemm", "--shapes 3x40x50"), 0) << err_;
  if (mentions(err_, "no peer")) GTEST_SKIP() << err_;
  const std::vector<Json> peers = rows_of("onednn");
  ASSERT_EQ(peers.size(), 1);
  EXPECT_EQ(peers[0].at("kernel"), "fp32");
  EXPECT_LT(peers[0].at("kernel_error"), 1e-6);
  for (const Json& row : rows_of("lowmm")) {
    EXPECT_DOUBLE_EQ(row.at("speedup_over_peer"),
                     peers[0].at("us").get<double>() / row.at("us").get<double>());
  }
}

TEST_F(CommandLine, OptionsReachTheRowsThatTheyConcern) {
  ASSERT_EQ(
      bench("gemm",
            "--shapes 3x40x50 --kernels lowmm/bf16,lowmm/fp8_row --bench-quantize --disable-fast-accum"),
      0);
  EXPECT_EQ(record().at("results").size(), 2);
  EXPECT_EQ(column("with_quantize"), "false, true");
  EXPECT_EQ(column("fast_accum"), "false, false");
}

TEST_F(CommandLine, EachDistinctPlanIsTimedOnce) {
  const std::string one_case = "--shapes 1x64x64 --kernels lowmm/bf16 ";
  ASSERT_EQ(bench("gemm", one_case + "--plan all --plan blocked --plan auto --plan reference"), 0) << err_;
  EXPECT_EQ(column("plan"), "dot, blocked, reference");
  EXPECT_EQ(column("forced_plan"), "false, true, true");
  ASSERT_EQ(bench("gemm", one_case + "--plan all:1"), 0);
  EXPECT_EQ(column("plan"), "dot");
  fs::remove(folder_.path("run.json"));
  EXPECT_EQ(bench("gemm", one_case + "--plan streaming --plan dot"), 2);
  EXPECT_TRUE(mentions(err_, "'streaming' is legal in no case"));
  EXPECT_EQ(column("status"), "unsupported, ok");
}

TEST_F(CommandLine, ACaseTooLargeIsReportedAndTheSweepGoesOn) {
  ASSERT_EQ(bench("gemm", "--kernels lowmm/bf16 --shapes 1x9000000x9000000,9000000x9000000x1,1x1x1"), 0)
      << err_;
  EXPECT_EQ(column("status"), "out_of_memory, out_of_memory, ok");
  EXPECT_EQ(bench("gemm", "--shapes 1x9000000x9000000"), 1);
}

TEST_F(CommandLine, QuantizersRunBesideACopy) {
  ASSERT_EQ(bench("quantize", "--kernels fp8_row,fp8_block,e5m2_tensor --M 131 --K 129"), 0) << out_ << err_;
  EXPECT_EQ(column("status"), "ok, ok, ok");
  EXPECT_EQ(column("shape"), "131x129, 131x129, 131x129");
  EXPECT_EQ(rows_of("lowmm").at(0).at("bytes"), 131 * 129 * 3 + 131 * 4);
  EXPECT_EQ(rows_of("copy").size(), 3);
}

TEST_F(CommandLine, EveryQuantizerIsCheckedAndCountsAllItsBytes) {
  ASSERT_EQ(bench("quantize", "--kernels all --M 5 --K 129"), 0) << out_ << err_;
  EXPECT_FALSE(mentions(out_, "given"));
  ASSERT_EQ(bench("quantize", "--kernels nvfp4,int4z_g128 --given-global-scale --M 5 --K 129"), 0)
      << out_ << err_;
  EXPECT_EQ(rows_of("lowmm").at(0).at("plan"), "given global scale");
  EXPECT_EQ(rows_of("lowmm").at(0).at("bytes"), 5 * (129 * 2 + 65 + 9) + 4);
  EXPECT_EQ(rows_of("lowmm").at(1).at("bytes"), 5 * (129 * 2 + 65 + 2 * 2 * 2));
}

TEST_F(CommandLine, AModelOfAnyTypeRunsInEveryKindOfKernel) {
  folder_.write("model.safetensors",
                safetensors({{"a\x1B[2J.weight", {7, 9}},
                             {"b.weight", {8, 9}, "F16"},
                             {"c.weight", {9, 9}, "BF16", {0}},
                             {"d.weight", {10, 9}, "F8_E4M3"},
                             {"d.weight_scale", {1}},
                             {"e.weight", {11, 9}, "F32", {std::numeric_limits<float>::infinity()}}}));
  ASSERT_EQ(bench("gemm", "--model . --M 2 --kernels bf16,fp16,fp8_row,fp32,nvfp4,bf16:int4z_g32"), 0)
      << out_ << err_;
  for (const Json& row : record().at("results").get<std::vector<Json>>()) {
    EXPECT_EQ(row.at("status"), row.at("name") == "e.weight" ? "unsupported" : "ok") << row;
  }
  EXPECT_EQ(rows_of("lowmm").size(), 30);
  EXPECT_TRUE(mentions(out_, "a?[2J.weight"));
}

TEST_F(CommandLine, BadInputExitsTwoAndLeavesAnOldRecordAlone) {
  folder_.write("run.json", "old");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "give a command"},
      {"bench gemm --frobnicate", "no flag '--frobnicate'"},
      {"bench gemm --json run.json --kernels fp9", "fp8_row"},
      {"bench gemm --json run.json --device tpu", "--device: 'tpu'"},
      {"bench gemm --json run.json --device cuda:99", "--device cuda:99"},
      {"bench gemm --json run.json --threads 0", "--threads: '0'"},
      {"bench gemm --json run.json --plan split=", "key=value"},
      {"bench gemm --json run.json --plan fastest", "streaming"},
      {"bench gemm --json run.json --plan all:0", "all:N"},
      {"bench gemm --json run.json --model nowhere", "nowhere: No such file"},
      {"bench gemm --json nowhere/run.json", "cannot write nowhere/run.json"},
      {"bench gemm --json .", "Is a directory"},
      {"bench gemm --json run.json --sustained=-1", "--sustained"},
      {"bench gemm --json run.json --use_gpu_kernel_time maybe", "neither True nor False"},
      {"bench gemm --json run.json --warmup x", "--warmup: 'x'"},
      {"bench gemm --json run.json --shapes nowhere.csv", "nowhere.csv: No such file"},
      {"bench gemm --json run.json --export-csv --output-dir run.json/plots", "cannot create run.json/plots"},
      {"bench gemm --json run.json --plot --output-dir /proc/self", "cannot write /proc/self/"},
      {"bench gemm --json run.json --out_filename nowhere/a.csv", "cannot write nowhere/a.csv"},
      {"bench gemm --json run.json --shape_gen_name custom --M 4", "needs --M, --K and --N"},
      {"bench gemm --json run.json --shape_gen_name llama --M 4", "takes no sizes"},
      {"bench gemm --json run.json --kernels bf16_grouped_grad", "needs --grouped"},
      {"bench gemm --json run.json stray", "takes no argument 'stray'"},
      {"bench gemm --json", "--json"},
      {"bench quantize --N 4", "--N"}};
  for (const auto& [arguments, message] : cases) {
    EXPECT_EQ(run(arguments), 2) << arguments;
    EXPECT_TRUE(mentions(err_, message));
    EXPECT_EQ(out_, "");
  }
  EXPECT_EQ(folder_.read("run.json"), "old");
}

TEST_F(CommandLine, AnInterruptedRunKeepsItsResults) {
  for (const char* signal : {"INT", "TERM"}) {
    // The second shape would take minutes under this plan.
    const int status =
        bench("gemm", fmt::format("--kernels lowmm/bf16 --plan reference --shapes 1x2x3,8192x8192x2048 "
                                  "--export-csv --output-dir files & "
                                  "until grep -q 1x2x3 out || ! kill -0 $!; do sleep 0.02; done; "
                                  "kill -{} $!; wait $!",
                                  signal));
    EXPECT_EQ(status, 1);
    EXPECT_TRUE(mentions(err_, "interrupted, while running"));
    EXPECT_EQ(record().at("outcome"), "interrupted");
    EXPECT_EQ(column("shape"), "1x2x3");
    EXPECT_EQ(lines_of(saved("CSV")).size(), 2);
    fs::remove(folder_.path("run.json"));
    EXPECT_EQ(fs::remove_all(folder_.path("files")), 2);
    EXPECT_EQ(std::distance(fs::directory_iterator(folder_.path()), {}), 2);  // only "out" and "err"
  }
}

TEST_F(CommandLine, NoOutputReplacesAnInput) {
  const std::string list = "M,N,K\n1,2,3\n";
  const std::string config = R"({"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2,
                                 "num_hidden_layers": 1, "vocab_size": 64})";
  folder_.write("list.csv", list);
  folder_.write("config.json", config);
  fs::create_symlink("list.csv", folder_.path("link"));
  for (const char* arguments :
       {"bench gemm --shapes list.csv --json link", "bench gemm --shapes link --out_filename ./list.csv",
        "advise . --json config.json"}) {
    EXPECT_EQ(run(arguments), 2) << arguments;
    EXPECT_TRUE(mentions(err_, "it is an input, and would be lost"));
  }
  EXPECT_EQ(folder_.read("list.csv"), list);
  EXPECT_EQ(folder_.read("config.json"), config);
}

TEST_F(CommandLine, LongListsOfGroupsHaveDistinctLabels) {
  std::set<std::string> labels;
  for (const char* last : {"9,10", "10,9", "9,11"}) {
    ASSERT_EQ(run(fmt::format("bench gemm --dry-run --grouped --N 8 --K 8 --M 1,2,3,4,5,6,7,8,{}", last)), 0);
    labels.insert(out_);
  }
  EXPECT_EQ(labels.size(), 3U);
}

TEST_F(CommandLine, AClosedPipeDoesNotCostTheRecord) {
  bench("gemm", "--kernels lowmm/bf16 --shapes 1x2x3,4x5x6 | true");
  EXPECT_EQ(column("status"), "ok, ok");
}

}  // namespace
}  // namespace lowmm::bench
