// Independent tasks on OpenMP threads. No task waits for another, and no sum is split between two, so
// results do not depend on the number of threads or on which one takes a task.
#pragma once

#include <cstdint>
#include <functional>

#include "core/problem.hpp"
#include "cpu/grid.hpp"

namespace lowmm::cpu {

inline constexpr int64_t kScratchFloats = (int64_t{32} << 20) / sizeof(float);  // for a whole call
inline constexpr int64_t kTasksPerThread = 4;  // evens out threads of unequal speed

// `threads`, or 1 where waking the others would take longer than the GEMM.
int useful_threads(int threads, const core::GemmProblem& problem);

// Calls run(task, scratch) for every task below `tasks`. `scratch` is the calling thread's own
// `scratch_floats`, aligned to a cache line and with any contents. `run` must not throw.
void run_tasks(int threads, int64_t tasks, int64_t scratch_floats,
               const std::function<void(int64_t task, float* scratch)>& run);

// Visits every block of a grid, for work of about a cycle an element. Small blocks share a task.
void for_each_block(int threads, const Grid& grid, const std::function<void(const Block&)>& visit);

// The same, in runs of `whole` in each of `batches` matrices.
template <class Visit>
void for_each_run(int threads, const Block& whole, int64_t batches, const Visit& visit) {
  for_each_block(threads, Grid::of_tasks(whole, batches),
                 [&](const Block& block) { block.for_each_run(visit); });
}

}  // namespace lowmm::cpu
