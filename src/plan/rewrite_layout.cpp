#include "plan/rewrite_layout.hpp"

#include "core/sizes.hpp"

namespace lowmm::planning {
namespace {

Format format_of(const Format& from, Rewrite::Kind kind) {
  if (kind <= Rewrite::pack) return from;
  if (kind == Rewrite::fp16_rows) return {.element = DType::f16, .block_rows = 1, .scaled = true};
  const DType type = kind == Rewrite::bf16 ? DType::bf16 : kind == Rewrite::fp16 ? DType::f16 : DType::f32;
  if (!keeps_outer_scale(from)) return {type};
  return {.element = type, .block_rows = from.global ? 0 : from.block_rows, .scaled = true};
}

// A line starts a line of the caches, unless it is shorter than one.
int64_t pitch_of(DType type, int64_t elements) {
  const int64_t bytes = core::bytes_of(type, elements);
  return round_up(bytes, bytes < 128 ? 16 : 128) * 8 / core::element_bits(type);
}

RewrittenLayout place(WorkspaceLayout& workspace, const OperandTraits& operand, const Rewrite& how,
                      int64_t batch, int64_t rows, int64_t k) {
  if (how.kind == Rewrite::keep) return {};
  using Atom = core::AtomLayout;
  k *= how.terms;
  const DType type = format_of(operand.format, how.kind).element;
  RewrittenLayout layout{.matrices = how.shared ? 1 : batch,
                         .pitch = pitch_of(type, how.transposed ? rows : k)};
  layout.matrix_elements =
      how.kind == Rewrite::pack
          ? core::capped_product(ceil_div(rows, Atom::kRows),
                                 ceil_div(k, Atom::kDepth) * 2 * operand.repacked_atom_bytes)
          : core::capped_product(how.transposed ? k : rows, layout.pitch);
  const auto take = [&](int64_t each) { return workspace.take(core::capped_product(layout.matrices, each)); };
  layout.elements_at = take(core::capped_product(layout.matrix_elements / 2, core::bytes_of(type, 2)));
  if (how.kind == Rewrite::fp16_rows) layout.scales_at = take(core::capped_product(rows, sizeof(float)));
  return layout;
}

}  // namespace

OperandTraits rewritten(const OperandTraits& operand, const Rewrite& how) {
  if (how.kind == Rewrite::keep) return operand;
  const bool packs = how.kind == Rewrite::pack;
  return {.format = format_of(operand.format, how.kind),
          .packed = packs,
          .aligned = !how.transposed,
          .tma = !how.transposed,
          .shared = operand.shared,
          .atom_bytes = packs ? operand.repacked_atom_bytes : 0,
          .transposed = how.transposed};
}

RewriteLayout layout_of(const RewriteLaunch& launch, const GemmTraits& traits) {
  RewriteLayout layout;
  layout.a = place(layout.workspace, traits.a, launch.a, launch.batch, launch.m, traits.k);
  layout.w = place(layout.workspace, traits.w, launch.w, launch.batch, launch.n, traits.k);
  if (launch.transposes_out)
    layout.out =
        place(layout.workspace, {{traits.out_type}}, {Rewrite::copy}, launch.batch, launch.m, launch.n);
  if (divides_k(traits) && launch.a.terms > 1)
    layout.group_values_at = layout.workspace.take(traits.batch * int64_t{sizeof(int32_t)});
  return layout;
}

}  // namespace lowmm::planning
