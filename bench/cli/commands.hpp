#pragma once

#include <memory>

#include "cli/options.hpp"
#include "device/machine.hpp"
#include "errors.hpp"

namespace lowmm::bench {

void list();
ExitStatus bench(const Options& options);

// The device must be available.
inline std::unique_ptr<Machine> open_machine([[maybe_unused]] Device device, int threads) {
#ifdef LOWMM_BENCH_CUDA
  if (device.kind == Device::cuda) return open_cuda(device.index);
#endif
  return open_cpu(threads);
}

}  // namespace lowmm::bench
