#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "cases/shapes.hpp"

namespace lowmm::bench {

using Sizes = std::vector<int64_t>;
using Layers = std::vector<std::pair<int64_t, int64_t>>;  // N and K

struct ShapeSet {
  std::string_view name;
  std::string_view summary;
  std::vector<Shape> shapes;
};

const std::vector<ShapeSet>& shape_sets();

// What a run measures when it is given no size.
std::vector<Shape> short_set(Device::Kind device);

// The dimensions of the set "fbgemm", which also stand in for a dimension that the command line leaves out.
struct DefaultDims {
  Sizes m{1, 4, 8, 16, 32, 64, 128, 2048, 4096, 8192, 16384};
  Sizes n{1280, 2304, 7168, 8192, 16384};
  Sizes k{1024, 3584, 8192, 16384};
};

Layers every_pair(const Sizes& n, const Sizes& k);
std::vector<Shape> multiply_out(const Sizes& m, const Layers& layers, const Sizes& batch = {1});

}  // namespace lowmm::bench
