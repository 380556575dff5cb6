#include <array>
#include <string>

#include "lowmm/conv.hpp"
#include "lowmm/error.hpp"

namespace lowmm {
namespace {

constexpr auto kBackends = std::to_array<Backend>({
    {"implicit", Device::cuda, "Hopper: the GEMM pipeline, with TMA gathering the windows"},
    {"halo", Device::cuda, "Hopper: the same pipeline, loading a pixel once for the taps of a frame"},
    {"pointwise", Device::cuda, "Hopper: a 1x1x1 filter as one GEMM"},
    {"fp4", Device::cuda, "Hopper: fake-quantizes long blocks of an FP32 input in registers"},
    {"im2col", Device::cuda,
     "writes a chunk of the windows, fake-quantized under FP4, and runs a GEMM on it"},
    {"portable", Device::cuda, "mma.sync tensor cores on sm_80 and later, loading windows from the input"},
    {"blocked", Device::cpu, "the blocked SIMD microkernel, whose packing step gathers the windows"},
    {"reference", Device::cpu, "plain FP64 loops"},
});

}  // namespace

std::span<const Conv3dKernel> conv3d_kernels() {
  static const auto kKernels = [] {
    const Format f32{DType::f32};
    const Format tensor = Format::parse("fp8_tensor");
    return std::to_array<Conv3dKernel>({
        {"bf16", {DType::bf16}, {DType::bf16}},
        {"fp16", {DType::f16}, {DType::f16}},
        {"fp8_tensor", tensor, tensor},
        {"fp8_tensor:fp8_row", tensor, Format::parse("fp8_row")},
        {"fp32_as_bf16", f32, f32, false, true},
        {"fp32_as_fp4", f32, f32, true},
        {"tf32", f32, f32},
    });
  }();
  return kKernels;
}

Conv3dKernel Conv3dKernel::parse(std::string_view name) {
  std::string known;
  for (const Conv3dKernel& kernel : conv3d_kernels()) {
    if (kernel.name == name) return kernel;
    known.append(known.empty() ? "" : ", ").append(kernel.name);
  }
  throw Error(Error::value, "kernel",
              "'" + std::string(name) + "' is no convolution kernel; they are " + known);
}

std::span<const Backend> conv3d_backends() { return kBackends; }

}  // namespace lowmm
