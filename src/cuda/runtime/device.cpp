#include "cuda/runtime/device.hpp"

#include <fmt/format.h>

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

planning::DeviceModel measure(int device_index) {
  if (const std::string reason = why_unavailable(device_index); !reason.empty()) {
    throw Error(Error::device, "device", reason);
  }
  const DeviceGuard guard(device_index);
  const RelaxedCapture relaxed;
  const auto attribute = [device_index](cudaDeviceAttr which) {
    return device_attribute(which, device_index);
  };
  const double transfers_per_ns = 2e-6 * attribute(cudaDevAttrMemoryClockRate);  // two a clock, given in kHz
  planning::DeviceModel model{
      .kind = Device::cuda,
      .processors = attribute(cudaDevAttrMultiProcessorCount),
      .capped = false,
      .compute_capability = compute_capability(device_index),
      .hopper_kernels = hopper::kernels_load(),
      .shared_bytes_per_sm = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
      .shared_bytes_per_cta = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
      .l2_bytes = attribute(cudaDevAttrL2CacheSize),
      .clock_ghz = 1e-6 * attribute(cudaDevAttrClockRate),
      .memory_gbps = transfers_per_ns * attribute(cudaDevAttrGlobalMemoryBusWidth) / 8};
  for (int ctas = 2; model.hopper_kernels && ctas <= planning::kMaxClusterCtas; ++ctas) {
    model.stranded_sms[ctas] = model.processors - hopper::clustered_sms(ctas, model.shared_bytes_per_cta);
  }
  return model;
}

}  // namespace

DeviceGuard::DeviceGuard(int device_index) : current_(device_index) {
  check(cudaGetDevice(&previous_), "reading the current device");
  // Also when it is the same: a new thread has no context until then, and the driver's calls need one.
  check(cudaSetDevice(current_), "selecting the device");
}

DeviceGuard::~DeviceGuard() {
  if (previous_ != current_) cudaSetDevice(previous_);
}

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
  return {};
}

planning::DeviceModel device_model(int device_index, int max_sms) {
  static OnceMap<int, planning::DeviceModel> models;
  planning::DeviceModel model = models.get(device_index, [device_index] { return measure(device_index); });
  if (max_sms > 0 && max_sms < model.processors) {
    model.processors = max_sms;
    model.capped = true;
  }
  return model;
}

}  // namespace lowmm::cuda
