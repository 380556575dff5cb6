#include "device/bandwidth.hpp"

#include <algorithm>
#include <limits>

#include "core/portability.hpp"

namespace lowmm::bench {

double memory_gbps(Machine& machine) {
  if (machine.info().peaks.gbps > 0) return machine.info().peaks.gbps;
  const Arena::Scope scope(machine.arena());
  const size_t half = round_up(std::clamp<size_t>(2 * machine.info().cache_bytes, 1 << 24, 1 << 28), 1024);
  std::byte* memory = machine.arena().allocate(2 * half).data();
  machine.poison(memory, 2 * half);
  double least_us = std::numeric_limits<double>::infinity();
  for (int trial = 0; trial < 3; ++trial) {
    machine.synchronize();
    const double start = now_us();
    machine.parallel_copy(memory + half, memory, half);
    machine.synchronize();
    least_us = std::min(least_us, now_us() - start);
  }
  return 2e-3 * static_cast<double>(half) / least_us;
}

}  // namespace lowmm::bench
