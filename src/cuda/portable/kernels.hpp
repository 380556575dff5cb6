// The portable kernels. The two families compile side by side.
#pragma once

#include "core/problem.hpp"
#include "cuda/portable/operand_panel.hpp"
#include "cuda/portable/row_groups.hpp"
#include "cuda/portable/work.hpp"
#include "plan/portable_layout.hpp"

namespace lowmm::cuda::portable {

struct Parameters {
  Operands operands;
  Work work;
  core::Output out;
  RowGroups groups{};  // where present, they take the place of `work`
};

Operands operands_of(const core::GemmProblem& problem, const planning::GemmTraits& traits,
                     const planning::PortableTile& tile);

using KernelFunction = void (*)(Parameters);

// `tile` is an index in planning::kPortableTiles, of a tile of that family.
KernelFunction panel_kernel(planning::PortableArithmetic arithmetic, int tile);
KernelFunction atom_kernel(DType tokens, const Format& weights, int tile);

}  // namespace lowmm::cuda::portable
