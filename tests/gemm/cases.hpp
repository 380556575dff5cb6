// The one list of GEMMs that every back end is checked on.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/draw.hpp"
#include "support/owned_operand.hpp"

namespace lowmm::test {

// What has no batch dimension although the output has one.
enum class Shared : uint8_t { nothing, a, w, scales, bias };

struct GemmCase {
  std::string kernel = "bf16";
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  int64_t batch = 0;  // 0: no batch dimension
  Shared shared = Shared::nothing;
  DType out_type = DType::bf16;
  DType bias_type = DType::none;
  bool accumulate = false;
  bool fast_accum = false;
  bool packed = false;
  bool constant = false;  // marks both operands
  int cap = 0;            // on SMs or threads
  Layout a{};
  Layout w{};
  Layout out{};
  Layout factors{};  // the scales and the bias
  ScaleTypes scale_types{};
};

std::string text(const GemmCase& problem);

// The list, by what its parts vary. Each part has cases that the Hopper kernels can take.
std::vector<GemmCase> size_cases();
std::vector<GemmCase> format_cases();
std::vector<GemmCase> epilogue_cases();
std::vector<GemmCase> layout_cases();
std::vector<GemmCase> batch_cases();
std::vector<GemmCase> many_wave_cases();
std::vector<GemmCase> every_plan_cases();
std::vector<GemmCase> aligned_scale_cases();  // block scales whose rows TMA can read, or just cannot
std::vector<GemmCase> typed_loop_cases();     // for the portable back end's typed main loop

// The formats beyond 16-bit and FP8.
std::vector<GemmCase> narrow_format_cases();
std::vector<GemmCase> in_narrow_formats(std::vector<GemmCase> cases);  // the same problems otherwise

// Each tuned narrow pair, aligned as the Hopper kernels want it, from one token to enough for a conversion.
std::vector<GemmCase> narrow_loop_cases();
std::vector<GemmCase> few_fp4_token_cases();  // which a Hopper kernel can upcast by itself

// What the general route rewrites, in chunks, or computes in parts of K.
std::vector<GemmCase> route_cases();

Format any_format(const Draw& draw);
Layout any_layout(const Draw& draw);  // mostly with aligned rows, which every back end takes
GemmCase any_gemm_case(const Draw& draw);

}  // namespace lowmm::test
