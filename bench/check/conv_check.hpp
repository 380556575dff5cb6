// Compares a convolution with FP64 arithmetic on sampled pixels and output channels.
#pragma once

#include <cstdint>
#include <vector>

#include "check/gemm_check.hpp"
#include "core/volume.hpp"
#include "lowmm/conv.hpp"

namespace lowmm::bench {

// Its problems are dense, have strides, and have plain filters. The samples depend on the shapes alone.
class ConvCheck {
 public:
  ConvCheck(Machine& machine, const Conv3d& problem);

  // With `as_ours`, FP32 operands are first rounded or fake-quantized as our kernels do it.
  SampledOutput convolve(const Conv3d& problem, bool as_ours) const;

  // All of `out` must be finite, and the sampled elements close to `expected`.
  Verdict judge(const View& out, const SampledOutput& expected, const SampledOutput& unquantized,
                double limit) const;

 private:
  struct Pixel {
    int64_t batch;
    core::Dims3 at;
  };
  using Rows = std::vector<std::vector<double>>;

  Rows windows(const Conv3d& problem) const;
  Rows filters(const Operand& filter) const;
  std::vector<double> samples_of(const View& out) const;
  std::vector<double> fetch(const View& view, const std::vector<int64_t>& indices) const;

  Machine& machine_;
  std::vector<Pixel> pixels_;
  std::vector<int64_t> filters_;
};

}  // namespace lowmm::bench
