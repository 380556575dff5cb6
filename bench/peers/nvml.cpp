#include "peers/nvml.hpp"

#include <array>
#include <utility>

#include "errors.hpp"

namespace lowmm::bench {

Nvml::Nvml(const std::string& pci_bus_id) {
  try {
    library_ = SharedLibrary{"libnvidia-ml.so.1"};
  } catch (const Unsupported&) {
    return;
  }
  if (!call("nvmlInit_v2") || !call("nvmlDeviceGetHandleByPciBusId_v2", pci_bus_id.c_str(), &device_)) {
    library_.reset();
  }
}

std::string Nvml::driver_version() const {
  std::array<char, 96> text{};
  call("nvmlSystemGetDriverVersion", text.data(), static_cast<unsigned>(text.size()));
  return text.data();
}

int Nvml::power_limit_watts() const {
  unsigned milliwatts = 0;
  call("nvmlDeviceGetEnforcedPowerLimit", device_, &milliwatts);
  return static_cast<int>(milliwatts / 1000);
}

Clocks Nvml::clocks() {
  if (std::chrono::steady_clock::now() - read_at_ < std::chrono::milliseconds(50)) return latest_;
  const auto megahertz = [this](int domain) {
    unsigned value = 0;
    call("nvmlDeviceGetClockInfo", device_, domain, &value);
    return static_cast<int>(value);
  };
  constexpr int kSmDomain = 1;
  constexpr int kMemoryDomain = 2;
  latest_ = {megahertz(kSmDomain), megahertz(kMemoryDomain)};
  if (!call("nvmlDeviceGetCurrentClocksEventReasons", device_, &latest_.throttle_reasons)) {
    call("nvmlDeviceGetCurrentClocksThrottleReasons", device_, &latest_.throttle_reasons);  // its older name
  }
  read_at_ = std::chrono::steady_clock::now();
  return latest_;
}

std::vector<std::string_view> throttle_names(uint64_t reasons) {
  static constexpr std::array<std::pair<uint64_t, std::string_view>, 7> kNames{{
      {0x02, "application_clocks"},
      {0x04, "power_cap"},
      {0x08, "hardware_slowdown"},
      {0x10, "sync_boost"},
      {0x20, "software_thermal"},
      {0x40, "hardware_thermal"},
      {0x80, "power_brake"},
  }};
  std::vector<std::string_view> names;
  for (const auto& [bit, name] : kNames) {
    if ((reasons & bit) != 0) names.push_back(name);
  }
  return names;
}

}  // namespace lowmm::bench
