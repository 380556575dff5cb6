// Memory from torch's allocator. It reuses a freed block only for later work on the same stream, so a
// temporary tensor may be freed as soon as its kernels are launched.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <lowmm/view.hpp>
#include <optional>
#include <span>
#include <string_view>

namespace lowmm::bindings {

using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;

// A contiguous tensor, or nothing if memory has run out. `dtype` is one of the stable ABI's.
OptionalTensor try_allocate(std::span<const int64_t> shape, int32_t dtype, Device device);
OptionalTensor try_allocate(size_t bytes, Device device);

// Throws the error that Python raises as torch.OutOfMemoryError.
[[noreturn]] void out_of_memory(size_t bytes, Device device, std::string_view name);
Tensor allocate(size_t bytes, Device device, std::string_view name);

// The bytes from a view's first element to the end of its last. Its elements are whole bytes.
size_t span_bytes(const View& view);

// Copies the elements of `source` to the same offsets from `target`. Neither address need be aligned.
void copy_bytewise(const MutableView& source, void* target);

}  // namespace lowmm::bindings
