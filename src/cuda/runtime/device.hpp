#pragma once

#include <cuda_runtime_api.h>

namespace lowmm::cuda {

// Makes a device current for a scope, and then the one that was current before.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device_index);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  int current_;
  int previous_ = 0;
};

// Lets this thread do one-time set-up, such as loading a kernel, while some stream is being captured.
class RelaxedCapture {
 public:
  RelaxedCapture();
  ~RelaxedCapture();
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

int device_attribute(cudaDeviceAttr attribute, int device_index);

}  // namespace lowmm::cuda
