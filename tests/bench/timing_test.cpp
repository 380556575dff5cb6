#include <gtest/gtest.h>

#include <chrono>
#include <cstdio>
#include <thread>

#include "cli/progress.hpp"
#include "ops/gemm_fixture.hpp"
#include "support.hpp"
#include "timing/runner.hpp"

namespace lowmm::bench {
namespace {

DeviceInfo h100() {
  Peaks peaks = tensor_peaks("NVIDIA H100 80GB HBM3");
  peaks.gbps = 3352;
  return {.device = {Device::cuda}, .processors = 132, .cache_bytes = 50 << 20, .peaks = peaks};
}

Work work_of(const Shape& shape, const char* kernel) {
  return gemm_work(shape, {.kernel = Kernel::parse(kernel)}, h100().peaks);
}

TEST(SamplePlan, CopiesTotalThreeCachesWithinLimits) {
  constexpr size_t kRoom = size_t{64} << 30;
  EXPECT_EQ(cold_cache_copies(16 << 20, h100(), kRoom), 10);
  EXPECT_EQ(cold_cache_copies(1000, h100(), kRoom), 128);
  EXPECT_EQ(cold_cache_copies(1e9, h100(), kRoom), 2);
  EXPECT_EQ(cold_cache_copies(3e10, h100(), kRoom), 1);
}

TEST(SamplePlan, AGraphHoldsWholeRotationsAndArithmeticRestsLonger) {
  const Work decode = work_of({16, 1280, 8192}, "fp8_row");
  const Work prefill = work_of({16384, 7168, 8192}, "bf16");
  EXPECT_EQ(plan_sample(decode, 15, h100(), false).calls, 150);
  EXPECT_EQ(plan_sample(decode, 15, h100(), true).calls, 45);
  EXPECT_EQ(plan_sample(prefill, 2, h100(), false).calls, 2);
  EXPECT_LT(plan_sample(decode, 15, h100(), false).rest_per_us, 0.5);
  EXPECT_GT(plan_sample(prefill, 2, h100(), false).rest_per_us, 1.9);
}

TEST(SamplePlan, PercentilesInterpolate) {
  EXPECT_DOUBLE_EQ(percentile({7}, 0.9), 7);
  EXPECT_DOUBLE_EQ(percentile({4, 1, 3, 2}, 0.5), 2.5);
  EXPECT_DOUBLE_EQ(percentile({30, 10, 20}, 0.1), 12);
}

TEST(SamplePlan, KernelsThatOverlapCountOnce) {
  EXPECT_DOUBLE_EQ(busy_us({{"a", 10, 5}, {"b", 12, 5}, {"c", 13, 1}, {"d", 30, 2}}), 9);
}

TEST(Progress, TheTimeLeftFollowsTheEffortLeft) {
  Progress progress({1, 1, 98});
  EXPECT_EQ(progress.line(0, 50), "case 1 of 3");
  EXPECT_EQ(progress.line(1, 50.5), "case 2 of 3, about 50 s left");
  EXPECT_EQ(progress.line(2, 54), "case 3 of 3, about 3 min 16 s left");
}

TEST(Rates, AreDenseAndKnownOnlyForTheListedDevices) {
  const std::vector<std::pair<const char*, double>> rates{{"A100-SXM4-80GB", 312},
                                                          {"A100 80GB PCIe", 312},
                                                          {"L40S", 362},
                                                          {"GeForce RTX 4090", 165.2},
                                                          {"GeForce RTX 5090", 209.5},
                                                          {"H100 80GB HBM3", 989.4},
                                                          {"H100 PCIe", 756.5},
                                                          {"H100 NVL", 835.5},
                                                          {"H200", 989.4},
                                                          {"B200", 2250},
                                                          {"GeForce RTX 4090 D", 0},
                                                          {"GeForce RTX 5090 Laptop GPU", 0},
                                                          {"A1000", 0},
                                                          {"L40", 0},
                                                          {"A100-SXM4-40GB MIG 1g.5gb", 0}};
  for (const auto& [device, tflops] : rates) {
    EXPECT_EQ(tensor_peaks(std::string("NVIDIA ") + device).tflops_16bit, tflops) << device;
  }
  EXPECT_EQ(peak_for(Kernel::parse("nvfp4"), tensor_peaks("NVIDIA B200")), 9000);
  EXPECT_EQ(peak_for(Kernel::parse("bf16:nvfp4"), tensor_peaks("NVIDIA B200")), 2250);
  EXPECT_EQ(peak_for(Kernel::parse("nvfp4"), h100().peaks), 1978.9);
}

TEST(Rates, CountScalesAndLeaveOutAnUnknownPeak) {
  Result row{.work = work_of({2, 256, 256}, "fp8_group:fp8_block"), .timing = Timing{.us = 1}};
  EXPECT_EQ(row.work.bytes, (512 + 4 * 4) + (65536 + 4 * 4) + 512 * 2);
  EXPECT_DOUBLE_EQ(row.percent_of_peak(h100().peaks).value_or(0), 100 * 67.104 / 3352);
  row.work = work_of({10000, 10000, 9894}, "bf16");
  row.timing = Timing{.us = 4000};
  EXPECT_DOUBLE_EQ(row.percent_of_peak(h100().peaks).value_or(0), 50);
  row.work.peak_tflops = tensor_peaks("NVIDIA GeForce GT 710").tflops_16bit;
  EXPECT_FALSE(row.percent_of_peak(h100().peaks));
}

TEST(Arena, ReusesWhatAScopeReleasesAndRefusesTooMuch) {
  const auto machine = open_cpu(1);
  Arena& arena = machine->arena();
  const auto briefly = [&](size_t bytes) {
    const Arena::Scope scope(arena);
    return arena.allocate(bytes).data();
  };
  const std::byte* first = briefly(100);
  EXPECT_THROW(briefly(arena.capacity()), OutOfMemory);
  EXPECT_EQ(briefly(5000), first);
  EXPECT_EQ(arena.allocate(1).data(), first);
  EXPECT_EQ(briefly(1), first + Arena::kAlignment);
}

// Its one output is right if a call has written it.
struct Toy : Fixture {
  Toy() : Fixture(3) {}
  void poison() override { written = false; }
  Verdict check() override { return {.fault = written ? "" : "unwritten"}; }

  bool written = false;
};

class Runners : public testing::Test {
 protected:
  // Each call outlasts a sample, and logs its name and copy.
  Variant variant(const std::string& name, bool right = true, int milliseconds = 3) {
    return {name, [=, this](int copy) {
              log_ += name + std::to_string(copy) + " ";
              toy_->written = right;
              std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
            }};
  }

  Runner::Entry entry(const std::vector<Variant>& variants, Role role = Role::ours) {
    return {{Result{}}, [=, this] { runner_->enter({.role = role}, toy_, variants); }};
  }

  std::vector<Result> run(const std::vector<Runner::Entry>& entries,
                          const TimingOptions& options = {.samples = 2}) {
    runner_ = std::make_unique<Runner>(*machine_, journal_, options);
    runner_->run_shape([] {}, entries);
    return journal_.results();
  }

  std::unique_ptr<Machine> machine_ = open_cpu(1);
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> table_{std::tmpfile(), std::fclose};
  Journal journal_{{}, Table({}, 0, 0), std::nullopt, table_.get()};
  std::unique_ptr<Runner> runner_;
  std::shared_ptr<Toy> toy_ = std::make_shared<Toy>();
  std::string log_;
};

TEST_F(Runners, AllAreCheckedThenTakeTurnsOnFreshCopies) {
  const auto rows = run({entry({variant("peer")}, Role::peer), entry({variant("ours")})});
  EXPECT_EQ(log_, "peer2 ours2 peer0 ours1 peer2 ours0 ");
  const double peer_us = rows[0].timing.value_or(Timing{}).us;
  EXPECT_GE(peer_us, 3000);
  EXPECT_EQ(rows[1].speedup_over_peer, peer_us / rows[1].timing.value_or(Timing{}).us);
}

TEST_F(Runners, AWarmCacheIsOneCopyThatIsTouchedBeforeEachSample) {
  run({entry({variant("a")}), entry({variant("b")})}, {.samples = 1, .warm_cache = true});
  EXPECT_EQ(log_, "a2 b2 a2 a2 b2 b2 ");
}

TEST_F(Runners, EachRepeatHasItsWarmUpAndItsCalls) {
  const auto rows = run({entry({variant("a")})}, {.repeats = 2, .warmup_calls = 1, .least_calls = 4});
  EXPECT_EQ(log_, "a2 a2 a0 a1 a2 a0 a2 a0 a1 a2 a0 ");
  EXPECT_EQ(rows[0].timing.value_or(Timing{}).calls, 8);
}

TEST_F(Runners, ASustainedRowRunsAloneForItsTime) {
  const double start_us = now_us();
  run({entry({variant("a")}), entry({variant("b")})}, {.samples = 1, .sustained_seconds = 0.03});
  EXPECT_GE(now_us() - start_us, 60e3);
  EXPECT_LT(log_.rfind('a'), log_.find('b', std::size("a2 b2")));
}

TEST_F(Runners, AWrongKernelGetsNoTimeAndTheRestGoOn) {
  const Variant throws{"throws", [](int) { throw std::runtime_error("cannot launch"); }};
  const auto rows = run({entry({variant("good")}), entry({variant("bad", false)}), entry({throws})});
  ASSERT_EQ(rows.size(), 3);
  EXPECT_EQ(rows[0].status, Status::ok);
  EXPECT_EQ(rows[1].status, Status::wrong);
  EXPECT_FALSE(rows[1].timing);
  EXPECT_EQ(rows[2].status, Status::wrong);
  EXPECT_EQ(rows[2].reason, "cannot launch");
}

TEST_F(Runners, APeerGetsItsFastestRightAlgorithm) {
  const auto rows = run({entry(
      {variant("slow", true, 150), variant("wrong", false, 0), variant("fast", true, 1)}, Role::peer)});
  EXPECT_EQ(rows.at(0).plan, "fast");
}

TEST_F(Runners, AKernelThatFitsAloneIsRetriedAlone) {
  Arena& arena = machine_->arena();
  const auto needing = [&](size_t bytes) {
    Runner::Entry hungry = entry({variant("kernel")});
    hungry.enter = [&arena, bytes, base = arena.used(), enter = hungry.enter] {
      if (arena.used() - base + bytes > 4096) throw OutOfMemory("too much");
      arena.allocate(bytes);
      enter();
    };
    return hungry;
  };
  const auto rows = run({needing(3072), needing(3072), needing(5000), needing(1)});
  std::string statuses;
  for (const Result& row : rows) statuses.append(name(row.status)).append(" ");
  EXPECT_EQ(statuses, "ok ok out_of_memory ok ");
}

TEST_F(Runners, AFailureNamesWhatWasRunning) {
  journal_.now_running({.shape = {1, 2, 3}, .provider = "lowmm", .kernel = "bf16", .plan = "tiled"});
  EXPECT_EQ(journal_.finish({Ending::failed, "fault"}),
            "fault, while running 1x2x3 lowmm/bf16 under plan 'tiled'");
}

}  // namespace
}  // namespace lowmm::bench
