#include "plan/moe_steps.hpp"

#include <algorithm>
#include <cmath>

#include "core/window.hpp"
#include "plan/pieces.hpp"

namespace lowmm::planning {
namespace {

Format by_rows(Format format) {
  format.block_rows = std::min<int64_t>(format.block_rows, 1);
  return format;
}

bool is_fused(const Format& format, Device device) {
  return device.kind == Device::cuda &&
         (!format.scaled || (core::is_16bit_or_fp8(format) && format.block_rows == 1));
}

// The mean size of the experts that get a row, were the choices independent.
int64_t expected_size(const core::Choices& choices) {
  const double missed = std::pow(std::max(0.0, 1 - 1.0 * choices.top_k / choices.experts), choices.tokens);
  return std::max<int64_t>(std::llround(choices.count() / (choices.experts * (1 - missed))), 1);
}

core::GroupedProblem gemm(const core::MoeProblem& problem, const core::Matrix& a, const core::Matrix& w,
                          const core::Array& bias, const core::MutableArray& out, const int* sizes) {
  const bool fp32 = a.format.element == DType::f32 || w.format.element == DType::f32;
  return {
      .gemm = {.batch = problem.choices.experts,
               .m = a.rows,
               .n = w.rows,
               .k = a.k,
               .a = a,
               .w = w,
               .out = {out, bias},
               .fast_accum = problem.fast_accum,
               .device = problem.device,
               .math = fp32 ? problem.math : Math::full},
      .groups = {.count = problem.choices.experts, .extent = problem.choices.count(), .values = {sizes, 1}}};
}

// Fills in the steps up to the gather's output, and returns that as the first GEMM's A.
core::Matrix gather_tokens(const core::MoeProblem& problem, const Format& format, Pieces& pieces,
                           MoeSteps& steps) {
  core::GatherProblem& gather = steps.gather;
  const int64_t rows = problem.choices.count();
  gather.x = problem.x;
  gather.converts = !problem.x.format.scaled && is_fused(format, problem.device);
  if (gather.converts) {
    gather.out = pieces.matrix(format, rows, problem.x.k);
    return core::read_only(gather.out);
  }
  if (!problem.x.format.scaled && problem.x.format != format) {
    const core::MutableMatrix tokens = pieces.matrix(format, problem.x.rows, problem.x.k);
    steps.quantize_tokens = quantizer(problem.x.elements, tokens, problem.device);
    gather.x = core::read_only(tokens);
  }
  const core::Matrix& x = gather.x;
  gather.out = pieces.elements(by_rows(x.format), rows, x.k);
  const bool shared_scale = x.format.block_rows == 0;
  if (!shared_scale) {
    gather.out.scales = pieces.blocks(gather.out, x.scales.type);
    gather.out.offsets = pieces.blocks(gather.out, x.offsets.type);
  }
  core::Matrix a = core::read_only(gather.out);
  if (shared_scale) a.scales = x.scales;
  a.global_scale = x.global_scale;
  return a;
}

}  // namespace

MoeSteps steps_of(const core::MoeProblem& problem, std::byte* workspace) {
  const core::Choices& choices = problem.choices;
  const int64_t rows = choices.count();
  const int64_t hidden = problem.x.k;
  const int64_t width = problem.down.k;
  const Format format = by_rows(problem.activations);
  const Format between{format.scaled ? DType::bf16 : format.element};

  MoeSteps steps{};
  Pieces pieces(workspace);
  int* const sizes = pieces.take<int>(choices.experts + 1);
  steps.gather.choices = choices;
  steps.gather.sizes = sizes;
  steps.gather.rows = pieces.take<int>(rows);
  const core::MutableMatrix activated = pieces.matrix(format, rows, width);

  // The down GEMM's results reuse the workspace of all that comes before its input.
  Pieces late = pieces;
  // An expert's result may pass FP16's range until its routing weight is applied.
  const Format result{between.element == DType::f16 ? DType::f32 : between.element};
  const core::MutableArray results = late.elements(result, rows, hidden).elements;

  const core::Matrix tokens = gather_tokens(problem, format, pieces, steps);
  const core::MutableArray gate_up = pieces.elements(between, rows, 2 * width).elements;
  steps.gate_up = gemm(problem, tokens, problem.gate_up, problem.gate_up_bias, gate_up, sizes);

  steps.swiglu = {core::read_only(gate_up), activated, problem.swiglu, sizes + choices.experts, false};
  if (format.scaled && !is_fused(format, problem.device)) {
    steps.swiglu.out = pieces.elements(between, rows, width);
    steps.swiglu.zeroes_rest = true;
    steps.quantize_rows = quantizer(core::read_only(steps.swiglu.out.elements), activated, problem.device);
  }

  steps.down = gemm(problem, core::read_only(activated), problem.down, problem.down_bias, results, sizes);
  // A GEMM whose groups are not constant calls launch_dependents() only after its PDL wait. So no kernel
  // after gate_up starts until the gather has ended.
  steps.down.groups.constant = true;
  steps.combine = {core::read_only(results), steps.gather.rows, problem.choice_weights, problem.out, hidden,
                   choices.tokens,           choices.top_k};
  steps.expected_size = expected_size(choices);
  steps.bytes = std::max(pieces.used(), late.used());
  return steps;
}

}  // namespace lowmm::planning
