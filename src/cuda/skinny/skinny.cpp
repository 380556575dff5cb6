// Turns a problem and its plan into a skinny kernel's argument, and launches it.
#include "cuda/skinny/skinny.hpp"

#include <bit>

#include "cuda/runtime/launch.hpp"
#include "cuda/skinny/params.hpp"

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

Tokens tokens_of(const core::Matrix& a, const core::Prologue& prologue) {
  Tokens tokens{.x = a.elements,
                .count = static_cast<int>(a.rows),
                .count_shift = covering_shift(static_cast<int>(a.rows)),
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

template <class Void>
Floats floats_of(const core::BasicArray<Void>& array) {
  const FloatType type = FloatType::of(array.type);
  return {static_cast<const std::byte*>(array.present() ? array.data : nullptr),
          type.bytes * array.row_stride, type.bytes * array.column_stride, type};
}

Outputs outputs_of(const core::LinearProblem& problem, const SkinnyLaunch& plan) {
  const core::Output& out = problem.gemm.out;
  const core::Matrix& w = problem.gemm.w;
  const core::ActivationRule& act = problem.epilogue.act;
  core::Array scales = w.format.block_k == 0 ? w.scales : w.global_scale;
  scales.column_stride = scales.row_stride;
  return {.values = floats_of(out.values),
          .weight_scales = floats_of(scales),
          .bias = floats_of(out.bias),
          .residual = floats_of(out.accumulate ? out.addend() : problem.epilogue.residual),
          .act = act,
          .columns = static_cast<int>(problem.outputs()),
          .up_row = !act.gated        ? 0
                    : act.interleaved ? 1
                                      : kRows,
          .column_shift = covering_shift(plan.pass_tiles * kRows / (act.gated ? 2 : 1))};
}

}  // namespace

void launch(const core::LinearProblem& problem, const SkinnyLaunch& plan, const Context& context) {
  const core::GemmProblem& gemm = problem.gemm;
  const bool pairs = problem.epilogue.act.gated && !problem.epilogue.act.interleaved;
  const auto units = static_cast<int>(ceil_div(gemm.n, (pairs ? 2 : 1) * kRows));
  const auto blocks = static_cast<int>(ceil_div(gemm.k, SkinnyLaunch::kBlockDepth));
  const Params params{
      .units = units / plan.ctas,
      .extra_units = units % plan.ctas,
      .pair_shift = pairs ? 1 : 0,
      .pass_tiles = plan.pass_tiles,
      .k_slices = SmallDivisor(plan.k_slices),
      .blocks = blocks,
      .panel_blocks = plan.panel_blocks,
      .last_panel = (blocks - 1) / plan.panel_blocks * plan.panel_blocks,
      .n = static_cast<int>(gemm.n),
      .shared = {plan.ring_bytes(), plan.partials_at(), plan.partial_bytes(), plan.panel_at(),
                 plan.panel_pitch(), plan.panel_scales_at(), plan.statistics_at(), plan.kept_at()},
      .weights = weights_of(gemm.w, plan),
      .tokens = tokens_of(gemm.a, problem.prologue),
      .outputs = outputs_of(problem, plan)};
  // A cache hint on cp.async would need no window, but nvcc 13.0 makes an illegal instruction of it here.
  const LaunchShape shape{.grid = dim3(plan.ctas),
                          .block = dim3(32 * SkinnyLaunch::kWarps),
                          .shared_bytes = static_cast<size_t>(plan.shared_bytes),
                          .dependent = true,
                          .max_shared_carveout = true,
                          .evict_first = {params.weights.data, plan.evict_first ? bytes_of(gemm.w) : 0}};
  launch_kernel((plan.mma_type == DType::f16 ? fp16_kernel : bf16_kernel)(plan.loop), shape, context.stream,
                params);
}

}  // namespace lowmm::cuda::skinny
