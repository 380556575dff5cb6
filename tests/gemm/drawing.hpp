// What the lists of GEMM cases are drawn with.
#pragma once

#include <string>
#include <vector>

#include "gemm/cases.hpp"
#include "lowmm/registry.hpp"
#include "support/random.hpp"

namespace lowmm::test {

struct Shape {
  int64_t m;
  int64_t n;
  int64_t k;
  int cap = 0;
};

// The options that should not matter to what a case is about are drawn, so that they meet everything.
GemmCase drawn(Random& random, const std::string& kernel, const Shape& shape);

ScaleTypes any_scale_types(Random& random);

// Whether either format is neither 16-bit nor FP8.
bool is_narrow(const Kernel& kernel);

// One case for each M up to 17.
void add_small_m(std::vector<GemmCase>& cases, const std::string& kernel, Random& random);

}  // namespace lowmm::test
