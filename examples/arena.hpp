// Memory for the examples.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <vector>

#include <lowmm/lowmm.hpp>

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

// Owns the memory behind lowmm's views. The host can access it on either device.
class Arena {
 public:
  explicit Arena(lowmm::Device device) : device_(device) {}

  std::span<std::byte> bytes(size_t count) {
    void* data = nullptr;
    if (device_.kind == lowmm::Device::cpu) {
      data = blocks_.emplace_back(operator new(count), [](void* block) { operator delete(block); }).get();
    } else if (count > 0) {
#ifdef WITH_CUDA
      if (cudaMallocManaged(&data, count) != cudaSuccess) throw std::bad_alloc();
      blocks_.emplace_back(data, cudaFree);
#endif
    }
    return {static_cast<std::byte*>(data), count};
  }

  lowmm::MutableView tensor(lowmm::DType type, const lowmm::Dims& shape) {
    return {.data = bytes(lowmm::dense_bytes(type, shape)).data(),
            .type = type,
            .shape = shape,
            .device = device_};
  }

 private:
  lowmm::Device device_;
  std::vector<std::shared_ptr<void>> blocks_;
};

// Allocates a quantized operand, for a format with FP32 scales and nothing else.
inline lowmm::MutableOperand quantized(Arena& arena, const lowmm::View& source, const lowmm::Format& format) {
  const lowmm::MutableOperand out{
      .data = arena.tensor(format.element, source.shape),
      .format = format,
      .scales = arena.tensor(lowmm::DType::f32, format.scale_shape(source.shape))};
  lowmm::quantize(source, out, {.workspace = arena.bytes(lowmm::quantize_workspace_bytes(source, format))});
  return out;
}

inline float* floats(const lowmm::MutableView& view) { return static_cast<float*>(view.data); }
