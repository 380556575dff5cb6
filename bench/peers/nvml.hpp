// Clocks and throttling, read through NVIDIA's management library. Without it every answer is empty.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "device/info.hpp"
#include "peers/shared_library.hpp"

namespace lowmm::bench {

class Nvml {
 public:
  explicit Nvml(const std::string& pci_bus_id);

  std::string driver_version() const;
  int power_limit_watts() const;
  Clocks clocks();  // at most 50 ms old: a reading can take longer than a whole measurement

 private:
  // NVML's header is not part of every toolkit, so the callers spell out the argument types.
  template <class... Arguments>
  bool call(const char* name, Arguments... arguments) const {
    auto* function = library_ ? library_->find<int(Arguments...)>(name) : nullptr;
    return function != nullptr && function(arguments...) == 0;
  }

  std::optional<SharedLibrary> library_;
  void* device_ = nullptr;
  Clocks latest_;
  std::chrono::steady_clock::time_point read_at_;
};

// The names of those of Clocks::throttle_reasons that slow a busy GPU.
std::vector<std::string_view> throttle_names(uint64_t reasons);

}  // namespace lowmm::bench
