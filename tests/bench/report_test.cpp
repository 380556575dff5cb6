// Records read back, compared and drawn.
#include "cases/shape_sets.hpp"
#include "charts/charts.hpp"
#include "program.hpp"
#include "report/comparison.hpp"
#include "report/table.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace lowmm::bench {
namespace {

// With only the fields that the first records had to have.
std::string row(const std::string& shape, const std::string& provider, const std::string& kernel, double us,
                double spread = 0.02, const std::string& more = "") {
  return fmt::format(
      R"({{"op": "gemm", "shape": "{}", "provider": "{}", "kernel": "{}", "status": "ok", "us": {},
                          "us_p10": {}, "us_p90": {}{}}})",
      shape, provider, kernel, us, us * (1 - spread / 2), us * (1 + spread / 2), more);
}

std::string record_of(const std::vector<std::string>& rows, const std::string& timing = "graph") {
  return fmt::format(R"({{"schema": 1, "environment": {{"device": "Test GPU", "cache": "cold", "timing": "{}",
                          "peak_gbps": 3000, "peak_tflops_16bit": 1000, "peak_tflops_8bit": 2000}}, "results": [{}]}})",
                     timing, names_of(rows));
}

Comparison compared(const std::vector<std::string>& before, const std::vector<std::string>& after,
                    const ComparisonOptions& options = {}) {
  return compare_runs(read_run(record_of(before), "old"), read_run(record_of(after), "new"), options);
}

TEST(Records, OfTheFirstReleaseOpenWhole) {
  const StoredRun gemm = open_run(LOWMM_TEST_DATA "/schema1_gemm.json");
  const Json stored = Json::parse(std::ifstream(gemm.file)).at("results");
  ASSERT_EQ(gemm.rows.size(), stored.size());
  for (size_t i = 0; i < stored.size(); ++i) {
    const StoredRow& read = gemm.rows[i];
    EXPECT_EQ(read.shape, stored[i].value("shape", ""));
    EXPECT_EQ(read.status, stored[i].value("status", ""));
    EXPECT_EQ(read.forced_plan, stored[i].at("forced_plan").get<bool>());
    EXPECT_EQ(read.us.value_or(0), stored[i].value("us", 0.0));
    EXPECT_EQ(read.over_baseline.value_or(0), stored[i].value("speedup_over_baseline", 0.0));
    EXPECT_EQ(read.sqnr_db.value_or(0), stored[i].value("sqnr_db", 0.0));
  }
  EXPECT_EQ(gemm.fact("peers"), "onednn 2.6.3");
  const std::string page = report_page(std::array{gemm, open_run(LOWMM_TEST_DATA "/schema1_quantize.json")});
  for (const char* part :
       {"Speed-up over onednn/fp32", "2bx16x64x128", "out_of_memory", "a copy of as many bytes"}) {
    EXPECT_TRUE(page.find(part) != std::string::npos) << part;
  }
}

TEST(Records, MayLackTheirSpeedUpsAndHaveMoreFields) {
  const StoredRun run = read_run(
      "\xEF\xBB\xBF" +
          record_of({row("4bx16x8x8", "cublas", "bf16", 12), row("4bx16x8x8", "cublas", "fp8_row", 6),
                     row("4bx16x8x8", "lowmm", "fp8_row", 4, 0, R"(, "new": [{}], "sqnr_db": null)")}),
      "");
  EXPECT_EQ(run.rows[2].over_baseline, 3);
  EXPECT_EQ(run.rows[2].over_peer, 1.5);
  EXPECT_EQ(run.rows[2].m, 16);
  EXPECT_EQ(run.rows[2].family, "4bxMx8x8");
}

TEST(Records, GiveTheTokensOfEachKindOfLabel) {
  std::vector<std::string> rows;
  for (const char* label : {"16x64", "8g_16x64x32", "32e_top4_16x64x32", "2g_3+5x64x32", "x", ""}) {
    rows.push_back(row(label, "lowmm", "bf16", 1));
  }
  EXPECT_EQ(names_of(read_run(record_of(rows), "").rows,
                     [](const StoredRow& one) { return fmt::format("{} {}", one.family, one.m); }),
            "Mx64 16, 8g_Mx64x32 16, 32e_top4_Mx64x32 16,  0,  0,  0");
}

TEST(Records, ThatAreDamagedAreRefusedByName) {
  const std::string good = record_of({row("1x1x1", "lowmm", "bf16", 1)});
  const std::vector<std::pair<std::string, std::string>> cases{
      {good.substr(0, good.size() - 9), "cut short"},
      {"{}", "not a record"},
      {R"({"schema": 2})", "has the schema 2"},
      {R"({"schema": 1, "environment": {}, "results": {}})", "not a list"},
      {record_of({"7"}), "result 1: is not an object"},
      {record_of({R"({"op": "gemm"})"}), "its shape is missing"},
      {record_of({row("1x1x1", "lowmm", "bf16", -1)}), "its us is negative"},
      {record_of({row("1x1x1", "lowmm", "bf16", 1e300)}), "absurdly large"},
      {record_of({row("1x1x1", "lowmm", "bf16", 1, 0, R"(, "us": "1")")}), "its us is not a number"},
      {R"({"results": )" + std::string(100, '['), "nested past 64"}};
  for (const auto& [text, message] : cases) {
    const std::string refusal = refusal_of([&text = text] { read_run(text, "run.json"); });
    EXPECT_TRUE(mentions(refusal, message));
    EXPECT_TRUE(refusal.starts_with("run.json"));
  }
}

TEST(Compare, AChangeMustPassTheRecordedSpread) {
  const auto verdict = [](double us, double spread, std::optional<double> threshold = {}) {
    return compared({row("1x1x1", "lowmm", "bf16", 100, spread)}, {row("1x1x1", "lowmm", "bf16", us, spread)},
                    {threshold});
  };
  EXPECT_FALSE(verdict(106, 0.02).regressed);
  EXPECT_TRUE(verdict(110, 0.02).regressed);
  EXPECT_FALSE(verdict(130, 0.2).regressed);
  EXPECT_TRUE(verdict(106, 0.02, 1).regressed);
  EXPECT_FALSE(verdict(50, 0.02).regressed);
  EXPECT_TRUE(mentions(verdict(50, 0.02).text, "0 slower, 1 faster, 0 within noise"));
}

TEST(Compare, APeerIsAllowedMoreNoise) {
  EXPECT_FALSE(
      compared({row("1x1x1", "cublas", "bf16", 100)}, {row("1x1x1", "cublas", "bf16", 112)}).regressed);
  EXPECT_TRUE(
      compared({row("1x1x1", "cublas", "bf16", 100)}, {row("1x1x1", "cublas", "bf16", 125)}).regressed);
}

TEST(Compare, InANoisyRunNoRowIsTrusted) {
  const auto rows = [](double first_us, double spread) {
    return std::vector{row("1x1x1", "lowmm", "bf16", first_us), row("2x1x1", "lowmm", "bf16", 100, spread),
                       row("3x1x1", "lowmm", "bf16", 100, spread)};
  };
  EXPECT_TRUE(compared(rows(100, 0.02), rows(150, 0.02)).regressed);
  EXPECT_FALSE(compared(rows(100, 0.02), rows(150, 0.8)).regressed);
  EXPECT_TRUE(mentions(compared(rows(100, 0.02), rows(150, 0.8)).text, "The runs are noisy"));
}

TEST(Compare, ATooNoisyRowHasNoVerdictHoweverMuchItChanged) {
  for (const double us : {10, 1000}) {
    const Comparison noisy = compared({row("1x1x1", "lowmm", "bf16", 100, 0.4)},
                                      {row("1x1x1", "lowmm", "bf16", us, 0.4)}, {.all_rows = true});
    EXPECT_FALSE(noisy.regressed);
    EXPECT_TRUE(mentions(noisy.text, "0 slower, 0 faster, 0 within noise, 1 too noisy to judge"));
    EXPECT_FALSE(mentions(noisy.text, "Geometric mean"));
  }
  std::vector<std::string> before(8, row("1x1x1", "lowmm", "bf16", 100));
  std::vector<std::string> after = before;
  after[0] = row("1x1x1", "lowmm", "bf16", 1000, 0.8);
  EXPECT_FALSE(compared(before, after).regressed);
  EXPECT_TRUE(mentions(compared(before, after).text, "speed-ups: 1.000x"));
  after[1] = row("1x1x1", "lowmm", "bf16", 200);
  EXPECT_TRUE(mentions(compared(before, after).text, "1 slower, 0 faster, 6 within noise, 1 too noisy"));
}

TEST(Compare, NamesTheOptionsThatKeepRunsApart) {
  const std::string unfused = row("1x1x1", "lowmm", "bf16", 1, 0, R"(, "unfused": true, "fast_accum": true)");
  const std::string foreign = row("1x1x1", "lowmm", "bf16", 1, 0, R"(, "foreign": true, "fast_accum": true)");
  EXPECT_TRUE(mentions(refusal_of([&] { compared({unfused}, {foreign}); }),
                       "different options: only old has 'unfused', only new has 'foreign'"));
}

TEST(Compare, PairsRowsByAllThatTellsThemApart) {
  const std::vector<std::string> settings{"",
                                          R"(, "fast_accum": true)",
                                          R"(, "group_layout": "masked")",
                                          R"(, "layout": "ncdhw")",
                                          R"(, "forced_plan": true, "plan": "a")",
                                          R"(, "forced_plan": true, "plan": "b")"};
  std::vector<std::string> rows;
  rows.reserve(settings.size());
  for (const std::string& more : settings)
    rows.push_back(row("1x1x1", "lowmm", "bf16", 1 << rows.size(), 0, more));
  std::vector<std::string> others(rows.rbegin(), rows.rend());
  others.back() = row("1x1x1", "lowmm", "bf16", 1, 0, R"(, "plan": "a new choice")");
  others.push_back(row("2x1x1", "lowmm", "bf16", 1));
  EXPECT_TRUE(mentions(compared(rows, others).text,
                       "0 slower, 0 faster, 6 within noise; 1 more only in the new run"));
  EXPECT_TRUE(
      mentions(refusal_of([&] { compared(rows, {others.back()}); }), "no shape and kernel in common"));
}

TEST(Compare, ARowThatNoLongerRunsIsARegression) {
  const std::string good = row("1x1x1", "lowmm", "bf16", 1);
  const std::string wrong = row("1x1x1", "lowmm", "bf16", 1, 0, R"(, "status": "wrong")");
  EXPECT_TRUE(compared({good}, {wrong}).regressed);
  EXPECT_FALSE(compared({wrong}, {good}).regressed);
}

TEST(Compare, AWrongRowFailsEvenIfTheOldRunLacksIt) {
  const std::string good = row("1x1x1", "lowmm", "bf16", 1);
  EXPECT_TRUE(
      compared({good}, {good, row("2x1x1", "lowmm", "bf16", 1, 0, R"(, "status": "wrong")")}).regressed);
}

TEST(Summary, OfANoisyRunHasNoMeans) {
  const auto summary = [](size_t noisy_rows) {
    std::vector<Result> rows(8, {.kernel = "bf16", .timing = Timing{10, 10, 11}, .speedup_over_peer = 2});
    for (size_t i = 0; i < noisy_rows; ++i) rows[i].timing = Timing{10, 5, 65};
    return Table({.peer = "onednn"}, 0, 0).summary(rows);
  };
  EXPECT_TRUE(mentions(summary(0), "2.00x"));
  EXPECT_FALSE(mentions(summary(0), "noisy"));
  EXPECT_TRUE(mentions(summary(1), "2.00x"));
  EXPECT_TRUE(mentions(summary(1), "1 of 8 rows, whose p90 is up to 13.00 times"));
  EXPECT_FALSE(mentions(summary(4), "2.00x"));
  EXPECT_TRUE(mentions(summary(4), "too noisy to rank"));
}

using Reports = CommandLine;

TEST_F(Reports, CompareFailsIfEitherRunIsUnfinished) {
  Json stored = Json::parse(record_of({row("1x1x1", "lowmm", "bf16", 10)}));
  folder_.write("whole.json", stored.dump());
  for (const std::string outcome : {"complete", "failed", "interrupted", "running"}) {
    stored["outcome"] = outcome;
    folder_.write("other.json", stored.dump());
    for (const char* command : {"compare whole.json other.json", "compare other.json whole.json"}) {
      EXPECT_EQ(run(command), outcome == "complete" ? 0 : 1) << outcome;
      EXPECT_EQ(bool(mentions(out_, "other.json is not a complete run")), outcome != "complete");
    }
  }
}

TEST_F(Reports, CompareExitsWithOneOnARegression) {
  folder_.write("old.json",
                record_of({row("1x1x1", "lowmm", "bf16", 10), row("2x1x1", "lowmm", "bf16", 10)}));
  folder_.write("new.json", record_of({row("1x1x1", "lowmm", "bf16", 20), row("2x1x1", "lowmm", "bf16", 10)},
                                      "launches"));
  EXPECT_EQ(run("compare old.json new.json"), 1);
  EXPECT_TRUE(mentions(out_, "0.50x      9%  SLOWER"));
  EXPECT_TRUE(mentions(out_, "The runs differ in timing"));
  EXPECT_FALSE(mentions(out_, "2x1x1"));
  EXPECT_EQ(run("compare old.json new.json --threshold 150 --all"), 0);
  EXPECT_TRUE(mentions(out_, "2x1x1"));
  EXPECT_EQ(run("compare new.json old.json"), 0);
  EXPECT_EQ(run("compare old.json"), 2);
}

TEST_F(Reports, AReportDrawsTheChosenChartsAndSparesItsInput) {
  ASSERT_EQ(bench("gemm", "--M 1,4 --N 16 --K 32 --kernels lowmm/bf16,lowmm/fp8_row"), 0) << err_;
  EXPECT_EQ(run("compare run.json run.json"), 0);
  ASSERT_EQ(run("report run.json run.json --charts speedup,time --output two.svg"), 0) << err_;
  for (const char* part : {"Speed-up over bf16", "Time against M"})
    EXPECT_TRUE(mentions(saved("Report"), part));
  EXPECT_FALSE(mentions(saved("Report"), "Roofline"));
  EXPECT_EQ(run("report run.json --output ./run.json"), 2);
  EXPECT_EQ(run("report run.json --charts pie"), 2);
  EXPECT_EQ(record().at("schema"), 1);
  folder_.write("empty.json", record_of({}));
  EXPECT_EQ(run("report empty.json"), 0) << err_;
}

// The llama shapes by ten kernels and five peers, with times from a roofline.
std::string crowded_record() {
  const std::vector<std::string> kernels{
      "bf16",     "fp8_row",        "fp8_tensor",        "fp8_group:fp8_block",
      "int8_row", "bf16:int4_g128", "fp8_row:int4_g128", "bf16:nvfp4",
      "mxfp8",    "nvfp4"};
  std::vector<std::string> rows;
  for (const Shape& shape : gemm_shapes({.sets = {"llama"}}, Device::cuda)) {
    for (int i = 0; i < 15; ++i) {
      const double bytes = static_cast<double>(shape.n * shape.k + shape.m * shape.n) * 4 / (2 + i % 10);
      const double us = 2 + i % 3 + std::max(shape.flops() * 1e-9 * (1 + i % 4), bytes / 2.5e6) + 0.01 * i;
      const std::string more =
          fmt::format(R"(, "tflops": {}, "gbps": {}, "sqnr_db": {}, "plan": "{}")", shape.flops() / us * 1e-6,
                      bytes / us * 1e-3, 55 - 12 * (i % 10 / 3),
                      "</script><img src=x onerror='injected=1'><script>injected=2</script>");
      rows.push_back(row(shape.label(), i < 10 ? "lowmm" : "cublas", kernels[i % 10], us, 0.02, more));
    }
  }
  return record_of(rows);
}

TEST_F(Reports, ThePageWorksInABrowser) {
  folder_.write("run.json", crowded_record());
  ASSERT_EQ(run("report run.json --output page.html"), 0) << err_;
  const std::string page = saved("Report");
  for (const char* link : {"<link", "<img", "<script src", "url(", "href=\"", "@import"}) {
    EXPECT_EQ(page.find(link), std::string::npos) << link;
  }
  if (shell("command -v chromium-headless-shell || command -v chromium") != 0)
    GTEST_SKIP() << "no Chromium is installed";
  const std::string browser = lines_of(out_).at(0);
  folder_.write("page.html", page + "<script>");
  // Its sandbox cannot start in a container, and no name may be looked up.
  ASSERT_EQ(shell(fmt::format(
                "{{ cat '{}/check_page.js'; echo '</script>'; }} >>page.html && timeout 120 {} --headless "
                "--no-sandbox --disable-gpu --disable-background-networking "
                "--host-resolver-rules='MAP * ~NOTFOUND' --dump-dom \"file://$PWD/page.html\" | "
                "grep -m 1 -o '<title>[^<]*'",
                LOWMM_TEST_DATA, browser)),
            0)
      << err_;
  EXPECT_EQ(out_,
            "<title>charts 5, rows 1000, ascending true, slowest 16384x16384x16384, all 1260, filtered 84, "
            "clipped 0, covered 0, injected 0\n");
}

TEST(Readers, SurviveTheFuzzersSeedsAndFindings) {
  size_t inputs = 0;
  for (const fs::path& path : fs::directory_iterator(LOWMM_TEST_DATA "/fuzz")) {
    std::ifstream file(path, std::ios::binary);
    const std::vector<uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
    for (size_t size = bytes.size(); size > 0; size -= std::min<size_t>(size, 7)) {
      EXPECT_NO_THROW(LLVMFuzzerTestOneInput(bytes.data(), size)) << path << " cut to " << size;
    }
    ++inputs;
  }
  EXPECT_GE(inputs, 4);
}

}  // namespace
}  // namespace lowmm::bench
