// Turns a problem and its plan into a skinny kernel's argument, and launches it.
#include "cuda/skinny/skinny.hpp"

#include <algorithm>
#include <bit>

#include "cuda/runtime/launch.hpp"
#include "cuda/skinny/expert_params.hpp"

namespace lowmm::cuda::skinny {
namespace {

constexpr int kRows = SkinnyLaunch::kTileRows;

int covering_shift(int count) { return std::bit_width(static_cast<unsigned>(count - 1)); }

Weights weights_of(const core::Matrix& w, const SkinnyLaunch& plan) {
  Weights weights{};
  weights.data = static_cast<const std::byte*>(w.elements.data);
  if (w.packing == core::kAtomPacking) {
    const core::AtomLayout layout = w.atom_layout();
    weights.step_stride = layout.atom_offset(0, core::AtomLayout::kDepth);
    weights.unit_stride = layout.atom_bytes();
    weights.atoms = AtomScales::of(w);
  } else {
    constexpr int kStepBytes = core::KBlockLayout::kKBlockBytes;
    const bool plain = w.packing == Packing::plain;
    weights.step_stride = plain ? kStepBytes : w.k_block_layout().offset(0, kStepBytes);
    weights.row_pitch = plain ? core::bytes_of(w.elements.type, w.elements.row_stride) : kStepBytes;
    weights.unit_stride = kRows * weights.row_pitch;
    if (w.format.block_k != 0) {
      weights.block_scales = w.scales;
      weights.row_shift = trailing_zeros(w.format.block_rows);
    }
  }
  weights.slice_stride = weights.step_stride * plan.k_slices;
  weights.up_tile = weights.unit_stride * (w.rows / 2 / kRows);
  weights.steps = static_cast<int>(ceil_div(w.k, SkinnyLaunch::step_depth(plan.loop)));
  weights.slot_bytes = plan.slot_bytes;
  weights.slot_pitch = plan.slot_pitch();
  weights.constant = w.constant;
  return weights;
}

size_t bytes_of(const core::Matrix& w) {
  if (w.packing == core::kAtomPacking) return w.atom_layout().matrix_bytes();
  if (w.packing != Packing::plain) return w.k_block_layout().matrix_bytes();
  return core::bytes_of(w.elements.type, (w.rows - 1) * w.elements.row_stride + w.k);
}

Tokens tokens_of(const core::Matrix& a, const core::Prologue& prologue, int count) {
  Tokens tokens{.x = a.elements,
                .count = count,
                .count_shift = covering_shift(count),
                .k = static_cast<int>(a.k),
                .quantizer = Tokens::none,
                .norm = prologue.norm,
                .scales = a.scales,
                .scaled_along_k = a.format.block_k != 0};
  if (prologue.input_scale.present()) {
    tokens.quantizer = Tokens::given;
    tokens.scales = prologue.input_scale;
  } else if (prologue.converts()) {
    tokens.scaled_along_k = prologue.format.block_k != 0;
    tokens.quantizer = tokens.scaled_along_k ? Tokens::by_group : Tokens::by_row;
  }
  return tokens;
}

// [batch, row, column] as a row for each matrix of the batch.
Floats by_batch(core::Array array, int64_t column_stride) {
  array.row_stride = array.batch_stride;
  array.column_stride = column_stride;
  return Floats::of(array);
}

Outputs outputs_of(const core::LinearProblem& problem, const SkinnyLaunch& plan) {
  const core::Output& out = problem.gemm.out;
  const core::Matrix& w = problem.gemm.w;
  const core::ActivationRule& act = problem.epilogue.act;
  const core::Array& scales = w.format.block_k == 0 ? w.scales : w.global_scale;
  return {.values = Floats::of(out.values),
          .weight_scales = by_batch(scales, scales.row_stride),
          .bias = by_batch(out.bias, out.bias.column_stride),
          .residual = Floats::of(out.accumulate ? out.addend() : problem.epilogue.residual),
          .act = act,
          .columns = static_cast<int>(problem.outputs()),
          .up_row = !act.gated        ? 0
                    : act.interleaved ? 1
                                      : kRows,
          .column_shift = covering_shift(plan.pass_tiles * kRows / (act.gated ? 2 : 1))};
}

Params params_of(const core::LinearProblem& problem, const SkinnyLaunch& plan) {
  const core::GemmProblem& gemm = problem.gemm;
  const bool pairs = problem.epilogue.act.gated && !problem.epilogue.act.interleaved;
  const auto units = static_cast<int>(ceil_div(gemm.n, (pairs ? 2 : 1) * kRows));
  const auto blocks = static_cast<int>(ceil_div(gemm.k, SkinnyLaunch::kBlockDepth));
  return {.units = units / plan.ctas,
          .extra_units = units % plan.ctas,
          .pair_shift = pairs ? 1 : 0,
          .pass_tiles = plan.pass_tiles,
          .k_slices = SmallDivisor(plan.k_slices),
          .blocks = blocks,
          .panel_blocks = plan.panel_blocks,
          .last_panel = (blocks - 1) / plan.panel_blocks * plan.panel_blocks,
          .n = static_cast<int>(gemm.n),
          .shared = plan.layout(),
          .weights = weights_of(gemm.w, plan),
          .tokens = tokens_of(gemm.a, problem.prologue, plan.tokens),
          .outputs = outputs_of(problem, plan)};
}

LaunchShape shape_of(int ctas, int shared_bytes) {
  return {.grid = dim3(ctas),
          .block = dim3(32 * SkinnyLaunch::kWarps),
          .shared_bytes = static_cast<size_t>(shared_bytes),
          .dependent = true,
          .max_shared_carveout = true};
}

}  // namespace

void launch(const core::LinearProblem& problem, const SkinnyLaunch& plan, const Context& context) {
  const Params params = params_of(problem, plan);
  LaunchShape shape = shape_of(plan.ctas, plan.shared_bytes);
  // A cache hint on cp.async would need no window, but nvcc 13.0 makes an illegal instruction of it here.
  if (plan.evict_first) shape.evict_first = {params.weights.data, bytes_of(problem.gemm.w)};
  launch_kernel((plan.mma_type == DType::f16 ? fp16_kernel : bf16_kernel)(plan.loop), shape, context.stream,
                params);
}

void launch(const core::ExpertGemmProblem& problem, const planning::ExpertLaunch& plan,
            const Context& context) {
  const core::Array& weights = problem.layer.gemm.w.elements;
  // As if one CTA took a whole batch.
  Params layer = params_of(problem.layer, {.loop = plan.loop,
                                           .tokens = plan.rows,
                                           .slot_bytes = plan.slot_bytes,
                                           .panel_blocks = plan.panel_blocks});
  layer.shared = plan.layout();
  layer.outputs.residual = Floats::of(problem.addends[1]);
  const ExpertParams params{.layer = layer,
                            .expert_stride = core::bytes_of(weights.type, weights.batch_stride),
                            .ring_bytes = layer.shared.ring_bytes,
                            .ring_depth = plan.ring_depth,
                            .listing_warps = std::min(plan.batches, SkinnyLaunch::kWarps),
                            .first = problem.role == core::ExpertGemmProblem::gate_up,
                            .combines = plan.combines,
                            .slots = SmallDivisor(problem.choices.slots),
                            .batch_rows = SmallDivisor(plan.rows),
                            .batch_units = SmallDivisor(layer.units),
                            .choices = problem.choices,
                            .router = moe::RouterParams::of(problem.routing),
                            .table = problem.table,
                            .previous = Floats::of(problem.addends[0])};
  const auto kernel_of = plan.mma_type == DType::f16 ? fp16_expert_kernel : bf16_expert_kernel;
  launch_kernel(kernel_of(plan.loop), shape_of(plan.ctas, plan.shared_bytes), context.stream, params);
}

}  // namespace lowmm::cuda::skinny
