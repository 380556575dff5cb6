// The device under test: its memory, the few operations that set-up and checking need, and its stopwatch.
// Work is queued in order. A function that returns data waits for it, and throws if the device has faulted.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "device/arena.hpp"
#include "device/clock.hpp"
#include "device/elementwise.hpp"
#include "device/info.hpp"
#include "lowmm/context.hpp"

namespace lowmm::bench {

// Queues one operation on the given copy of its operands.
using Call = std::function<void(int copy)>;

// Which copy of a set of operands is next. Kernels that share the operands share the rotation, so none gets a
// copy that another has just brought into the cache.
struct Rotation {
  int copies = 1;
  int next = 0;
};

struct Sample {
  double us = 0;  // of all its calls
  int calls = 0;
};

class Replay {
 public:
  virtual ~Replay() = default;

  virtual int warm_up() = 0;  // untimed; it writes the last copy's output, and returns its count of calls
  virtual Sample sample() = 0;
  virtual std::vector<Span> trace() = 0;  // the kernels of one more sample, or a CPU's calls
};

class Machine {
 public:
  virtual ~Machine() = default;

  const DeviceInfo& info() const { return info_; }
  Device device() const { return info_.device; }
  const Context& context() const { return context_; }
  Arena& arena() { return arena_; }

  // Combines a tensor's own `seed` with --seed. fill_normal() applies it.
  uint64_t seeded(uint64_t seed) const { return seed + (run_seed_ << 16); }
  void set_seed(uint64_t run_seed) { run_seed_ = run_seed; }

  virtual void fill_normal(void* values, DType type, int64_t count, uint64_t seed, float deviation) = 0;
  virtual void poison(void* data, size_t bytes) = 0;  // 0xFF, which is NaN in every type that has one

  // The system's copy, between any two of host and device. Host memory is free again on return.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  // A copy within the device, by all its processors. Both addresses are aligned to 16 bytes.
  virtual void parallel_copy(void* to, const void* from, size_t bytes) = 0;

  // On a GPU these two are ordinary kernels, without PDL. The second stands for another library's attention:
  // it also runs enough code to evict every SM's instruction caches, and takes a fixed time unless its rows
  // need more.
  virtual void elementwise(const Elementwise& step) = 0;
  virtual void foreign(const Elementwise& step) = 0;

  // Copies the listed elements of a device array to the host. An element has `run_bytes` bytes.
  virtual std::vector<std::byte> gather(const void* data, size_t run_bytes,
                                        std::span<const int64_t> runs) = 0;
  virtual int64_t count_non_finite(const void* data, DType type, int64_t count) = 0;
  virtual void synchronize() = 0;

  // A GPU's sample is `calls` calls. A CPU makes as many as its clock needs.
  virtual std::unique_ptr<Replay> record(const Call& call, Rotation& rotation, int calls, Clock clock) = 0;
  virtual void open_profiler() {}  // for kernel times and traces; throws Unsupported
  virtual Clocks clocks() { return {}; }

 protected:
  Machine(DeviceInfo info, const Arena::Source& memory, size_t workspace_bytes)
      : info_(std::move(info)), arena_(memory) {
    context_.workspace = arena_.allocate(workspace_bytes);
  }

  DeviceInfo info_;
  Arena arena_;
  Context context_;
  uint64_t run_seed_ = 0;
};

// `threads` of 0 takes all cores.
std::unique_ptr<Machine> open_cpu(int threads);
std::unique_ptr<Machine> open_cuda(int index);  // only in a build with CUDA

}  // namespace lowmm::bench
