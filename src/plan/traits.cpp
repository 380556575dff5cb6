#include "plan/traits.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/sizes.hpp"
#include "core/window.hpp"

namespace lowmm::planning {
namespace {

// A tensor map's limits: coordinates are 32-bit and tiles overhang; strides have 40 bits.
constexpr int64_t kMaxMapExtent = int64_t{1} << 29;
constexpr int64_t kMaxMapStride = int64_t{1} << 40;

// A TMA store is clipped in whole 16-byte pieces, so rows must end on one.
bool takes_tma_stores(const core::MutableArray& out, int64_t batch, int64_t rows, int64_t columns) {
  return core::element_bytes(out.type) == 2 && columns % 8 == 0 &&
         fits_map(core::read_only(out), batch, rows, columns);
}

bool fits_map_transposed(core::Matrix matrix, int64_t batch) {
  if (matrix.packing != Packing::plain || matrix.elements.column_stride == 1) return false;
  std::swap(matrix.elements.row_stride, matrix.elements.column_stride);
  return fits_map(matrix.elements, batch, matrix.k, matrix.rows);
}

OperandTraits operand_traits(const core::Matrix& matrix, int64_t batch) {
  OperandTraits traits{
      .format = matrix.format, .packed = matrix.packing != Packing::plain, .constant = matrix.constant};
  traits.shared = batch > 1 && matrix.elements.batch_stride == 0 && matrix.offsets.batch_stride == 0 &&
                  matrix.scales.batch_stride == 0;
  if (matrix.packing == core::kAtomPacking) traits.atom_bytes = matrix.atom_layout().atom_bytes();
  if (traits.packed) {
    traits.aligned = true;
    traits.tma = matrix.rows <= kMaxMapExtent && matrix.k_block_layout().k_blocks <= kMaxMapExtent / batch;
  } else {
    traits.aligned = is_aligned(matrix.elements);
    traits.tma = fits_map(matrix.elements, batch, matrix.rows, matrix.k);
    traits.transposed = fits_map_transposed(matrix, batch);
    if (core::is_4bit(matrix.format.element)) traits.repacked_atom_bytes = matrix.atom_layout().atom_bytes();
  }
  return traits;
}

}  // namespace

GemmTraits GemmTraits::expected() const {
  GemmTraits dense = *this;
  dense.groups.reset();
  if (!groups || groups->list) return dense;
  (groups_divide_m() ? dense.m : dense.k) = groups->expected_size;
  if (groups_divide_m()) dense.batch = expected_groups();
  return dense;
}

int64_t GemmTraits::expected_groups() const {
  return !groups || groups->kind == Groups::masked ? batch
                                                   : std::min(batch, ceil_div(m, groups->expected_size));
}

int64_t GemmTraits::most_row_tiles(int block_m) const {
  if (!groups || !groups_divide_m() || groups->kind == Groups::masked)
    return core::capped_product(batch, ceil_div(m, block_m));
  // A group's first row starts a tile, and so does every `block_m` more.
  const int64_t begun = std::min(batch, m);
  return begun + (m - begun) / block_m;
}

bool is_aligned(const core::Array& array) {
  return array.column_stride == 1 && reinterpret_cast<uintptr_t>(array.data) % 16 == 0 &&
         core::bytes_of(array.type, array.row_stride) % 16 == 0 &&
         core::bytes_of(array.type, array.batch_stride) % 16 == 0;
}

bool can_gather(const core::Array& array) {
  return is_aligned(array) && core::bytes_of(array.type, array.row_stride) <= UINT32_MAX;
}

bool fits_map(const core::Array& array, int64_t batch, int64_t rows, int64_t columns) {
  const auto bytes = [&](int64_t count) { return core::bytes_of(array.type, count); };
  return is_aligned(array) && (rows == 1 || array.row_stride >= columns) && batch <= kMaxMapExtent &&
         rows <= kMaxMapExtent && bytes(columns) <= kMaxMapExtent &&
         bytes(array.row_stride) < kMaxMapStride && bytes(array.batch_stride) < kMaxMapStride;
}

// A launch costs a few microseconds, in which the list's kernel does this much, or one of its CTAs this K.
bool is_large_member(const core::GemmProblem& problem, int64_t members) {
  constexpr int64_t kLaunchProducts = int64_t{1} << 27;
  constexpr int64_t kStoreK = 128;  // as long as storing the results takes
  constexpr int64_t kTile = 64;
  const auto is_simple = [](const core::Matrix& matrix) {
    return !matrix.format.scaled && (matrix.packing != Packing::plain || is_aligned(matrix.elements));
  };
  // Offsets on the tokens take three TF32 products.
  const int64_t launch_k = is_simple(problem.a) && is_simple(problem.w) ? 512
                           : problem.a.format.offset                    ? 64
                                                                        : 192;
  const int64_t outputs = core::capped_product(round_up(problem.m, kTile), round_up(problem.n, kTile));
  return core::capped_product(core::capped_product(outputs, problem.batch), std::max(problem.k, kStoreK)) >=
             kLaunchProducts ||
         problem.k >= launch_k * members;
}

GemmTraits traits_of(const core::GemmProblem& problem) {
  const core::MutableArray& out = problem.out.values;
  const int64_t batch = problem.batch > 0 ? problem.batch : 1;
  const bool tma_store = takes_tma_stores(out, batch, problem.m, problem.n);
  OperandTraits w = operand_traits(problem.w, batch);
  // A conversion may multiply the weights by their global scale, but never the tokens.
  w.shared = w.shared && problem.w.global_scale.batch_stride == 0;
  return {.batch = problem.batch,
          .m = problem.m,
          .n = problem.n,
          .k = problem.k,
          .a = operand_traits(problem.a, batch),
          .w = w,
          .out_type = out.type,
          .tma_store = tma_store,
          .tma_accumulates = tma_store && problem.out.accumulate,
          .out_transposed = out.row_stride == 1 && out.column_stride > 1 && !problem.out.accumulate,
          .fast_accum = problem.fast_accum,
          .math = problem.math};
}

GemmTraits traits_of(const core::LinearProblem& problem) {
  const core::GemmProblem& gemm = problem.gemm;
  const core::Array& gain = problem.prologue.norm.weight;
  const float offset = problem.prologue.norm.offset;
  const core::ActivationRule& act = problem.epilogue.act;
  GemmTraits traits = traits_of(gemm);
  traits.tma_store = takes_tma_stores(gemm.out.values, 1, gemm.m, problem.outputs());
  traits.in_layer = true;
  traits.fusion = {
      .norm = gain.present(),
      .simple_gain = gain.type == gemm.a.elements.type && is_aligned(gain) && (offset == 0 || offset == 1),
      .converts_to = problem.prologue.format,
      .input_scale = problem.prologue.input_scale.present(),
      .activates = act.present(),
      .gated = act.gated,
      .interleaved = act.interleaved,
      .residual = problem.epilogue.residual.present()};
  return traits;
}

GemmTraits traits_of(const core::GroupedProblem& problem, int64_t expected_size) {
  const core::GroupRule& rule = problem.groups;
  GemmTraits traits = traits_of(problem.gemm);
  const int64_t extent = std::max<int64_t>(rule.axis == Groups::m ? traits.m : traits.k, 1);
  const int64_t even = rule.kind == Groups::masked ? extent : ceil_div(extent, traits.batch);
  traits.groups = {.kind = rule.kind,
                   .axis = rule.axis,
                   .scatter = rule.out_rows > 0,
                   .constant = rule.constant,
                   .expected_size = expected_size > 0 ? std::min(expected_size, extent) : even};
  return traits;
}

GemmTraits traits_of(std::span<const core::GemmProblem> list) {
  // A problem with K = 0 has lost its formats.
  const core::GemmProblem& deepest = *std::ranges::max_element(list, {}, &core::GemmProblem::k);
  const auto is_large = [&](const core::GemmProblem& each) {
    return is_large_member(each, std::ssize(list));
  };
  // Those of the deepest member, as far as all the others have them too.
  const auto operand = [&](core::Matrix core::GemmProblem::* matrix) {
    OperandTraits traits = operand_traits(deepest.*matrix, 1);
    for (const core::GemmProblem& each : list) {
      const OperandTraits own = operand_traits(each.*matrix, each.batch);
      traits.tma &= own.tma && own.packed == traits.packed;
    }
    return traits;
  };
  return {.batch = std::ssize(list),
          .m = std::ranges::max(list, {}, &core::GemmProblem::m).m,
          .n = std::ranges::max(list, {}, &core::GemmProblem::n).n,
          .k = deepest.k,
          .a = operand(&core::GemmProblem::a),
          .w = operand(&core::GemmProblem::w),
          .fast_accum = deepest.fast_accum,
          .math = deepest.math,
          .groups = GroupTraits{.list = true, .large_members = std::ranges::count_if(list, is_large)}};
}

}  // namespace lowmm::planning
