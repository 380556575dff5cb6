#include "device/info.hpp"

#include <array>
#include <utility>

namespace lowmm::bench {

Peaks tensor_peaks(std::string_view gpu_name) {
  // An A100 multiplies FP8 operands on its 16-bit units. GeForce cards halve their rate for FP32
  // accumulation.
  static constexpr std::array<std::pair<std::string_view, Peaks>, 10> kKnown{{
      {"NVIDIA H100 80GB HBM3", {989.4, 1978.9, 494.7, 66.9, 1978.9}},
      {"NVIDIA H100 PCIe", {756.5, 1513, 378, 51.2, 1513}},
      {"NVIDIA H100 NVL", {835.5, 1670.5, 417.5, 60, 1670.5}},
      {"NVIDIA H200 NVL", {835.5, 1670.5, 417.5, 60, 1670.5}},
      {"NVIDIA H200", {989.4, 1978.9, 494.7, 66.9, 1978.9}},
      {"NVIDIA A100", {312, 312, 156, 19.5, 624}},
      {"NVIDIA B200", {2250, 4500, 1125, 75, 4500, 0, 9000}},
      {"NVIDIA L40S", {362, 733, 183, 91.6, 733}},
      {"NVIDIA GeForce RTX 4090", {165.2, 330.3, 82.6, 82.6, 660.6}},
      {"NVIDIA GeForce RTX 5090", {209.5, 419, 104.8, 104.8, 838, 0, 1676}},
  }};
  if (gpu_name.find("MIG") != std::string_view::npos) return {};
  for (const auto& [name, peaks] : kKnown) {
    // All forms of the A100 have the same rates. Elsewhere a longer name, such as "4090 D", is another chip.
    const bool is_a100 = name.ends_with("A100") && gpu_name.starts_with(name) &&
                         gpu_name.substr(name.size()).find_first_of(" -") == 0;
    if (gpu_name == name || is_a100) return peaks;
  }
  return {};
}

std::string device_label(Device device) {
  return device.kind == Device::cpu ? "cpu" : "cuda:" + std::to_string(device.index);
}

}  // namespace lowmm::bench
