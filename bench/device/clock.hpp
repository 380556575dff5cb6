#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace lowmm::bench {

// What a sample measures. The first is a CPU's, and the rest are a GPU's.
enum class Clock : uint8_t { wall_clock, graph, launches, kernel_time };

// An interval in a trace, on the clock of now_us().
struct Span {
  std::string name;
  double start_us = 0;
  double us = 0;
};

// Microseconds since the first call.
inline double now_us() {
  static const auto start = std::chrono::steady_clock::now();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace lowmm::bench
