#pragma once

#include <cuda_runtime_api.h>

#include "cuda/runtime/context_guard.hpp"

namespace lowmm::cuda {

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
