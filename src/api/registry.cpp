#include "lowmm/registry.hpp"

#include <algorithm>
#include <array>

#include "core/format_table.hpp"
#include "cuda/cuda.hpp"

namespace lowmm {
namespace {

constexpr auto kBackends = std::to_array<Backend>({
    {"tiled", Device::cuda, "Hopper: a persistent TMA and wgmma pipeline, for large M"},
    {"streaming", Device::cuda, "Hopper: every SM streams its share of the weights once, for small M"},
    {"portable", Device::cuda,
     "mma.sync tensor cores on sm_80 and later, for any shape, stride or alignment"},
    {"naive", Device::cuda, "one thread for each output, as a baseline"},
    {"blocked", Device::cpu, "a blocked SIMD microkernel on all cores"},
    {"dot", Device::cpu, "decodes and multiplies in one pass, for tiny M"},
    {"reference", Device::cpu, "plain FP64 loops"},
});

constexpr std::array<std::string_view, 2> kHopperBackends{"tiled", "streaming"};

}  // namespace

std::string_view version() { return LOWMM_VERSION; }

Kernel Kernel::parse(std::string_view name) {
  const size_t colon = name.find(':');
  const Format a = core::parse_format(name.substr(0, colon), "kernel");
  return {a, colon == std::string_view::npos ? a : core::parse_format(name.substr(colon + 1), "kernel")};
}

std::string Kernel::name() const {
  std::string text(a.name());
  if (w != a) text.append(":").append(w.name());
  return text;
}

std::span<const TunedKernel> tuned_kernels() {
  static const auto kKernels = std::to_array<TunedKernel>({
      {Kernel::parse("bf16"), "plain", true},
      {Kernel::parse("fp16"), "plain", false},
      {Kernel::parse("fp8_tensor"), "8-bit", false},
      {Kernel::parse("fp8_row"), "8-bit", true},
      {Kernel::parse("fp8_group:fp8_block"), "8-bit", false},
      {Kernel::parse("fp8_block"), "8-bit", false},
      {Kernel::parse("e5m2_tensor"), "8-bit", false},
      {Kernel::parse("e5m2_tensor:fp8_tensor"), "8-bit", false},
      {Kernel::parse("fp8_tensor:e5m2_tensor"), "8-bit", false},
      {Kernel::parse("e5m2_row"), "8-bit", false},
      {Kernel::parse("e5m2_row:fp8_row"), "8-bit", false},
      {Kernel::parse("fp8_row:e5m2_row"), "8-bit", false},
  });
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
      !cuda::device_model(device.index, 0).hopper_kernels) {
    return "it needs a Hopper GPU (sm_90), and a driver that is not forced to compile from PTX";
  }
  return reason;
}

}  // namespace lowmm
