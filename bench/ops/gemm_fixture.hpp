// The operands of one shape in one pair of formats, with the right result. All plans and the peer share it.
#pragma once

#include <optional>
#include <vector>

#include "cases/shapes.hpp"
#include "check/gemm_check.hpp"
#include "lowmm/gemm.hpp"
#include "lowmm/registry.hpp"
#include "ops/copies.hpp"
#include "timing/runner.hpp"

namespace lowmm::bench {

inline constexpr uint64_t kActivationSeed = 1;
inline constexpr uint64_t kWeightSeed = 2;
inline constexpr uint64_t kResidualSeed = 13;

// The unquantized inputs of one shape.
struct GemmInputs {
  Shape shape;
  Operand a;
  Operand w;
  GemmCheck check;
  bool real_weights = false;
};

// Whether the kernel may accumulate on FP8 tensor cores, so that fast_accum applies.
inline bool takes_fast_accum(const Kernel& kernel) {
  const DType a = kernel.a.element;
  return (a == DType::e4m3 || a == DType::e5m2 || kernel.a.narrow_scale == DType::e8m0) &&
         bit_width(kernel.w.element) <= 8;
}

// The format of a model's values between its GEMMs.
inline Format token_format(const Kernel& kernel) {
  return {kernel.a.scaled ? DType::bf16 : kernel.a.element};
}

// The kernel of those of its matrices that are not quantized.
inline Kernel unquantized(const Kernel& kernel) {
  return {token_format(kernel), token_format(kernel), kernel.math};
}

struct GemmSetup {
  Kernel kernel;
  bool fast_accum = false;
  bool with_quantize = false;  // each call quantizes its activations first
  bool for_us = false;
  bool for_peer = false;
  bool int32_acc = false;      // the output is INT32 and unscaled, as the vendor's INT8 kernels write it
  bool lean = false;           // on a CPU, no more copies than a cold cache needs
  int copies = 0;              // if not 0, as many as the other GEMMs of the same call have
  bool call_for_each = false;  // the peer takes the matrices of a batch one by one, as it must take groups

  GemmOptions options() const { return {.fast_accum = fast_accum, .math = kernel.math}; }
};

// The peak TFLOPS for the wider operand's type.
double peak_for(const Kernel& kernel, const Peaks& peaks);

Work gemm_work(const Shape& shape, const GemmSetup& setup, const Peaks& peaks);

class GemmFixture final : public Fixture {
 public:
  GemmFixture(Machine& machine, const GemmInputs& inputs, const GemmSetup& setup);  // throws OutOfMemory

  const Shape& shape() const { return inputs_.shape; }
  const GemmSetup& setup() const { return setup_; }

  MutableOperand activations(int copy) const { return a_[copy]; }
  Operand plain_weights(int copy) const { return w_[copy]; }  // copies after the first exist only for a peer
  MutableView output(int copy) const { return out_[copy].data; }
  Gemm packed_problem(int copy) const;

  // Does nothing unless the set-up asks for it. A peer passes its own layout of scales in `into`.
  void quantize_activations(int copy, const MutableOperand& into) const;

  void poison() override;
  Verdict check() override;

  const Context& context() const { return context_; }  // with room for any of our plans

 private:
  const GemmCheck& checker() const { return fp32_check_ ? *fp32_check_ : inputs_.check; }

  Machine& machine_;
  const GemmInputs& inputs_;
  GemmSetup setup_;
  Context context_;
  size_t poisoned_bytes_ = 0;
  Copies a_;
  Copies w_;
  Copies out_;
  std::optional<Copies> unquantized_a_;
  std::vector<Operand> packed_;
  std::optional<GemmCheck> fp32_check_;  // for FP32 operands, which have more bits than the shared inputs
  SampledOutput expected_;
};

}  // namespace lowmm::bench
