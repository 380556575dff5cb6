// Several threads, each on its own stream, draw rounds of random jobs. A round's jobs first run one by one
// and are checked. Then they run as chains in random orders, with one workspace and no waiting, plainly and
// from graphs, and must give the same bits. LOWMM_SOAK_SECONDS prolongs the test, and LOWMM_SOAK_SEED is the
// first round's seed.
#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <future>
#include <iostream>
#include <stdexcept>

#include "soak/jobs.hpp"
#include "support/call.hpp"
#include "support/gpu.hpp"
#include "support/suite.hpp"
#include "support/tensor.hpp"

namespace lowmm::test {
namespace {

constexpr int kThreads = 4;
constexpr int kGpuOrders = 4;
constexpr int kReplays = 4;

uint64_t setting(const char* name) {
  const char* given = std::getenv(name);
  const std::string_view text = given != nullptr ? given : "0";
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end())
    throw std::invalid_argument(std::string(name) + " must be a whole number, not '" + std::string(text) +
                                "'");
  return value;
}

class Round {
 public:
  Round(Device device, uint64_t seed) : device_(device), random_(seed) {
    for (int i = 0; i < kJobKinds + 3; ++i)
      jobs_.push_back({any_job(i < kJobKinds ? i : 0, device, random_), {}});
  }

  testing::AssertionResult run() {
    size_t most = 0;
    for (auto& [job, image] : jobs_) {
      if (testing::AssertionResult result = alone(job, image); !result) return result;
      most = std::max(most, job.workspace_bytes);
    }
    const Tensor workspace = raw_memory(device_, most, 1);
    const auto chain = [&] {
      for (const Checked& each : jobs_) each.job.call(workspace.span());
    };
    for (int order = 0; order < (device_ == kGpu ? kGpuOrders : 1); ++order) {
      random_.shuffle(jobs_);
      if (testing::AssertionResult result = same_after(chain, workspace); !result) return result;
      if (device_ != kGpu) continue;
      const std::function<void()> graph = gpu::capture(chain);
      for (int replay = 0; replay < kReplays; ++replay) {
        if (testing::AssertionResult result = same_after(graph, workspace); !result)
          return result << "\n    in a graph";
      }
    }
    return testing::AssertionSuccess();
  }

 private:
  struct Checked {
    Job job;
    Bytes image;
  };

  testing::AssertionResult alone(const Job& job, Bytes& image) const {
    return labelled(job.label, [&] {
      job.reset();
      with_workspace(device_, {}, job.workspace_bytes,
                     [&](const Context& with) { job.call(with.workspace); });
      image = job.image();
      return job.is_right();
    });
  }

  testing::AssertionResult same_after(const std::function<void()>& chain, const Tensor& workspace) const {
    for (const Checked& each : jobs_) each.job.reset();
    workspace.poison();
    chain();
    if (!workspace.guards_intact()) return testing::AssertionFailure() << "a write outside the workspace";
    for (size_t i = 0; i < jobs_.size(); ++i) {
      const auto& [job, image] = jobs_[i];
      if (job.repeats_exactly ? job.image() == image : static_cast<bool>(job.is_right())) continue;
      return testing::AssertionFailure() << job.label << "\n    differs in a chain, after "
                                         << (i == 0 ? "nothing" : jobs_[i - 1].job.label);
    }
    return testing::AssertionSuccess();
  }

  Device device_;
  Random random_;
  std::vector<Checked> jobs_;
};

using Soak = DeviceTest;

TEST_P(Soak, ChainsOnSeveralThreadsGiveTheSameBits) {
  if (quick()) GTEST_SKIP() << "a quick run has no guard bytes";
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::seconds(setting("LOWMM_SOAK_SECONDS"));
  const uint64_t first = setting("LOWMM_SOAK_SEED");
  std::atomic<uint64_t> next = first;
  std::atomic<bool> failed = false;
  const auto work = [&, device = GetParam()] {
    do {
      const uint64_t seed = next++;
      const testing::AssertionResult result =
          labelled("LOWMM_SOAK_SEED=" + std::to_string(seed), [&] { return Round(device, seed).run(); });
      EXPECT_TRUE(result);
      if (!result) failed = true;
    } while (!failed && Clock::now() < end);
  };
  std::array<std::future<void>, kThreads> threads;
  for (auto& thread : threads) thread = std::async(std::launch::async, work);
  for (auto& thread : threads) thread.get();
  std::cout << next - first << " rounds, from seed " << first << '\n';
}

LOWMM_ON_EVERY_DEVICE(Soak);

}  // namespace
}  // namespace lowmm::test
