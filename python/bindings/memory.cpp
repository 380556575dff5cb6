#include "memory.hpp"

#include <algorithm>
#include <lowmm/error.hpp>
#include <vector>

#include "text.hpp"

namespace lowmm::bindings {
namespace {

int32_t device_type(Device device) {
  return device.kind == Device::cuda ? aoti_torch_device_type_cuda() : aoti_torch_device_type_cpu();
}

// A uint8 tensor over `data` with the view's layout, and one more dimension for the bytes of an element.
Tensor as_bytes(const View& view, void* data) {
  const int64_t element_bytes = bit_width(view.type) / 8;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  for (size_t dim = 0; dim < view.shape.size(); ++dim) {
    shape.push_back(view.strides[dim] == 0 ? 1 : view.shape[dim]);  // copy_ refuses a broadcast target
    strides.push_back(view.strides[dim] * element_bytes);
  }
  shape.push_back(element_bytes);
  strides.push_back(1);
  AtenTensorHandle handle = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_create_tensor_from_blob(
      data, std::ssize(shape), shape.data(), strides.data(), 0, aoti_torch_dtype_uint8(),
      device_type(view.device), view.device.index, &handle));
  return Tensor(handle);
}

}  // namespace

OptionalTensor try_allocate(std::span<const int64_t> shape, int32_t dtype, Device device) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * std::max<int64_t>(shape[axis], 1);
  AtenTensorHandle handle = nullptr;
  const AOTITorchError status = aoti_torch_empty_strided(std::ssize(shape), shape.data(), strides.data(),
                                                         dtype, device_type(device), device.index, &handle);
  return status == AOTI_TORCH_SUCCESS ? OptionalTensor(Tensor(handle)) : std::nullopt;
}

OptionalTensor try_allocate(size_t bytes, Device device) {
  const auto size = static_cast<int64_t>(bytes);
  return try_allocate({&size, 1}, aoti_torch_dtype_uint8(), device);
}

void out_of_memory(size_t bytes, Device device, std::string_view name) {
  const std::string where = device.kind == Device::cuda ? text("cuda:", device.index) : "cpu";
  throw Error(Error::workspace, std::string(name), text("out of memory for ", bytes, " bytes on ", where));
}

Tensor allocate(size_t bytes, Device device, std::string_view name) {
  if (OptionalTensor tensor = try_allocate(bytes, device)) return *tensor;
  out_of_memory(bytes, device, name);
}

size_t span_bytes(const View& view) {
  int64_t elements = 1;
  for (size_t dim = 0; dim < view.shape.size(); ++dim) elements += (view.shape[dim] - 1) * view.strides[dim];
  return elements * bit_width(view.type) / 8;
}

void copy_bytewise(const MutableView& source, void* target) {
  TORCH_ERROR_CODE_CHECK(aoti_torch_copy_(as_bytes(source, target).get(), as_bytes(source, source.data).get(),
                                          /*non_blocking=*/0));
}

}  // namespace lowmm::bindings
