// What this build holds, and what of it runs here.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "lowmm/format.hpp"
#include "lowmm/view.hpp"

namespace lowmm {

std::string_view version();

// A pair of formats, named "A:W", or by one name where both are the same. "tf32" names FP32 under Math::tf32.
struct Kernel {
  Format a{};
  Format w{};
  Math math = Math::full;  // for GemmOptions

  static Kernel parse(std::string_view name);  // any pair; throws, listing the known names
  std::string name() const;

  friend bool operator==(const Kernel&, const Kernel&) = default;
};

struct TunedKernel {
  Kernel kernel;
  std::string_view family;
  bool representative;  // stands for its family in a default benchmark
};

// The pairs that have tuned paths. Every other pair gives the right result too.
std::span<const TunedKernel> tuned_kernels();

// A way to compute a GEMM. Its name is the first word of a plan's text.
struct Backend {
  std::string_view name;
  Device::Kind device;
  std::string_view summary;
};

std::span<const Backend> backends();

// Empty if it runs there; otherwise the reason, such as a missing driver or a build without CUDA.
std::string why_unavailable(Device device);
std::string why_unavailable(const Backend& backend, Device device);

}  // namespace lowmm
