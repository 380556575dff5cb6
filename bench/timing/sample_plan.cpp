#include "timing/sample_plan.hpp"

#include <algorithm>
#include <cmath>

namespace lowmm::bench {

int cold_cache_copies(double bytes_per_copy, const DeviceInfo& device, size_t room) {
  constexpr double kMostCopies = 128;
  const double needed = std::ceil(3 * static_cast<double>(device.cache_bytes) / bytes_per_copy);
  // Each copy may be held twice: packed for our kernels and plain for the peer.
  const double least = 4 * bytes_per_copy <= static_cast<double>(room) ? 2 : 1;
  return static_cast<int>(std::clamp(needed, least, kMostCopies));
}

SamplePlan plan_sample(const Work& work, int copies, const DeviceInfo& device, bool brief) {
  if (device.device.kind == Device::cpu) return {};
  // Only the length of a sample depends on these guesses.
  constexpr double kLaunchUs = 2;
  const double tflops = work.peak_tflops > 0 ? work.peak_tflops : 2.0 * device.processors;
  const double gbps = device.peaks.gbps > 0 ? device.peaks.gbps : 1000;
  const double arithmetic_us = work.flops / tflops * 1e-6;
  const double call_us = kLaunchUs + std::max(arithmetic_us, work.bytes / gbps * 1e-3);

  const double sample_us = brief ? 200 : 750;
  const double least_calls = call_us < sample_us ? 4 : 1;
  const double rotations = std::ceil(std::max(sample_us / call_us, least_calls) / copies);
  // Tensor cores at full load pass the power limit, so a compute-bound kernel rests longer between samples.
  return {static_cast<int>(rotations) * copies, 0.25 + 1.75 * arithmetic_us / call_us};
}

double busy_us(const std::vector<Span>& spans) {
  double busy = 0;
  double covered_until = 0;
  for (const Span& span : spans) {
    const double end = span.start_us + span.us;
    busy += std::max(0.0, end - std::max(span.start_us, covered_until));
    covered_until = std::max(covered_until, end);
  }
  return busy;
}

double percentile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  const double position = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   position - std::floor(position));
}

}  // namespace lowmm::bench
