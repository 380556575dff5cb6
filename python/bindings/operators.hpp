// What the operators of torch.ops.lowmm share. All but pack and linear write into tensors that Python has
// allocated, so the rules for shapes are written once and those operators share one fake kernel. Each has one
// kernel for every device, so that a device which this build lacks gets our message.
#pragma once

#include "boxing.hpp"
#include "call.hpp"

namespace lowmm::bindings {

// The bits of `flags` are those of lowmm/_gemm.py and lowmm/_native.py.
inline constexpr int64_t kAsRows = 8;
inline constexpr int64_t kInterleaved = 16;
inline constexpr int64_t kAsBf16 = 32;
inline constexpr int kResultTypeShift = 6;
inline constexpr int kActivationShift = 8;

inline GemmOptions options_of(Arguments& args, const OptionalTensor& bias, int64_t flags) {
  return {.bias = args.input(bias, "bias"),
          .accumulate = (flags & 1) != 0,
          .fast_accum = (flags & 2) != 0,
          .math = (flags & 4) != 0 ? Math::tf32 : Math::full};
}

}  // namespace lowmm::bindings
