#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "lowmm/format.hpp"
#include "support/owned_operand.hpp"

namespace lowmm::test {

struct QuantizeCase {
  enum Values : uint8_t {
    ordinary,  // rows of very different sizes, with a few outliers
    zeros,     // of both signs: whole rows, whole groups and single ones
    all_zero,
    non_finite,  // a few NaNs and infinities among ordinary values
    tiny,        // subnormal, or below the least amax
    huge,
    scale_edges,  // each block's amax is on or beside a value at which an MX scale steps
    boundaries,   // of the element type's rounding, which a scale of 1 passes on as they are
  };
  enum Option : uint8_t { search, scale_ub, one_scale, block_scales };  // NVFP4's given scales are global

  Format format;
  Dims shape;
  DType source_type = DType::bf16;
  Values values = ordinary;
  Option option = search;
  Layout source{};
  OperandLayout out{};
  int cap = 0;  // on SMs or threads
  ScaleRounding rounding = ScaleRounding::rceil;
  Int4Rule int4_rule = Int4Rule::amax_over_7;
};

std::string text(const QuantizeCase& problem);
std::vector<QuantizeCase> quantize_cases();

// A case's tensors on a device. Both devices get the same values.
struct QuantizeRig {
  QuantizeRig(const QuantizeCase& problem, Device device);

  Tensor source;
  OwnedOperand out;
  Tensor option;  // scale_ub, or the given scales
  QuantizeOptions options;
};

}  // namespace lowmm::test
