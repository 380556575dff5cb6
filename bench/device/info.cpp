#include "device/info.hpp"

#include <array>
#include <utility>

namespace lowmm::bench {

Peaks tensor_peaks(std::string_view gpu_name) {
  // The first match counts. An A100 multiplies FP8 operands on its 16-bit units.
  static constexpr std::array<std::pair<std::string_view, Peaks>, 6> kKnown{{
      {"NVIDIA H100 80GB HBM3", {989.4, 1978.9, 494.7, 66.9, 1978.9}},
      {"NVIDIA H100 PCIe", {756.5, 1513, 378, 51.2, 1513}},
      {"NVIDIA H100 NVL", {835.5, 1670.5, 417.5, 60, 1670.5}},
      {"NVIDIA H200 NVL", {835.5, 1670.5, 417.5, 60, 1670.5}},
      {"NVIDIA H200", {989.4, 1978.9, 494.7, 66.9, 1978.9}},
      {"NVIDIA A100", {312, 312, 156, 19.5, 624}},
  }};
  if (gpu_name.find("MIG") != std::string_view::npos) return {};
  for (const auto& [name, peaks] : kKnown) {
    if (gpu_name.starts_with(name)) return peaks;
  }
  return {};
}

std::string device_label(Device device) {
  return device.kind == Device::cpu ? "cpu" : "cuda:" + std::to_string(device.index);
}

}  // namespace lowmm::bench
