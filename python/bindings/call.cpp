#include "call.hpp"

#include <dlfcn.h>
#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <limits>

namespace lowmm::bindings {
namespace {

// Looked up rather than linked, so that a build with CUDA also loads beside a torch that has none.
CUstream_st* current_stream(int device_index) {
  using Getter = AOTITorchError (*)(int32_t, void**);
  static const auto getter = [] {
    void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    void* symbol = library == nullptr ? nullptr : dlsym(library, "aoti_torch_get_current_cuda_stream");
    if (symbol == nullptr) throw Error(Error::device, "torch", "was not built for CUDA");
    return reinterpret_cast<Getter>(symbol);
  }();
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(getter(device_index, &stream));
  return static_cast<CUstream_st*>(stream);
}

}  // namespace

int saturated(int64_t value) {
  using Limits = std::numeric_limits<int>;
  return static_cast<int>(std::clamp<int64_t>(value, Limits::min(), Limits::max()));
}

OptionalTensor try_allocate(std::span<const int64_t> shape, int32_t dtype, Device device) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * std::max<int64_t>(shape[axis], 1);
  const int32_t kind =
      device.kind == Device::cuda ? aoti_torch_device_type_cuda() : aoti_torch_device_type_cpu();
  AtenTensorHandle handle = nullptr;
  const AOTITorchError status = aoti_torch_empty_strided(std::ssize(shape), shape.data(), strides.data(),
                                                         dtype, kind, device.index, &handle);
  return status == AOTI_TORCH_SUCCESS ? OptionalTensor(Tensor(handle)) : std::nullopt;
}

Tensor allocate(size_t bytes, Device device, std::string_view name) {
  const auto size = static_cast<int64_t>(bytes);
  if (OptionalTensor tensor = try_allocate({&size, 1}, aoti_torch_dtype_uint8(), device)) return *tensor;
  throw Error(Error::workspace, std::string(name), text("out of memory for ", bytes, " bytes"));
}

std::string unavailable(Device device) {
  std::string reason = why_unavailable(device);
#ifndef LOWMM_WITH_CUDA
  if (!reason.empty()) {
    reason +=
        ". For one that has, put the nvcc of CUDA 12.8 or later in PATH, and run `LOWMM_CUDA=ON pip install "
        "--force-reinstall --no-deps --no-cache-dir .` in lowmm's source";
  }
#endif
  return reason;
}

Call::Call(Device device, std::string_view name, int64_t max_sms) : device_(device) {
  context_.max_sms = saturated(max_sms);
  if (device.kind == Device::cpu) {
    context_.threads = static_cast<int>(torch::stable::get_num_threads());
    return;
  }
  if (const std::string reason = unavailable(device); !reason.empty())
    throw Error(Error::device, std::string(name), text("is on cuda:", device.index, ", but ", reason));
  context_.stream = current_stream(device.index);
}

const Context& Call::context(size_t workspace_bytes) {
  if (workspace_bytes > 0) {
    workspace_ = allocate(workspace_bytes, device_, "workspace");
    context_.workspace = {static_cast<std::byte*>(workspace_->data_ptr()), workspace_bytes};
  }
  return context_;
}

void rethrow(const Error& error) {
  // The library blames "device" where CUDA itself has failed.
  const bool failure = error.code == Error::workspace || error.argument == "device";
  const char* type = failure ? "RuntimeError" : error.code == Error::type ? "TypeError" : "ValueError";
  throw std::runtime_error(text("lowmm ", type, ": ", error.what()));
}

}  // namespace lowmm::bindings
