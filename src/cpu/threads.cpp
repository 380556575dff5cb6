#include "cpu/threads.hpp"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>

#include "core/portability.hpp"
#include "cpu/cpu.hpp"

namespace lowmm::cpu {
namespace {

constexpr int64_t kWakeCycles = 30000;
constexpr int64_t kProductsPerCycle = 16;

}  // namespace

planning::DeviceModel device_model(int threads) {
  const int all = omp_get_max_threads();  // follows OMP_NUM_THREADS and the affinity mask
  const int processors = threads == 0 ? all : std::min(threads, std::max(all, omp_get_num_procs()));
  return {.kind = Device::cpu, .processors = processors};
}

int useful_threads(int threads, const core::GemmProblem& problem) {
  // Dequantizing W costs about as much as four more rows, and the epilogue as 16 more of K.
  const double products = static_cast<double>(problem.batch * problem.n) *
                          static_cast<double>(problem.m + 4) * static_cast<double>(problem.k + 16);
  return products < kWakeCycles * kProductsPerCycle ? 1 : threads;
}

void run_tasks(int threads, int64_t tasks, int64_t scratch_floats,
               const std::function<void(int64_t task, float* scratch)>& run) {
  const int64_t share = round_up(scratch_floats, kLineFloats);
  const int64_t workers = std::min({int64_t{threads}, tasks, kScratchFloats / std::max<int64_t>(share, 1)});

  // Allocated here, where a failure can be thrown with nothing written yet.
  auto bytes = static_cast<size_t>(workers * share + kLineFloats) * sizeof(float);
  const auto storage = std::make_unique_for_overwrite<float[]>(bytes / sizeof(float));
  void* start = storage.get();
  auto* scratch = static_cast<float*>(std::align(kLineBytes, bytes - kLineBytes, start, bytes));

  if (workers <= 1) {
    for (int64_t task = 0; task < tasks; ++task) run(task, scratch);
    return;
  }
  // The OpenMP team keeps its size and spare threads idle, because libgomp ends the threads that a smaller
  // team leaves out and starts new ones for the next call.
  std::atomic<int64_t> next = 0;
#pragma omp parallel num_threads(threads)
  if (const int worker = omp_get_thread_num(); worker < workers) {
    for (int64_t task = next++; task < tasks; task = next++) run(task, scratch + worker * share);
  }
}

void for_each_block(int threads, const Grid& grid, const std::function<void(const Block&)>& visit) {
  const int64_t group = ceil_div(kTaskElements, std::max<int64_t>(grid.block_elements(), 1));
  run_tasks(grid.elements() < kWakeCycles ? 1 : threads, ceil_div(grid.size(), group), 0,
            [&](int64_t task, float* /*scratch*/) {
              const int64_t end = std::min((task + 1) * group, grid.size());
              for (int64_t index = task * group; index < end; ++index) visit(grid[index]);
            });
}

}  // namespace lowmm::cpu
