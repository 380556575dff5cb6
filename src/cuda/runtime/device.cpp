#include "cuda/runtime/device.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <string>

#include "cuda/cuda.hpp"
#include "cuda/hopper/hopper.hpp"
#include "cuda/runtime/check.hpp"
#include "cuda/runtime/once_map.hpp"

namespace lowmm::cuda {
namespace {

constexpr int kLeastCapability = 80;

int compute_capability(int device_index) {
  return 10 * device_attribute(cudaDevAttrComputeCapabilityMajor, device_index) +
         device_attribute(cudaDevAttrComputeCapabilityMinor, device_index);
}

std::string why_runtime_failed(cudaError_t status) {
  cudaGetLastError();
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) return "no NVIDIA driver is installed";
  if (status == cudaErrorNoDevice) return "the NVIDIA driver sees no GPU";
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("the NVIDIA driver supports CUDA {}.{}, and this build needs CUDA {}", driver / 1000,
                       driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  return fmt::format("CUDA does not start: {}", cudaGetErrorString(status));
}

// The device as the current context has it.
planning::DeviceModel measure(int device_index) {
  const RelaxedCapture relaxed;
  const auto attribute = [device_index](cudaDeviceAttr which) {
    return device_attribute(which, device_index);
  };
  const double transfers_per_ns = 2e-6 * attribute(cudaDevAttrMemoryClockRate);  // two a clock, given in kHz
  planning::DeviceModel model{
      .kind = Device::cuda,
      .processors = current_context_sms(),
      .capped = false,
      .compute_capability = compute_capability(device_index),
      .backends = hopper::kernels_load() ? planning::kHopperBackends : planning::kPortableBackends,
      .shared_bytes_per_sm = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
      .shared_bytes_per_cta = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
      .l2_bytes = attribute(cudaDevAttrL2CacheSize),
      .clock_ghz = 1e-6 * attribute(cudaDevAttrClockRate),
      .memory_gbps = transfers_per_ns * attribute(cudaDevAttrGlobalMemoryBusWidth) / 8};
  model.is_built = hopper::is_built;
  for (int ctas = 2; model.has(planning::BackendId::hopper) && ctas <= planning::kMaxClusterCtas; ++ctas) {
    model.stranded_sms[ctas] =
        std::max(model.processors - hopper::clustered_sms(ctas, model.shared_bytes_per_cta), 0);
  }
  return model;
}

}  // namespace

RelaxedCapture::RelaxedCapture() {
  check(cudaThreadExchangeStreamCaptureMode(&mode_), "relaxing the capture mode");
}

RelaxedCapture::~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

int device_attribute(cudaDeviceAttr attribute, int device_index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, device_index), "reading the device's properties");
  return value;
}

std::string why_unavailable(int device_index) {
  static std::atomic<int> last_available{-1};  // every call asks
  if (device_index >= 0 && device_index == last_available.load(std::memory_order_relaxed)) return {};
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    return why_runtime_failed(status);
  }
  if (device_index < 0 || device_index >= count) {
    return fmt::format("there is no GPU {}; the driver sees {}", device_index, count);
  }
  if (const int capability = compute_capability(device_index); capability < kLeastCapability) {
    return fmt::format("GPU {} has compute capability {}.{}, and lowmm needs 8.0", device_index,
                       capability / 10, capability % 10);
  }
  last_available.store(device_index, std::memory_order_relaxed);
  return {};
}

uint64_t capture_id(int device_index, CUstream_st* stream) {
  const ContextGuard guard(device_index);
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, &id), "asking whether the stream is capturing");
  return status == cudaStreamCaptureStatusNone ? 0 : id + 1;
}

planning::DeviceModel device_model(int device_index, int max_sms) {
  static OnceMap<uint64_t, planning::DeviceModel> models;
  const ContextGuard guard(device_index);
  planning::DeviceModel model =
      models.get(current_context_id(), [device_index] { return measure(device_index); });
  if (max_sms > 0 && max_sms < model.processors) {
    model.processors = max_sms;
    model.capped = true;
  }
  return model;
}

}  // namespace lowmm::cuda
