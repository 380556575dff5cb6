// Which kernels a run measures, and from which providers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lowmm/registry.hpp"

namespace lowmm::bench {

inline constexpr std::string_view kOurProvider = "lowmm";

// "cublas" or "onednn".
std::string_view vendor_of(Device::Kind device);

// Whether the benchmark has a cuBLASLt kernel for this pair.
bool has_cublas_peer(const Kernel& kernel);

// MXFP8 or NVFP4 on both operands, which cuBLASLt has from Blackwell on.
bool is_native_from_blackwell(const Kernel& kernel);

struct SelectedKernel {
  Kernel kernel;
  std::string name;
  std::vector<std::string> our_providers{};  // of "lowmm", "portable" and "naive"
  bool vendor = false;
  bool baseline = false;          // the vendor's, with which every other row is compared
  bool vendor_if_native = false;  // MXFP8 and NVFP4, which the vendor has only on some GPUs
  std::string group_layout{};     // that a grouped operator's name asks for; otherwise empty
  std::vector<std::pair<std::string, std::string>> aliases{};  // a provider, and a word that asked for it

  std::vector<std::string> aliases_for(std::string_view provider) const;  // for Result::aliases
};

// The meaning of --kernels. A kernel appears once in each group layout, and the baseline first. Throws
// BadInput.
struct Selection {
  std::vector<SelectedKernel> kernels;
  bool vendor_required = false;  // it was asked for by its prefix
};

// One name stands for both operands. For a model, as in quantize_model(), an INT4 name is the weights' alone.
enum class KernelNames : uint8_t { of_gemms, of_models };

Selection select_kernels(const std::vector<std::string>& lists, Device::Kind device,
                         KernelNames names = KernelNames::of_gemms);

// The name under which quantize_model() gives this pair of formats.
std::string model_kernel_name(const Kernel& kernel);

// Throws BadInput if a grouped operator was named.
void require_ungrouped(const Selection& selection);

// The meaning of --kernels for `bench quantize`.
std::vector<Format> select_formats(const std::vector<std::string>& lists);

}  // namespace lowmm::bench
