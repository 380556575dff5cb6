// What a rewritten operand is, and where it lies in the workspace.
#pragma once

#include <cstdint>

#include "plan/route_launches.hpp"
#include "plan/traits.hpp"
#include "plan/workspace.hpp"

namespace lowmm::planning {

// Whether a format's outer scale stays apart from its rewritten values, for the epilogue to apply. What is
// left is then exact in 16 bits.
constexpr bool keeps_outer_scale(const Format& format) {
  return format.global || (core::element_bits(format.element) == 8 && format.block_k == 0);
}

inline bool divides_k(const GemmTraits& traits) { return traits.groups && traits.groups->axis == Groups::k; }

OperandTraits rewritten(const OperandTraits& operand, const Rewrite& how);

// One operand's chunk. The offsets count bytes.
struct RewrittenLayout {
  int64_t matrices = 0;
  int64_t pitch = 0;            // elements from one row to the next, or if it is transposed, one column
  int64_t matrix_elements = 0;  // with the padding
  int64_t elements_at = 0;
  int64_t scales_at = 0;
};

struct RewriteLayout {
  RewrittenLayout a;
  RewrittenLayout w;
  RewrittenLayout out;
  int64_t group_values_at = 0;  // of groups of K, where the terms of split operands lengthen them
  WorkspaceLayout workspace;
};

// Of a full chunk. A short one lies in the same place.
RewriteLayout layout_of(const RewriteLaunch& launch, const GemmTraits& traits);

}  // namespace lowmm::planning
