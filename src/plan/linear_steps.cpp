#include "plan/linear_steps.hpp"

#include "core/window.hpp"

namespace lowmm::planning {
namespace {

constexpr int64_t kFewRows = 128;

bool norm_quantizes(const core::QuantizeProblem& problem) {
  const Format& format = problem.out.format;
  if (!format.scaled) return true;
  return problem.device.kind == Device::cuda &&
         (core::is_16bit_or_fp8(format) || (format.element == DType::i8 && format.block_k == 0)) &&
         (format.block_rows == 1 || (format.block_rows == 0 && problem.given_scales.present()));
}

}  // namespace

PrologueSteps steps_of(const core::NormProblem& problem, Pieces& pieces) {
  // With few rows the norm's kernel is the quicker quantizer, since it shares an SM with a GEMM's CTAs.
  const core::MutableMatrix& out = problem.quantize.out;
  const bool few_rows = out.format.scaled && out.rows <= kFewRows && norm_quantizes(problem.quantize);
  if (!problem.norm.present() && !few_rows) return {{}, problem.quantize};
  if (norm_quantizes(problem.quantize)) return {problem, {}};
  core::NormProblem normalize = problem;
  core::QuantizeProblem quantize = problem.quantize;
  const core::MutableMatrix rows = pieces.elements({DType::f32}, quantize.out.rows, quantize.out.k);
  normalize.quantize = quantizer(quantize.source, rows, quantize.device);
  quantize.source = core::read_only(rows.elements);
  return {normalize, quantize};
}

LinearSteps steps_of(const core::LinearProblem& problem, LinearRoute route, std::byte* workspace) {
  LinearSteps steps{{}, problem, {}, 0};
  core::GemmProblem& gemm = steps.gemm.gemm;
  Pieces pieces(workspace);
  if (route.separate_prologue) {
    const core::Prologue& prologue = problem.prologue;
    const core::MutableMatrix tokens =
        pieces.matrix(prologue.converts() ? prologue.format : gemm.a.format, gemm.m, gemm.k);
    steps.prologue = steps_of(
        {quantizer(gemm.a.elements, tokens, gemm.device, prologue.input_scale), prologue.norm}, pieces);
    gemm.a = core::read_only(tokens);
    if (gemm.a.format.element != DType::f32 && gemm.w.format.element != DType::f32) gemm.math = Math::full;
    steps.gemm.prologue = {};
  }
  if (route.separate_epilogue) {
    const core::MutableArray accumulators = pieces.elements({DType::f32}, gemm.m, gemm.n).elements;
    steps.epilogue = {core::read_only(accumulators), problem.epilogue, gemm.out.values, gemm.m,
                      problem.outputs()};
    gemm.out.values = accumulators;
    steps.gemm.epilogue = {};
  }
  steps.bytes = pieces.used();
  return steps;
}

}  // namespace lowmm::planning
