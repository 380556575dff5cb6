#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>

#include "core/scale_rule.hpp"
#include "cpu/cpu.hpp"
#include "device/host.hpp"
#include "device/machine.hpp"
#include "device/random.hpp"
#include "plan/schedule.hpp"

namespace lowmm::bench {
namespace {

// One rotation through all copies can take seconds on a CPU, so each sample starts at the next unused copy.
class CpuReplay final : public Replay {
 public:
  CpuReplay(Call call, Rotation& rotation) : call_(std::move(call)), rotation_(rotation) {}

  int warm_up() override {
    call_(rotation_.copies - 1);
    rotation_.next = 0;
    return 1;
  }

  Sample sample() override {
    constexpr double kLeastUs = 2000;
    const auto start = std::chrono::steady_clock::now();
    Sample taken;
    while (taken.us < kLeastUs) {
      call_(rotation_.next);
      rotation_.next = (rotation_.next + 1) % rotation_.copies;
      ++taken.calls;
      taken.us = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    }
    return taken;
  }

  std::vector<Span> trace() override {
    const double start = now_us();
    call_(rotation_.next);
    rotation_.next = (rotation_.next + 1) % rotation_.copies;
    return {{"call", start, now_us() - start}};
  }

 private:
  Call call_;
  Rotation& rotation_;
};

Arena::Source host_memory() {
  return {.take = [](size_t bytes) { return std::aligned_alloc(Arena::kAlignment, bytes); },
          .release = std::free,
          .chunk_bytes = size_t{256} << 20,
          .capacity = available_memory_bytes() / 5 * 4};
}

class CpuMachine final : public Machine {
 public:
  explicit CpuMachine(int threads)
      : Machine({.name = cpu_name(), .processors = threads, .cache_bytes = cpu_cache_bytes()}, host_memory(),
                planning::kMaxWorkspaceBytes) {
    context_.threads = threads;
  }

  void fill_normal(void* values, DType type, int64_t count, uint64_t seed, float deviation) override {
    const int64_t pairs = ceil_div(count, 2);
#pragma omp parallel for num_threads(context_.threads)
    for (int64_t pair = 0; pair < pairs; ++pair) {
      store_normal_pair(values, type, count, pair, seeded(seed), deviation);
    }
  }

  void poison(void* data, size_t bytes) override { std::memset(data, 0xFF, bytes); }
  void copy(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }

  void parallel_copy(void* to, const void* from, size_t bytes) override {
    const size_t share = round_up(ceil_div(bytes, context_.threads), 4096);
#pragma omp parallel for num_threads(context_.threads)
    for (size_t start = 0; start < bytes; start += share) {
      copy(static_cast<std::byte*>(to) + start, static_cast<const std::byte*>(from) + start,
           std::min(share, bytes - start));
    }
  }

  void elementwise(const Elementwise& step) override {
#pragma omp parallel for collapse(2) num_threads(context_.threads)
    for (int64_t row = 0; row < step.rows; ++row) {
      for (int64_t column = 0; column < step.columns; ++column) {
        core::store(step.out, step.type, row * step.columns + column, step.value(step.type, row, column));
      }
    }
  }

  void foreign(const Elementwise& step) override { elementwise(step); }

  std::vector<std::byte> gather(const void* data, size_t run_bytes, std::span<const int64_t> runs) override {
    std::vector<std::byte> gathered(runs.size() * run_bytes);
    for (size_t i = 0; i < runs.size(); ++i) {
      copy(&gathered[i * run_bytes], static_cast<const std::byte*>(data) + runs[i] * run_bytes, run_bytes);
    }
    return gathered;
  }

  int64_t count_non_finite(const void* data, DType type, int64_t count) override {
    int64_t found = 0;
#pragma omp parallel for num_threads(context_.threads) reduction(+ : found)
    for (int64_t i = 0; i < count; ++i) found += core::is_finite(core::load(data, type, i)) ? 0 : 1;
    return found;
  }

  void synchronize() override {}

  std::unique_ptr<Replay> record(const Call& call, Rotation& rotation, int /*calls*/,
                                 Clock /*clock*/) override {
    return std::make_unique<CpuReplay>(call, rotation);
  }
};

}  // namespace

std::unique_ptr<Machine> open_cpu(int threads) {
  return std::make_unique<CpuMachine>(cpu::device_model(threads).processors);
}

}  // namespace lowmm::bench
