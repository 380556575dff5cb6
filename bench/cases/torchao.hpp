// The flags of torchao's bench_matmul.py, in our terms.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cases/shapes.hpp"

namespace lowmm::bench {

// Each is empty or 0 unless it was typed. The functions throw BadInput.
struct TorchaoFlags {
  std::string generator{};
  int limit = 0;
  std::optional<std::string> file{};
  std::string granularity{};
  std::string block_type{};

  bool given() const;
  std::vector<NamedShape> shapes(const ShapeFlags& sizes, Device::Kind device) const;

  // The kernel that is compared with BF16: the granularity's, or else the first of --kernels.
  std::string kernel(const std::vector<std::string>& typed) const;
  // All kernels that run, as --kernels would list them.
  std::vector<std::string> kernels(std::vector<std::string> typed, Device::Kind device) const;
};

}  // namespace lowmm::bench
