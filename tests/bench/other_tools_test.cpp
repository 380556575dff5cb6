// The command lines of FBGEMM's and torchao's benchmarks, and each flag that came with them.
#include "cases/aliases.hpp"
#include "lowmm/registry.hpp"
#include "program.hpp"

namespace lowmm::bench {
namespace {

class OtherTools : public CommandLine {
 protected:
  std::vector<std::string> dry_run(const std::string& arguments) {
    EXPECT_EQ(run("bench gemm --dry-run " + arguments), 0) << err_;
    return lines_of(out_);
  }

  // Our one row of a tiny case, with the run's environment in it.
  Json tiny(const std::string& arguments) {
    EXPECT_EQ(
        run("bench gemm --device cpu --shapes 2x16x32 --kernels lowmm/fp8_row --json run.json " + arguments),
        0)
        << err_;
    Json row = rows_of("lowmm").at(0);
    row.update(record().at("environment"));
    return row;
  }
};

// The 84 shapes take a CPU an hour, so this runs on two, and the next test lists the 84.
TEST_F(OtherTools, FbgemmsLineWritesItsCsvAndItsPlot) {
  ASSERT_EQ(bench("gemm",
                  "--kernels bf16_baseline,cutlass_rowwise,marlin_bf16i4 --M 1,16 --N 64 --K 128 "
                  "--use-rotating-buffer-bench --num-iters 3 --export-csv --plot --output-dir new/out"),
            0)
      << err_;
  const std::vector<std::string> lines = lines_of(saved("CSV"));
  ASSERT_EQ(lines.size(), 3);
  EXPECT_EQ(lines[0],
            "B,M,N,K,bf16_baseline_sim,bf16_baseline_ms,bf16_baseline_tflops,bf16_baseline_gb/s,"
            "cutlass_rowwise_sim,cutlass_rowwise_ms,cutlass_rowwise_tflops,cutlass_rowwise_gb/s,"
            "marlin_bf16i4_sim,marlin_bf16i4_ms,marlin_bf16i4_tflops,marlin_bf16i4_gb/s");
  const std::vector<std::string> cells = split(lines[2], ',');
  const Json int4 = rows_of("lowmm").back();
  EXPECT_TRUE(lines[2].starts_with("1,16,64,128,"));
  EXPECT_EQ(int4.at("kernel"), "bf16:int4_g128");
  EXPECT_EQ(int4.at("samples"), 6);
  EXPECT_EQ(std::stod(cells.at(12)), int4.at("sim"));
  EXPECT_DOUBLE_EQ(std::stod(cells.at(13)), int4.at("us").get<double>() / 1000);
  EXPECT_EQ(std::stod(cells.at(14)), int4.at("tflops"));
  EXPECT_EQ(std::stod(cells.at(15)), int4.at("gbps"));
  EXPECT_EQ(cells.at(5).empty(), rows_of("onednn").empty());
  EXPECT_TRUE(mentions(folder_.read("new/out/quantize_ops_benchmark.svg"), ">16x64x128</text>"));
  EXPECT_EQ(shell("ls new/out | grep -Ex 'quantize_ops_benchmark_[0-9]{8}_[0-9]{6}[.]csv'"), 0);
  EXPECT_EQ(folder_.read("new/out/quantize_ops_benchmark.png").starts_with("\x89PNG"),
            shell("command -v rsvg-convert") == 0);
}

TEST_F(OtherTools, EachSetOfShapesHasItsFlag) {
  EXPECT_EQ(dry_run("--kernels bf16_baseline,cutlass_rowwise,marlin_bf16i4 --use-llama-shapes "
                    "--use-rotating-buffer-bench --num-iters 3 --export-csv --plot --output-dir plots")
                .size(),
            84);
  EXPECT_FALSE(fs::exists(folder_.path("plots")));
  EXPECT_EQ(dry_run("--use-ldm-shapes --M 7").size(), 26);
  EXPECT_TRUE(mentions(err_, "no effect"));
  EXPECT_EQ(dry_run("--shape_gen_name llama").at(1), "16384x8192x1024");
  EXPECT_EQ(dry_run("--scaling_granularity axiswise").size(), 4);
  EXPECT_EQ(dry_run("--shape_gen_name square").back(), "32768x32768x32768");
  EXPECT_EQ(dry_run("--shape_gen_name pow2").size(), 5);
  EXPECT_EQ(dry_run("--shape_gen_name sweep").size(), 512);
  EXPECT_EQ(names_of(dry_run("--shape_gen_name sweep --n_limit 2")), "256x256x256, 256x512x256");
}

TEST_F(OtherTools, EveryDenseOperatorHasItsColumns) {
  std::vector<std::string> names;
  for (const Alias& alias : gemm_aliases()) {
    EXPECT_EQ(Kernel::parse(alias.kernel).name(), alias.kernel);
    if (alias.group_layout.empty() && !alias.vendor) names.emplace_back(alias.name);
  }
  ASSERT_EQ(bench("gemm", fmt::format("--shapes 2x16x32 --export-csv --output-dir . --kernels '{}'",
                                      names_of(names))),
            0)
      << err_;
  const std::vector<std::string> lines = lines_of(saved("CSV"));
  const std::vector<std::string> cells = split(lines.at(1), ',');
  EXPECT_EQ(cells.size(), 4 + 4 * names.size());
  EXPECT_EQ(std::ranges::count(cells, ""), 0) << lines[0] << "\n" << lines[1];
}

TEST_F(OtherTools, EveryGroupedOperatorHasItsColumns) {
  std::vector<std::string> names;
  for (const Alias& alias : gemm_aliases()) {
    if (!alias.group_layout.empty()) names.emplace_back(alias.name);
  }
  ASSERT_EQ(
      bench("gemm",
            fmt::format(
                "--grouped --groups 2 --M 128 --N 128 --K 128 --export-csv --output-dir . --kernels '{}'",
                names_of(names))),
      0)
      << out_ << err_;
  const std::vector<std::string> lines = lines_of(saved("CSV"));
  EXPECT_TRUE(lines.at(0).starts_with("M,N,K,groups,bf16_grouped_stacked_sim,"));
  const std::vector<std::string> cells = split(lines.at(1), ',');
  EXPECT_EQ(cells.size(), 4 + 4 * names.size());
  EXPECT_EQ(std::ranges::count(cells, ""), 0) << out_;
}

TEST_F(OtherTools, EveryOperationHasTheCommonFlagsAndFiles) {
  for (const char* sweep : {"gemm --M 1,2 --N 8 --K 32", "gemm --groups 2 --M 1,2 --N 8 --K 32",
                            "quantize --M 1,2 --K 32", "conv --N 1,2 --D 3 --H 3 --W 3 --C 4 --K 4",
                            "moe --experts 2 --top-k 1 --hidden 32 --intermediate 32 --tokens 1,2"}) {
    SCOPED_TRACE(sweep);
    ASSERT_EQ(
        bench(sweep,
              "--kernels fp8_tensor --warm-cache --num-iters 2 --seed 1 --export-csv --trace --output-dir ."),
        0)
        << err_;
    EXPECT_EQ(column("samples"), "4, 4");
    EXPECT_EQ(column("copies"), "1, 1");
    EXPECT_EQ(lines_of(saved("CSV")).size(), 3);
    EXPECT_TRUE(mentions(saved("Trace"), "lowmm/fp8_tensor"));
    ASSERT_EQ(run("report run.json --output charts.svg"), 0) << err_;
    EXPECT_TRUE(mentions(saved("Report"), "Speed-up over"));
    EXPECT_EQ(static_cast<bool>(mentions(saved("Report"), "Time against M")), sweep[0] != 'c');
    EXPECT_EQ(run("compare run.json run.json"), 0) << err_;
  }
}

TEST_F(OtherTools, TorchaosLineWritesItsCsv) {
  ASSERT_EQ(run("bench gemm --shape_gen_name=custom --M=256 --K=512 --N=128 --scaling_granularity=blockwise "
                "--blockwise_dtype=float4 --out_filename=fp4.csv --device cpu --samples 1 --json run.json"),
            0)
      << err_;
  const std::vector<std::string> lines = lines_of(folder_.read("fp4.csv"));
  ASSERT_EQ(lines.size(), 3);
  EXPECT_EQ(lines[0], ",fast_accum,name,M,K,N,ref_time_s,lowp_time_s,lowp_speedup");
  EXPECT_TRUE(lines[1].starts_with("0,True,1,256,512,128,"));
  EXPECT_TRUE(lines[2].starts_with("1,False,1,256,512,128,"));
  ASSERT_EQ(column("kernel"), "nvfp4, bf16, nvfp4, bf16");
  const std::vector<std::string> cells = split(lines[2], ',');
  EXPECT_DOUBLE_EQ(std::stod(cells.at(6)), rows_of("lowmm")[3].at("us").get<double>() / 1e6);
  EXPECT_DOUBLE_EQ(std::stod(cells.at(7)), rows_of("lowmm")[2].at("us").get<double>() / 1e6);
  EXPECT_DOUBLE_EQ(std::stod(cells.at(8)), std::stod(cells[6]) / std::stod(cells[7]));
}

TEST_F(OtherTools, TheTableKeepsAKernelsSettingsApart) {
  const auto means = [&](const std::string& arguments) {
    EXPECT_EQ(bench("gemm", "--samples 1 --M 1,2 --N 16 --K 32 " + arguments), 0)
        << err_;  // one sample has no noise
    std::vector<std::string> found;
    for (const std::string& line : lines_of(out_)) {
      std::vector<std::string> cells = split(line, ' ');
      std::erase(cells, "");
      if (line.starts_with("geomean")) found.push_back(cells.at(1) + " " + cells.at(3));
    }
    return names_of(found);
  };
  const std::string accumulations = means("--shape_gen_name custom");
  EXPECT_TRUE(mentions(out_, "fast accum"));
  if (rows_of("onednn").empty()) GTEST_SKIP() << "no oneDNN is installed";
  EXPECT_EQ(accumulations, "bf16 no, fp8_tensor no, fp8_tensor yes");
  EXPECT_EQ(means("--groups 2 --kernels bf16_grouped_grad,bf16_grouped_wgrad"), "bf16 dgrad, bf16 wgrad");
}

TEST_F(OtherTools, AConvolutionsCsvNamesItsShapesAndIsAShapeList) {
  folder_.write("layers.csv", "name,D,H,W,C,K,pad\ncausal,2,4,4,3,8,2:0x1x1\n,4,4,4,3,8,0x1x1\n");
  ASSERT_EQ(bench("conv", "--shapes layers.csv --kernels bf16 --export-csv --output-dir ."), 0) << err_;
  EXPECT_FALSE(mentions(out_, "\ncausal\n"));
  folder_.write("again.csv", saved("CSV"));
  ASSERT_EQ(bench("conv", "--shapes again.csv --dry-run"), 0) << err_;
  EXPECT_EQ(out_, "causal\nn1_c3_4x4x4_k8_3x3x3_p0x1x1\n");
}

TEST_F(OtherTools, TorchaosGranularityPicksTheKernel) {
  const std::string custom = "--shape_gen_name custom --M 2 --K 32 --N 16 ";
  ASSERT_EQ(bench("gemm", custom + "--use_gpu_kernel_time False"), 0) << err_;
  EXPECT_EQ(column("kernel"), "fp8_tensor, bf16, fp8_tensor, bf16");
  EXPECT_EQ(column("fast_accum"), "true, false, false, false");
  EXPECT_FALSE(mentions(err_, "--use_gpu_kernel_time"));
  ASSERT_EQ(bench("gemm", custom + "--scaling_granularity axiswise --n_limit 1"), 0);
  EXPECT_EQ(column("kernel"), "fp8_row, bf16");
  ASSERT_EQ(
      bench("gemm", custom + "--scaling_granularity blockwise --blockwise_dtype float8_e4m3 --n_limit 1"), 0);
  EXPECT_EQ(column("kernel"), "mxfp8, bf16");
}

TEST_F(OtherTools, AFlagThatCannotApplySaysWhyInOneLine) {
  for (const char* flag :
       {"--enable-amd-env-vars", "--torch-compile", "--no-cuda-graph", "--use_gpu_kernel_time"}) {
    EXPECT_EQ(tiny(fmt::format("{} --samples 1", flag)).at("timing"), "wall_clock");
    EXPECT_TRUE(mentions(err_, fmt::format("{} has no effect: ", flag)));
    EXPECT_EQ(lines_of(err_).size(), 1);
  }
}

TEST_F(OtherTools, TimingFlagsChangeTheMeasurement) {
  const Json usual = tiny("--cuda-graph --rotating-buffer --seed 0");
  EXPECT_EQ(usual.at("cache"), "cold");
  EXPECT_EQ(usual.at("copies"), 128);
  for (const char* flag : {"--warm-cache", "--no-rotating-buffer"}) {
    const Json warm = tiny(flag);
    EXPECT_EQ(warm.at("cache"), "warm");
    EXPECT_EQ(warm.at("copies"), 1);
    EXPECT_EQ(warm.at("sim"), usual.at("sim"));
    EXPECT_TRUE(mentions(out_, "warm cache"));
  }
  EXPECT_EQ(tiny("--sustained 0.02").at("timing"), "wall_clock_sustained");
  const Json counted = tiny("--warmup 20 --iters 30000 --seed 7");
  EXPECT_GE(counted.at("calls"), 30000);
  EXPECT_EQ(counted.at("warmup_calls"), 20);
  EXPECT_NE(counted.at("sim"), usual.at("sim"));
  EXPECT_EQ(tiny("--rep-ms 1").at("samples"), 3);
}

TEST_F(OtherTools, EachTimingModeRunsOnAGpu) {
  if (const std::string why = why_unavailable(Device{Device::cuda}); !why.empty()) GTEST_SKIP() << why;
  const std::vector<std::pair<std::string, std::string>> modes{{"--trace --output-dir .", "graph"},
                                                               {"--no-cuda-graph", "launches"},
                                                               {"--sustained 0.2", "graph_sustained"},
                                                               {"--use_gpu_kernel_time", "kernel_time"}};
  for (const auto& [flags, timing] : modes) {
    const int status =
        run("bench gemm --shapes 1x4096x4096 --kernels lowmm/fp8_row --json run.json " + flags);
    if (mentions(err_, "CUPTI is unavailable") || mentions(err_, "needs CUPTI")) continue;
    ASSERT_EQ(status, 0) << err_;
    const Json environment = record().at("environment");
    EXPECT_EQ(environment.value("timing", ""), timing);
    // With a cold cache, no way of timing may flatter a kernel past the memory's rate.
    const double share = rows_of("lowmm").at(0).value("gbps", 0.0) / environment.value("peak_gbps", 1.0);
    EXPECT_LT(share, 1) << flags;
    EXPECT_GT(share, 0.02) << flags;
    EXPECT_TRUE(timing != "graph" || mentions(saved("Trace"), R"("cat": "kernel")"));
  }
}

TEST_F(OtherTools, ATraceHoldsEachSample) {
  tiny("--trace --output-dir . --samples 3");
  std::string spans;
  for (const Json& event : Json::parse(saved("Trace")).at("traceEvents").get<std::vector<Json>>()) {
    if (event.at("ph") != "X") continue;
    EXPECT_GT(event.at("dur"), 0);
    EXPECT_EQ(event.at("args").at("kernel"), "lowmm/fp8_row");
    spans += event.at("cat").get<std::string>() + " ";
  }
  EXPECT_EQ(spans, "sample sample sample call ");
}

TEST_F(OtherTools, FilesGoToTheTemporaryFolderAndNoCsvReplacesAnother) {
  fs::create_directory(folder_.path("temp"));
  for (int i = 0; i < 2; ++i) {
    ASSERT_EQ(shell(fmt::format("TMPDIR=temp '{}' bench quantize --device cpu --kernels fp8_row --M 2 --K 32 "
                                "--samples 1 --export-csv",
                                program())),
              0);
  }
  EXPECT_TRUE(saved("CSV").starts_with("M,K,fp8_row_sim,fp8_row_ms,fp8_row_tflops,fp8_row_gb/s\n2,32,"));
  EXPECT_EQ(fs::remove_all(folder_.path("temp")), 3);
}

TEST_F(OtherTools, NamesFromAShapeListStayText) {
  folder_.write(
      "my, shapes.csv",
      "name;M;N;K\n=cmd|' /C calc'!A0;1;8;8\n\"<script>a,\"\"b\"\"&\xE9\";2;8;8\nhuge;1;9000000;9000000\n");
  ASSERT_EQ(
      bench(
          "gemm",
          "--shapes 'my, shapes.csv' --kernels lowmm/bf16,lowmm/fp8_row --export-csv --plot --output-dir ."),
      0)
      << err_;
  const std::vector<std::string> lines = lines_of(saved("CSV"));
  EXPECT_TRUE(lines.at(0).ends_with(",lowmm/fp8_row_gb/s,name"));
  EXPECT_TRUE(lines.at(1).ends_with(",'=cmd|' /C calc'!A0"));
  EXPECT_TRUE(lines.at(2).ends_with(",\"<script>a,\"\"b\"\"&\uFFFD\""));
  EXPECT_EQ(lines.at(3), "1,1,9000000,9000000,,,,,,,,,huge");
  EXPECT_TRUE(mentions(saved("Plot"), "&lt;script&gt;a,&quot;b&quot;&amp;"));
  EXPECT_FALSE(mentions(saved("Plot"), "<script"));
}

}  // namespace
}  // namespace lowmm::bench
