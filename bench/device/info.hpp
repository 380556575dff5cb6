// What a run knows about its device. A figure that is unknown is 0 or empty.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "lowmm/view.hpp"

namespace lowmm::bench {

// Dense rates, with FP32 accumulation.
struct Peaks {
  double tflops_16bit = 0;
  double tflops_8bit = 0;
  double tflops_tf32 = 0;
  double tflops_fp32 = 0;  // without tensor cores
  double tops_int8 = 0;
  double gbps = 0;
  double tflops_4bit = 0;  // FP4 on both operands, where the tensor cores have it
};

struct DeviceInfo {
  Device device{};
  std::string name{};
  int processors = 0;       // SMs, or the CPU threads in use
  int64_t cache_bytes = 0;  // of the last level
  Peaks peaks{};
  std::string compute_capability{};
  std::string driver{};
  std::string cuda_driver{};
  std::string cuda_runtime{};
  int max_sm_mhz = 0;
  int power_limit_watts = 0;
};

struct Clocks {
  int sm_mhz = 0;
  int memory_mhz = 0;
  uint64_t throttle_reasons = 0;  // NVML's bits
};

// The data sheet's arithmetic rates, for the GPUs that are listed.
Peaks tensor_peaks(std::string_view gpu_name);

// "cpu" or "cuda:N".
std::string device_label(Device device);

}  // namespace lowmm::bench
