// The passes on either side of a convolution in an autoencoder. docs/conv3d.md has more.
// Shapes are [N, C, D, H, W], as in conv.hpp. Any strides work, and NDHWC is fastest.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "lowmm/activation.hpp"
#include "lowmm/context.hpp"
#include "lowmm/operand.hpp"
#include "lowmm/view.hpp"

namespace lowmm {

// y = normalized x weight + bias, in FP32.
struct ChannelNorm {
  enum Kind : uint8_t {
    none,
    rms,   // x / sqrt(mean(x^2) + eps), over each pixel's channels
    group  // as torch.nn.GroupNorm: over all the pixels of a batch entry, and a group of its channels
  };

  Kind kind = none;
  View weight{};  // [C], or left out; FP32, BF16 or FP16
  View bias{};    // the same
  float eps = 1e-6F;
  int groups = 32;  // for `group` alone
};

struct Conv3dPrepareOptions {
  ChannelNorm norm{};
  Activation act{};                 // none or silu
  std::array<int, 3> pad_before{};  // copies of the edge, along D, H and W; conv3d() itself pads with zeros
  std::array<int, 3> pad_after{};
  View input_scale{};  // for FP8: one calibrated FP32 scale, which replaces the bound
};

// Null data is allowed.
size_t conv3d_prepare_workspace_bytes(const View& x, const Format& format,
                                      const Conv3dPrepareOptions& options = {});

// out = quantize(pad(act(norm(x)))), as FP32, BF16, FP16 or fp8_tensor. The FP8 scale comes from a bound on
// the values. After an RMSNorm that depends on the norm alone, so all the chunks of a video share it.
void conv3d_prepare(const View& x, const MutableOperand& out, const Context& context = {},
                    const Conv3dPrepareOptions& options = {});

// A convolution after nearest-neighbour upsampling need not see the upsampled input. Along an axis, doubling
// x and applying the taps (a, b, c) equals applying two phases, (a, b + c) and (a + b, c), to x itself:
//   out[i] = phase (i mod 2) at (i + 1) / 2, where x is padded by 1
// `factors` are 1 or 2, along D, H and W, and their product F is the number of phases.

// From `filter` [K, C, T, R, S], plain or packed and with 3 taps along each doubled axis, to `out`
// [F K, C, ...] with 2 taps there, in FP32, BF16 or FP16. Its rows are the phases in turn, the width's
// fastest.
void conv3d_phase_filter(const Operand& filter, const MutableView& out, const Context& context = {},
                         const std::array<int, 3>& factors = {1, 2, 2});

struct Conv3dInterleaveOptions {
  std::array<int, 3> factors{1, 2, 2};
  // [N, m K, D', H', W'], upsampled by `shortcut_factors` and added. Its axes end where those of `out` do. Of
  // the F copies of a pixel, copy q takes the channels k m + floor(q m / F), and m must divide F.
  View shortcut{};
  std::array<int, 3> shortcut_factors{1, 2, 2};
};

// Merges `phases` [N, F K, ...], the result of a convolution with such a filter, into `out` [N, K, ...].
void conv3d_interleave(const View& phases, const MutableView& out, const Context& context = {},
                       const Conv3dInterleaveOptions& options = {});

}  // namespace lowmm
