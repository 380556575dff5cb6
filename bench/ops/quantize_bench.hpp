// `lowmm bench quantize`, one shape at a time.
#pragma once

#include <span>

#include "lowmm/format.hpp"
#include "timing/runner.hpp"

namespace lowmm::bench {

// Times each format's quantizer on BF16 input, beside a copy that reads and writes as many bytes in all.
// With `given_global_scale`, a format that has one is handed it, found outside the time.
void run_quantizers(Machine& machine, Runner& runner, const Shape& shape, std::span<const Format> formats,
                    bool given_global_scale);

}  // namespace lowmm::bench
