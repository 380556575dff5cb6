// The operands of one convolution under one kernel, with the right result.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cases/conv_shapes.hpp"
#include "check/conv_check.hpp"
#include "lowmm/conv_fusion.hpp"
#include "ops/copies.hpp"
#include "timing/runner.hpp"

namespace lowmm::bench {

struct ConvSetup {
  Conv3dKernel kernel;
  bool channels_last = true;  // x, the filter and the output alike
  int fp4_block_size = 0;
  bool fast_accum = false;
  bool with_quantize = false;  // each call quantizes its input first
  bool for_us = false;
  bool for_peer = false;  // an FP32 fixture serves us or the peer, since the peer rounds less
  // With a norm, each call first applies that and SiLU to its input, and then adds a residual.
  ChannelNorm::Kind norm = ChannelNorm::none;

  bool fused() const { return norm != ChannelNorm::none; }
  DType out_type() const { return kernel.x.scaled ? DType::bf16 : kernel.x.element; }
};

Work conv_work(const ConvSizes& sizes, const ConvSetup& setup, const Peaks& peaks);

class ConvFixture final : public Fixture {
 public:
  ConvFixture(Machine& machine, const ConvSizes& sizes, const ConvSetup& setup);  // throws OutOfMemory

  const ConvSetup& setup() const { return setup_; }

  // Every view has strides. Past the first copy, only a peer has a plain filter.
  Conv3d plain_problem(int copy) const;
  Conv3d packed_problem(int copy) const;

  // Does nothing unless the set-up asks for it.
  void prepare_input(int copy) const;

  // Scratch memory, which is poisoned with the output. Throws OutOfMemory.
  std::span<std::byte> add_workspace(size_t bytes);

  void poison() override;
  Verdict check() override;

 private:
  MutableOperand as_5d(MutableOperand matrix, const Dims& shape) const;
  void measure_amax();
  Conv3dPrepareOptions prepare_options() const;
  void prepare(int copy, const MutableOperand& out) const;

  Machine& machine_;
  Conv3d shapes_;
  ConvSetup setup_;
  Copies x_;
  Copies filter_;
  Copies out_;
  Copies act_amax_;
  std::optional<Copies> source_;  // of x, before a norm or a quantizer
  std::optional<Copies> residual_;
  std::span<std::byte> prepare_workspace_;
  std::vector<Operand> packed_;
  std::vector<std::span<std::byte>> workspaces_;
  ConvCheck check_;
  SampledOutput unquantized_;
  SampledOutput expected_;
};

}  // namespace lowmm::bench
