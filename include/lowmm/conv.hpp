// Cross-correlation in three dimensions, as torch.nn.functional.conv3d computes it. docs/conv3d.md has more.
// A shape is always [N, C, D, H, W], and the strides give the layout: none for NCDHW, or ndhwc_strides().
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "lowmm/context.hpp"
#include "lowmm/operand.hpp"
#include "lowmm/plan.hpp"
#include "lowmm/quantize.hpp"
#include "lowmm/registry.hpp"
#include "lowmm/view.hpp"

namespace lowmm {

struct Conv3dOptions {
  View bias{};              // [K]; FP32, BF16 or FP16
  bool accumulate = false;  // add to what `out` holds
  bool fast_accum = false;  // let FP8 accumulate in the tensor core, which keeps fewer bits
  int fp4_block_size = 0;   // 16, 32, 64, 128 or 256 fake-quantizes each window of x to FP4
  View act_amax{};          // for FP4 alone: one FP32 value, on the operands' device
  bool as_bf16 = false;     // round FP32 operands to BF16, which is about twice as fast
  // Added before the one rounding. It is `out` itself, or lies apart with the same shape, type and strides,
  // at a distance of a multiple of 16 bytes. Not with `accumulate`.
  View residual{};
};

// FP32 goes with FP32 or BF16, and a GPU rounds it to TF32. FP16 goes with FP16, and fp8_tensor with an
// fp8_tensor or fp8_row filter. Under FP4, each operand may be FP32, BF16 or FP16, and the GEMM multiplies
// BF16 values.
struct Conv3d {
  Operand x{};                         // [N, C, D, H, W]
  Operand filter{};                    // [K, C, T, R, S], plain or from pack_filter()
  MutableView out{};                   // of conv3d_output_shape(); FP32, BF16 or FP16
  std::array<int, 3> stride{1, 1, 1};  // these four run along D, H and W
  std::array<int, 3> dilation{1, 1, 1};
  std::array<int, 3> pad_before{};
  std::array<int, 3> pad_after{};
  Conv3dOptions options{};
  int groups = 1;  // any other value is refused
};

// The strides of a dense tensor of this shape whose channels run fastest.
Dims ndhwc_strides(const Dims& shape);

// Checks only the shapes of x and the filter, and the window's settings.
Dims conv3d_output_shape(const Conv3d& problem);

using Conv3dPlan = Plan;

// As plan() and plans(). Null data is allowed, and counts as aligned.
Conv3dPlan conv3d_plan(const Conv3d& problem, std::string_view force = {}, const Context& context = {});
std::vector<Conv3dPlan> conv3d_plans(const Conv3d& problem, const Context& context = {});

// What conv3d() needs when it is given no plan, on a CPU too. A misaligned x or filter can need more.
size_t conv3d_workspace_bytes(const Conv3d& problem, const Context& context = {});

void conv3d(const Conv3d& problem, const Context& context = {}, const Conv3dPlan* plan = nullptr);

// A filter packed with or without `for_fp4` serves any convolution that takes its packed type, but a mismatch
// reorders it on each call.
struct FilterPackOptions {
  bool for_fp4 = false;
  bool as_bf16 = false;  // for Conv3dOptions::as_bf16
};

// Null data is allowed.
size_t packed_filter_bytes(const Operand& filter, const FilterPackOptions& options = {});

// As pack(), for a filter. It keeps its type, but becomes BF16 for FP4, and from FP32 under `as_bf16`.
Operand pack_filter(const Operand& filter, std::span<std::byte> into, const Context& context = {},
                    const FilterPackOptions& options = {});

// As as_packed(), for a filter.
Operand as_packed_filter(const Operand& filter, std::span<const std::byte> bytes,
                         const FilterPackOptions& options = {});

// `plain` has the format of `packed`, or is FP32 where that is unscaled.
void unpack_filter(const Operand& packed, const MutableOperand& plain, const Context& context = {});

// Null data is allowed.
size_t conv3d_quantize_workspace_bytes(const View& source, const Format& format);

// quantize() for 5-D tensors: to fp8_tensor, or to fp8_row with a scale for each index of the first
// dimension, as for a filter. `source` and `out` may have different layouts; convolutions read NDHWC fastest.
void conv3d_quantize(const View& source, const MutableOperand& out, const Context& context = {},
                     const QuantizeOptions& options = {});

struct Conv3dKernel {
  std::string_view name;
  Format x{};
  Format filter{};
  bool fp4 = false;
  bool as_bf16 = false;  // for Conv3dOptions and FilterPackOptions

  static Conv3dKernel parse(std::string_view name);  // throws, listing the known names
};

std::span<const Conv3dKernel> conv3d_kernels();

// As backends(): each name is the first word of a plan's text.
std::span<const Backend> conv3d_backends();

}  // namespace lowmm
