// The ways to time calls on a GPU.
#pragma once

#include <memory>

#include "device/cuda_support.hpp"
#include "device/machine.hpp"

namespace lowmm::bench {

// Times what is queued on one stream between two events.
class Stopwatch {
 public:
  explicit Stopwatch(cudaStream_t stream);

  cudaStream_t stream() const { return stream_; }

  // With `latched`, the stream waits until both events and the work are queued, so that the time between the
  // events holds none of the host's.
  double time_us(const std::function<void()>& queue_work, bool latched);

 private:
  cudaStream_t stream_;
  cuda_support::Owned<cudaEvent_t> start_;
  cuda_support::Owned<cudaEvent_t> stop_;
  cuda_support::Owned<void*> latch_;
  uint32_t ticket_ = 0;
};

// A sample is `calls` calls that rotate through `copies`. The stopwatch must outlive the result.
// Its trace is empty unless CUPTI is open, as `profiled` says.
std::unique_ptr<Replay> gpu_replay(Stopwatch& stopwatch, Clock clock, bool profiled, const Call& call,
                                   int copies, int calls);

}  // namespace lowmm::bench
