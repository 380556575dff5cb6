// Which convolutions a run measures.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cases/shapes.hpp"
#include "lowmm/conv.hpp"

namespace lowmm::bench {

struct ConvSizes {
  using Three = std::array<int, 3>;  // along depth, height and width

  int64_t batch = 1;
  int64_t channels = 1;
  Three input{};
  int64_t filters = 1;
  Three window{3, 3, 3};
  Three stride{1, 1, 1};
  Three pad_before{1, 1, 1};
  Three pad_after = pad_before;
  Three dilation{1, 1, 1};

  Conv3d problem() const;    // with shapes and settings, but no types or data
  Shape gemm_shape() const;  // of the implicit GEMM

  // As the flags take them: one value if all three agree, or else DxHxW.
  std::string pad_text() const;
  static std::string text(const Three& values);

  friend auto operator<=>(const ConvSizes&, const ConvSizes&) = default;
};

struct NamedConv : ConvSizes {
  std::string name{};  // of a set's shape, or from a file; may be empty

  std::string label() const;  // the name, or else the sizes
};

struct ConvSet {
  std::string_view name;
  std::string_view summary;
  std::vector<NamedConv> shapes;
};

std::span<const ConvSet> conv_sets();

// The command line's words. Each list may be empty.
struct ConvShapeFlags {
  static constexpr std::string_view kSizeNames = "NDHWCKTRS";

  std::vector<std::string> sets{};
  std::array<std::vector<std::string>, kSizeNames.size()> sizes{};
  std::vector<std::string> pad{};
  std::vector<std::string> stride{};
  std::vector<std::string> dilation{};

  bool gives_sizes() const;
};

// Each shape once. Throws BadInput, also for one that is no valid convolution.
std::vector<NamedConv> conv_shapes(const ConvShapeFlags& flags, Device::Kind device);

}  // namespace lowmm::bench
