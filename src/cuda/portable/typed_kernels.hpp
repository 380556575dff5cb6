// The kernels with the typed main loop.
#pragma once

#include "core/problem.hpp"
#include "cuda/portable/row_groups.hpp"
#include "cuda/portable/typed_operand.hpp"
#include "cuda/portable/work.hpp"

namespace lowmm::cuda::portable {

struct TypedParameters {
  TypedOperand a;
  TypedOperand w;
  Work work;
  core::Output out;
  bool vector_stores;  // the output's rows are contiguous and aligned to 4 elements, and none is redirected
  RowGroups groups{};  // where present, they take the place of `work`
};

using TypedKernel = void (*)(TypedParameters);

// `tile` is an index in planning::kTypedTiles.
TypedKernel typed_kernel_for(DType element, int tile);
TypedKernel typed_fp8_kernel_for(int tile);  // built from sm_89 on

}  // namespace lowmm::cuda::portable
