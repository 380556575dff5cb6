// Chosen rows of a quantized matrix, as an embedding reads them.
#pragma once

#include "lowmm/context.hpp"
#include "lowmm/operand.hpp"
#include "lowmm/view.hpp"

namespace lowmm {

// Row t of `out` [T, K] gets what dequantize() gives for row rows[t] of `source` [N, K], which may be packed.
// `rows` is INT32 or INT64. A row outside [0, N) is refused on a CPU, and is all NaN on a GPU.
void dequantize_rows(const Operand& source, const View& rows, const MutableView& out,
                     const Context& context = {});

}  // namespace lowmm
