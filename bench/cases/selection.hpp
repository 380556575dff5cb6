// Which kernels a run measures, and from whom.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lowmm/registry.hpp"

namespace lowmm::bench {

inline constexpr std::string_view kOurProvider = "lowmm";

// "cublas" or "onednn".
std::string_view vendor_of(Device::Kind device);

// Whether the benchmark has a cuBLASLt kernel for this pair.
bool has_cublas_peer(const Kernel& kernel);

struct SelectedKernel {
  Kernel kernel;
  std::string name;
  std::vector<std::string> our_providers{};  // of "lowmm", "portable" and "naive"
  bool vendor = false;
  bool baseline = false;  // the vendor's, with which every other row is compared
};

// The meaning of --kernels. A kernel appears once, and the baseline first. Throws BadInput.
struct Selection {
  std::vector<SelectedKernel> kernels;
  bool vendor_required = false;  // it was asked for by its prefix
};
Selection select_kernels(const std::vector<std::string>& lists, Device::Kind device);

// The same for the quantizers.
std::vector<Format> select_formats(const std::vector<std::string>& lists);

}  // namespace lowmm::bench
