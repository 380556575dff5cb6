// A validated convolution, as plain data that kernels take by value. It is a GEMM whose A is implicit: a row
// is the window of one output pixel, numbered through [batch, depth, height, width] of the output.
#pragma once

#include <cstdint>

#include "core/filter.hpp"
#include "core/problem.hpp"
#include "core/volume.hpp"

namespace lowmm::core {

inline constexpr int kMaxPaddedDim = 1 << 30;  // so that coordinates fit 32 bits
inline constexpr int kMaxWindow = 1 << 26;     // taps x channels, with the channels rounded up to 16

// Back ends never see a batch or filters of 0. An input with no elements has 0 channels here. A stride is 1
// where the output's size is, and a dilation is 1 where the window's size is.
struct ConvShape {
  int64_t batch = 1;
  int64_t filters = 1;  // output channels
  int channels = 0;
  Dims3 input{};
  Dims3 window{1, 1, 1};
  Dims3 output{};
  Dims3 stride{1, 1, 1};
  Dims3 dilation{1, 1, 1};
  Dims3 pad_before{};

  LOWMM_HD int taps() const { return static_cast<int>(product(window)); }
  LOWMM_HD int64_t pixels() const { return product(output); }  // of one batch entry
  LOWMM_HD int64_t rows() const { return batch * pixels(); }

  // From a window's first tap to its last.
  LOWMM_HD int reach(int axis) const { return (window[axis] - 1) * dilation[axis]; }

  // The padding that the last window covers: negative where it ends before the input does.
  LOWMM_HD int pad_after(int axis) const {
    return (output[axis] - 1) * stride[axis] + reach(axis) + 1 - pad_before[axis] - input[axis];
  }

  // Whether each window is one input pixel, in order.
  bool pointwise() const {
    return taps() == 1 && output == input && stride == Dims3{1, 1, 1} && pad_before == Dims3{};
  }

  // The 1x1x1 convolution over a volume.
  static ConvShape identity(const Volume& volume) {
    return {.batch = volume.outer,
            .channels = static_cast<int>(volume.channels),
            .input = volume.dims,
            .output = volume.dims};
  }

  friend bool operator==(const ConvShape&, const ConvShape&) = default;
};

struct ConvProblem {
  ConvShape shape;
  Volume x;       // its channels exceed the shape's once a copy has padded them with zeros
  Array x_scale;  // one FP32 value, for FP8
  Filter filter;
  Output out;                    // [batch, pixel, filter], or [1, row, filter] where the strides allow that
  bool batch_merged = true;      // `out` is [1, row, filter]
  DType operands = DType::bf16;  // what both operands are converted to: FP32, BF16, FP16 or E4M3
  int fp4_block = 0;             // 0 without fake quantization
  const float* act_amax = nullptr;
  bool fast_accum = false;
  Device device;

  FilterLayout filter_layout(FilterOrder order) const {
    return filter.layout(order, operands, /*padded=*/device.kind != Device::cpu);
  }

  // The implicit GEMM of the windows and `weights`. Its A has a format and a scale, but no data.
  GemmProblem gemm(const Matrix& weights) const {
    const int64_t m = batch_merged ? shape.rows() : shape.pixels();
    const Format format{.element = operands, .scaled = x_scale.present()};
    return {.batch = batch_merged ? 1 : shape.batch,
            .m = m,
            .n = shape.filters,
            .k = weights.k,
            .a = {{nullptr, operands, 0, round_up(weights.k, 16), 1}, x_scale, format, m, weights.k},
            .w = weights,
            .out = out,
            .fast_accum = fast_accum,
            .device = device,
            .math = operands == DType::f32 ? Math::tf32 : Math::full};
  }

  // As above, for a filter stored as a matrix in `order`.
  GemmProblem gemm(FilterOrder order) const { return gemm(filter.as_matrix(filter_layout(order))); }

  // The channels of x once it is copied: a multiple of 16 bytes on a GPU.
  int copied_channels() const {
    return device.kind == Device::cpu ? shape.channels
                                      : round_up(shape.channels, 16 / element_bytes(operands));
  }

  // x in the operands' type with its channels last.
  MutableVolume input_copy(void* data) const {
    return channels_last(data, operands, shape.batch, copied_channels(), shape.input, copied_channels());
  }
};

}  // namespace lowmm::core
