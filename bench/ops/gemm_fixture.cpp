#include "ops/gemm_fixture.hpp"

#include <algorithm>

#include "lowmm/pack.hpp"
#include "lowmm/quantize.hpp"
#include "plan/schedule.hpp"

namespace lowmm::bench {
namespace {

// FP32 stands in for INT32, which has its size.
Format output_format(const GemmSetup& setup) {
  if (setup.int32_acc) return {DType::f32};
  return token_format(setup.kernel);
}

int copy_count(Machine& machine, const Shape& shape, const GemmSetup& setup) {
  if (setup.copies > 0) return setup.copies;
  const bool lean = setup.lean && machine.device().kind == Device::cpu;
  return cold_cache_copies(gemm_work(shape, setup, {}).bytes, machine.info(),
                           lean ? 0 : machine.arena().capacity() - machine.arena().used());
}

bool keeps_values(const Format& format, const Operand& source) {
  return !format.scaled && (format.element == source.data.type || format.element == DType::f32);
}

}  // namespace

double peak_for(const Kernel& kernel, const Peaks& peaks) {
  const int bits = std::max(bit_width(kernel.a.element), bit_width(kernel.w.element));
  if (bits == 32) return kernel.math == Math::tf32 ? peaks.tflops_tf32 : peaks.tflops_fp32;
  if (bits == 16) return peaks.tflops_16bit;
  if (kernel.a.element == DType::e2m1 && kernel.w.element == DType::e2m1 && peaks.tflops_4bit > 0) {
    return peaks.tflops_4bit;
  }
  return kernel.a.element == DType::i8 && kernel.w.element == DType::i8 ? peaks.tops_int8 : peaks.tflops_8bit;
}

Work gemm_work(const Shape& shape, const GemmSetup& setup, const Peaks& peaks) {
  const Kernel& kernel = setup.kernel;
  const Dims a_shape = shape.dims(shape.m, shape.k);
  const size_t bytes = stored_bytes(setup.with_quantize ? Format{DType::bf16} : kernel.a, a_shape) +
                       stored_bytes(kernel.w, shape.dims(shape.n, shape.k)) +
                       stored_bytes(output_format(setup), shape.dims(shape.m, shape.n));
  return {2.0 * static_cast<double>(shape.batch * shape.m * shape.n) * static_cast<double>(shape.k),
          static_cast<double>(bytes), peak_for(kernel, peaks)};
}

GemmFixture::GemmFixture(Machine& machine, const GemmInputs& inputs, const GemmSetup& setup)
    : Fixture(copy_count(machine, inputs.shape, setup)),
      machine_(machine),
      inputs_(inputs),
      setup_(setup),
      a_(machine, setup.kernel.a, inputs.a.data.shape, rotation.copies),
      w_(machine, setup.kernel.w, inputs.w.data.shape, setup.for_peer ? rotation.copies : 1),
      out_(machine, output_format(setup), shape().dims(shape().m, shape().n), rotation.copies) {
  // FP32 operands use all their mantissa bits: with BF16 values, a kernel could drop bits unnoticed.
  const bool fine_a = setup.kernel.a.element == DType::f32;
  const bool fine_w = setup.kernel.w.element == DType::f32 && !inputs.real_weights;
  fine_a ? a_.fill_normal(kActivationSeed) : a_.convert(inputs.a);
  fine_w ? w_.fill_normal(kWeightSeed) : w_.convert(inputs.w);
  if (fine_a || fine_w) {
    fp32_check_.emplace(machine, shape(), fine_a ? Operand(a_[0]) : inputs.a,
                        fine_w ? Operand(w_[0]) : inputs.w);
  }
  a_.replicate();
  w_.replicate();
  out_.poison_all();  // on a CPU this also takes the page faults out of the time
  if (setup.with_quantize) {
    unquantized_a_.emplace(machine, Format{DType::bf16}, inputs.a.data.shape, rotation.copies);
    unquantized_a_->convert(inputs.a);
    unquantized_a_->replicate();
  }
  for (int copy = 0; setup.for_us && copy < rotation.copies; ++copy) {
    const std::span<std::byte> memory = machine.arena().allocate(packed_bytes(w_[0], setup.kernel.a));
    packed_.push_back(pack(w_[0], setup.kernel.a, memory, machine.context()));
  }
  context_ = machine.context();
  const size_t needed = setup.for_us ? workspace_bytes(packed_problem(0)) : 0;
  if (needed > context_.workspace.size()) context_.workspace = machine.arena().allocate(needed);
  poisoned_bytes_ = std::max(needed, planning::kMaxWorkspaceBytes);
  const bool exact = keeps_values(setup.kernel.a, inputs.a) && keeps_values(setup.kernel.w, inputs.w);
  expected_ = exact ? checker().unquantized() : checker().multiply(a_[0], w_[0]);
}

Gemm GemmFixture::packed_problem(int copy) const {
  return {a_[copy], packed_[copy], output(copy), setup_.options()};
}

void GemmFixture::quantize_activations(int copy, const MutableOperand& into) const {
  if (unquantized_a_) quantize((*unquantized_a_)[copy].data, into, machine_.context());
}

void GemmFixture::poison() {
  out_.poison_last();
  if (setup_.with_quantize) a_.poison_last();
  if (machine_.device().kind == Device::cuda) {
    machine_.poison(context_.workspace.data(), poisoned_bytes_);
  }
}

Verdict GemmFixture::check() {
  const View out = out_.last().data;
  return setup_.int32_acc ? checker().judge_int32_acc(out.data, a_.last(), w_.last(), expected_)
                          : checker().judge(out, expected_, setup_.options());
}

}  // namespace lowmm::bench
