// How a run is timed. docs/benchmark.md describes each mode.
#pragma once

#include "device/clock.hpp"

namespace lowmm::bench {

struct TimingOptions {
  int samples = 0;     // 0 takes 11, or as few as 3 of a slow kernel
  bool brief = false;  // shorter samples, for a sweep of many plans
  Clock clock = Clock::wall_clock;
  bool warm_cache = false;
  double sustained_seconds = 0;
  int repeats = 1;  // of the whole measurement; 0 counts as 1
  int warmup_calls = 0;
  int least_calls = 0;
  int least_ms = 0;
  bool trace = false;
  bool lean = false;  // time kernels with large operands in separate rounds, to save memory
};

}  // namespace lowmm::bench
