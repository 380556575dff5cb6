// A launch that rewrites operands into the workspace, in a form that a Hopper kernel takes.
#pragma once

#include <cstdint>

#include "lowmm/format.hpp"
#include "plan/hopper_launch.hpp"

namespace lowmm::planning {

inline constexpr int kRowwiseFlags = 512;  // bytes that open the workspace, one per CTA of mx_to_rowwise

// Dense rows in the workspace. The offsets count bytes.
struct Converted {
  Format format;  // with no element type where the operand stays as it is
  int64_t matrices = 1;
  int64_t k = 0;
  int64_t pitch = 0;  // in elements
  int64_t elements_at = 0;
  int64_t scales_at = 0;

  constexpr bool present() const { return format.element != DType::none; }

  friend bool operator==(const Converted&, const Converted&) = default;
};

struct ConvertLaunch {
  enum Kind : uint8_t {
    upcast,         // MXFP4 or NVFP4 to BF16, exactly; the tokens get one scale for all that is left out
    mx_to_rowwise,  // MXFP8 or MXFP4 to FP8 with a scale for each row; it flags scales that are too far apart
    recode,         // packed int4_g128 weights to fp8_group, exactly
    split_bf16x3,   // FP32 tokens to [stage][part][128] of BF16, the least part first
    dequantize,     // weights to the type of 16-bit tokens
  };

  Kind kind = upcast;
  Converted a;
  Converted w;
  int64_t bytes = 0;  // of the workspace
  LaunchCondition condition = LaunchCondition::always;

  friend bool operator==(const ConvertLaunch&, const ConvertLaunch&) = default;
};

}  // namespace lowmm::planning
