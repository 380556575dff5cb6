#include "lowmm/registry.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "core/format_table.hpp"
#include "cuda/cuda.hpp"

namespace lowmm {
namespace {

constexpr auto kBackends = std::to_array<Backend>({
    {"tiled", Device::cuda, "Hopper: a persistent TMA and wgmma pipeline, for large M"},
    {"streaming", Device::cuda, "Hopper: every SM streams its share of the weights once, for small M"},
    {"skinny", Device::cuda,
     "sm_80 and later: one CTA on each SM takes whole rows of the weights, for M up to 8"},
    {"portable", Device::cuda,
     "mma.sync tensor cores on sm_80 and later, for any shape, stride or alignment"},
    {"naive", Device::cuda, "one thread for each output, as a baseline"},
    {"blocked", Device::cpu, "a blocked SIMD microkernel on all cores"},
    {"dot", Device::cpu, "dequantizes and multiplies in one pass, for tiny M"},
    {"reference", Device::cpu, "plain FP64 loops"},
});

constexpr std::array<std::string_view, 2> kHopperBackends{"tiled", "streaming"};

// FP32 storage under Math::tf32, which only a kernel's name can ask for.
constexpr std::string_view kTf32 = "tf32";

std::vector<TunedKernel> list_tuned_kernels() {
  std::vector<TunedKernel> kernels;
  // The first kernel of a family is its representative.
  const auto add = [&kernels](std::string_view family, const std::string& prefix,
                              std::initializer_list<const char*> names) {
    for (const char* name : names) {
      kernels.push_back(
          {Kernel::parse(prefix + name), family, kernels.empty() || kernels.back().family != family});
    }
  };
  add("plain", "", {"bf16", "fp16", "tf32", "fp32"});
  add("8-bit", "",
      {"fp8_row", "fp8_tensor", "fp8_group:fp8_block", "fp8_group", "fp8_block", "e5m2_tensor",
       "e5m2_tensor:fp8_tensor", "fp8_tensor:e5m2_tensor", "e5m2_row", "e5m2_row:fp8_row", "fp8_row:e5m2_row",
       "int8_tensor", "int8_row"});
  for (const char* activations : {"bf16:", "fp16:"}) {
    add("weight-only", activations,
        {"int4_g128", "int4_g64", "int4_g32", "int4_row", "int4z_g128", "int4z_g64", "int4z_g32", "int4z_row",
         "mxfp4", "nvfp4", "int8_row", "fp8_tensor", "fp8_row", "fp8_block"});
  }
  add("weight-only", "fp32:", {"int4_g128"});
  add("8-by-4", "fp8_row:", {"int4_g128", "int4z_g128", "mxfp4"});
  add("8-by-4", "fp8_group:", {"int4_g128", "mxfp4"});
  add("microscaled", "", {"mxfp8", "mxfp4", "nvfp4"});
  return kernels;
}

}  // namespace

std::string_view version() { return LOWMM_VERSION; }

Kernel Kernel::parse(std::string_view name) {
  Kernel kernel;
  const auto operand = [&kernel](std::string_view word) {
    if (word != kTf32) return core::parse_format(word, "kernel");
    kernel.math = Math::tf32;
    return Format{DType::f32};
  };
  const size_t colon = name.find(':');
  kernel.a = operand(name.substr(0, colon));
  kernel.w = colon == std::string_view::npos ? kernel.a : operand(name.substr(colon + 1));
  return kernel;
}

std::string Kernel::name() const {
  const auto operand = [this](const Format& format) {
    return math == Math::tf32 && format.element == DType::f32 ? kTf32 : format.name();
  };
  std::string text(operand(a));
  if (w != a) text.append(":").append(operand(w));
  return text;
}

std::span<const TunedKernel> tuned_kernels() {
  static const std::vector<TunedKernel> kKernels = list_tuned_kernels();
  return kKernels;
}

std::span<const Backend> backends() { return kBackends; }

std::string why_unavailable(Device device) {
  if (device.kind == Device::cuda) return cuda::why_unavailable(device.index);
  return device == Device{} ? "" : "the only CPU device has the index 0";
}

std::string why_unavailable(const Backend& backend, Device device) {
  if (backend.device != device.kind)
    return backend.device == Device::cpu ? "it runs on the CPU" : "it needs a GPU";
  std::string reason = why_unavailable(device);
  if (reason.empty() && std::ranges::count(kHopperBackends, backend.name) > 0 &&
      !cuda::device_model(device.index, 0).has(planning::BackendId::hopper)) {
    return "it needs a Hopper GPU (sm_90), and a driver that is not forced to compile from PTX";
  }
  return reason;
}

}  // namespace lowmm
