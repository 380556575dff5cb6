// A linear layer in FP8: the weights are quantized and packed once, and the activations for each call.
// It runs on the CPU, and then on the GPU if there is one.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <iostream>
#include <numeric>
#include <random>

#include <lowmm/lowmm.hpp>

#include "arena.hpp"

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace {

using lowmm::Device;
using lowmm::DType;

// The relative L2 distance of y from x w^T.
double error_of(const lowmm::MutableView& y, const lowmm::MutableView& x, const lowmm::MutableView& w) {
  const int64_t n = w.shape[0];
  const int64_t k = w.shape[1];
  double error = 0;
  double size = 0;
  for (int64_t i = 0; i < x.shape[0] * n; ++i) {
    const float* row = floats(x) + i / n * k;
    const double exact = std::inner_product(row, row + k, floats(w) + i % n * k, 0.0);
    error += std::pow(floats(y)[i] - exact, 2);
    size += exact * exact;
  }
  return std::sqrt(error / size);
}

bool run(Device device) {
  constexpr int64_t kTokens = 16;
  constexpr int64_t kOutputs = 512;
  constexpr int64_t kInputs = 1024;
  Arena arena(device);
  const lowmm::MutableView x = arena.tensor(DType::f32, {kTokens, kInputs});
  const lowmm::MutableView w = arena.tensor(DType::f32, {kOutputs, kInputs});
  const lowmm::MutableView y = arena.tensor(DType::f32, {kTokens, kOutputs});
  auto draw = [engine = std::mt19937(1), normal = std::normal_distribution<float>()]() mutable {
    return normal(engine);
  };
  std::generate_n(floats(x), kTokens * kInputs, std::ref(draw));
  std::generate_n(floats(w), kOutputs * kInputs, std::ref(draw));

  // Once for each layer.
  const lowmm::Format fp8 = lowmm::Format::parse("fp8_row");
  const lowmm::Operand plain = quantized(arena, w, fp8);
  const lowmm::Operand packed = lowmm::pack(plain, fp8, arena.bytes(lowmm::packed_bytes(plain, fp8)));

  // For each call.
  const lowmm::Gemm layer{.a = quantized(arena, x, fp8), .w = packed, .out = y};
  lowmm::gemm(layer, {.workspace = arena.bytes(lowmm::workspace_bytes(layer))});
#ifdef WITH_CUDA
  if (device.kind == Device::cuda && cudaDeviceSynchronize() != cudaSuccess) return false;
#endif

  const double error = error_of(y, x, w);
  std::cout << (device.kind == Device::cpu ? "CPU" : "GPU") << ": FP8 is " << 100 * error
            << "% from FP32, by the plan '" << lowmm::plan(layer).describe() << "'\n";
  return error < 0.05;  // E4M3 keeps four bits of each operand
}

}  // namespace

int main() {
  bool right = run({Device::cpu});
#ifdef WITH_CUDA
  if (lowmm::why_unavailable(Device{Device::cuda}).empty()) right = run({Device::cuda}) && right;
#endif
  return right ? 0 : 1;
}
