#include "cuda/runtime/context_guard.hpp"

#include <cudaTypedefs.h>

#include "cuda/runtime/driver.hpp"

namespace lowmm::cuda {
namespace {

struct Driver {
  PFN_cuCtxGetCurrent_v4000 get_current = driver_function<decltype(get_current)>("cuCtxGetCurrent");
  PFN_cuCtxSetCurrent_v4000 set_current = driver_function<decltype(set_current)>("cuCtxSetCurrent");
  PFN_cuCtxGetDevice_v2000 get_device = driver_function<decltype(get_device)>("cuCtxGetDevice");
  PFN_cuCtxGetId_v12000 get_id = driver_function<decltype(get_id)>("cuCtxGetId");
  PFN_cuCtxGetDevResource_v12040 get_resource =
      driver_function<decltype(get_resource)>("cuCtxGetDevResource");
};

const Driver& driver() {
  static const Driver kDriver;
  return kDriver;
}

// The driver and the runtime number their errors alike.
void check(CUresult status) { cuda::check(static_cast<cudaError_t>(status), "reading the current context"); }

}  // namespace

ContextGuard::ContextGuard(int device_index) {
  check(driver().get_current(&previous_));
  CUdevice device = -1;
  if (previous_ != nullptr && driver().get_device(&device) == CUDA_SUCCESS && device == device_index) return;
  cuda::check(cudaSetDevice(device_index), "selecting the device");
  switched_ = true;
}

// cudaSetDevice() would create a context on the previous device where the thread had none.
ContextGuard::~ContextGuard() {
  if (switched_) driver().set_current(previous_);
}

uint64_t current_context_id() {
  unsigned long long id = 0;
  check(driver().get_id(nullptr, &id));
  return id;
}

int current_context_sms() {
  CUcontext context = nullptr;
  CUdevResource resource{};
  check(driver().get_current(&context));
  check(driver().get_resource(context, &resource, CU_DEV_RESOURCE_TYPE_SM));
  return static_cast<int>(resource.sm.smCount);
}

}  // namespace lowmm::cuda
