// quantize() for a source that is MN-major.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/problem.hpp"
#include "lowmm/context.hpp"

namespace lowmm::cuda {

// The workspace that quantize_mn_major() takes ahead of the quantizer's own, or 0 where it does not pay.
size_t transposing_bytes(const core::Array& source, const Format& format, int64_t batch, int64_t rows,
                         int64_t k);

void quantize_mn_major(const core::QuantizeProblem& problem, const Context& context);

}  // namespace lowmm::cuda
