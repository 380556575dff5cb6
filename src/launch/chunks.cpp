#include "launch/chunks.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/window.hpp"
#include "cuda/convert/rewrite.hpp"
#include "cuda/grouped/group_table.hpp"
#include "plan/rewrite_layout.hpp"

namespace lowmm::launch {
namespace {

using planning::Rewrite;

// The matrix from an element on that starts an atom and a block of scales. A packed one keeps its `rows`, on
// which its layout depends.
core::Matrix from_element(const core::Matrix& whole, int64_t batch, int64_t row, int64_t rows, int64_t column,
                          int64_t k) {
  core::Matrix matrix = core::window(whole, batch, row, rows, column, k);
  if (whole.packing == Packing::plain) return matrix;
  const int64_t bytes = core::bytes_of(whole.elements.type, whole.element_index(batch, row, column));
  matrix.rows = whole.rows;
  matrix.elements.data = static_cast<const std::byte*>(whole.elements.data) + bytes;
  if (!whole.scales_in_atoms()) return matrix;
  matrix.scales.data = matrix.elements.data;
  if (whole.format.offset) matrix.offsets.data = matrix.elements.data;
  return matrix;
}

class OperandRewriter {
 public:
  OperandRewriter(const core::Matrix& whole, const planning::OperandTraits& traits, const Rewrite& how,
                  const planning::RewrittenLayout& layout, const core::GroupRule& groups,
                  const planning::DeviceModel& device, const Context& context)
      : whole_(whole),
        format_(rewritten(traits, how).format),
        how_(how),
        layout_(layout),
        groups_(groups.axis == Groups::m && layout.matrices > 1 ? groups : core::GroupRule{}),
        device_(device),
        context_(context) {}

  // What the GEMM reads, once the launches have run. The workspace may hold that chunk already.
  core::Matrix chunk(int64_t first_batch, int64_t batch, int64_t row, int64_t rows) {
    const core::Matrix from = from_element(whole_, first_batch, row, rows, 0, whole_.k);
    if (how_.kind == Rewrite::keep) return from;
    const std::pair place(how_.shared ? 0 : first_batch, row);
    const bool writes = std::exchange(held_, place) != place;
    source_ = {from, how_.shared ? 1 : batch, rows, groups_};
    core::Matrix result = from;
    result.rows = rows;
    result.k *= how_.terms;
    result.constant = false;
    result.packing = Packing::plain;
    to_ = {at(layout_.elements_at), format_.element, layout_.matrices > 1 ? layout_.matrix_elements : 0,
           how_.transposed ? 1 : layout_.pitch, how_.transposed ? layout_.pitch : 1};
    result.elements = core::read_only(to_);
    if (how_.kind == Rewrite::pack) result = in_atoms(result);
    if (how_.kind > Rewrite::pack) row_scales_ = move_scales(source_.matrix, result);
    launches_ = !writes ? 0 : row_scales_ != nullptr ? 2 : 1;
    return result;
  }

  bool has_launch() const { return launches_ > 0; }
  int64_t rows() const { return source_.batch * source_.rows; }

  void launch(cuda::Pairing pairing) {
    source_.pairing = pairing;
    if (--launches_ > 0) return cuda::find_row_scales(source_, row_scales_, device_, context_);
    if (how_.kind == Rewrite::copy) return cuda::copy_codes(source_, to_, device_, context_);
    if (how_.kind == Rewrite::pack) return cuda::pack_atoms(source_, to_.data, device_, context_);
    cuda::write_values(source_, to_, row_scales_, device_, context_, {how_.terms, how_.low_term});
  }

 private:
  std::byte* at(int64_t offset) const { return context_.workspace.data() + offset; }

  // A short chunk's matrices lie closer together, since their layout gives the stride.
  static core::Matrix in_atoms(core::Matrix matrix) {
    matrix.packing = core::kAtomPacking;
    if (matrix.elements.batch_stride != 0)
      matrix.elements.batch_stride = 2 * matrix.atom_layout().matrix_bytes();
    if (!matrix.scales_in_atoms()) return matrix;
    matrix.scales = {matrix.elements.data, matrix.scales.type};
    if (matrix.format.offset) matrix.offsets = {matrix.elements.data, matrix.offsets.type};
    return matrix;
  }

  // Gives the result the scales that the epilogue is to apply, and takes them from the source. Returns
  // them if they are yet to be found.
  float* move_scales(core::Matrix& source, core::Matrix& result) const {
    result.format = format_;
    result.scales = result.offsets = result.global_scale = {};
    if (how_.kind == Rewrite::fp16_rows) {
      auto* scales = reinterpret_cast<float*>(at(layout_.scales_at));
      result.scales = {scales, DType::f32, layout_.matrices > 1 ? result.rows : 0, 1, 0};
      return scales;
    }
    if (source.format.global) {
      result.scales = std::exchange(source.global_scale, {});
    } else if (format_.scaled) {
      result.scales = std::exchange(source.scales, {});
      source.format = {source.format.element};
    }
    return nullptr;
  }

  const core::Matrix& whole_;
  Format format_;
  const Rewrite& how_;
  const planning::RewrittenLayout& layout_;
  core::GroupRule groups_;
  const planning::DeviceModel& device_;
  const Context& context_;
  std::optional<std::pair<int64_t, int64_t>> held_;
  cuda::RewriteSource source_;
  core::MutableArray to_;
  float* row_scales_ = nullptr;
  int launches_ = 0;  // that the chunk still needs
};

// The smaller comes first, so that the larger finds SMs beside it.
void launch_in_pairs(OperandRewriter& a, OperandRewriter& w) {
  OperandRewriter& smaller = a.rows() < w.rows() ? a : w;
  OperandRewriter& larger = a.rows() < w.rows() ? w : a;
  while (a.has_launch() && w.has_launch()) {
    smaller.launch(cuda::Pairing::first);
    larger.launch(cuda::Pairing::second);
  }
  for (OperandRewriter* each : {&w, &a}) {
    while (each->has_launch()) each->launch(cuda::Pairing::none);
  }
}

}  // namespace

void rewrite_chunks(const core::GemmProblem& whole, const core::GroupRule& groups,
                    const planning::RewriteLaunch& launch, const planning::DeviceModel& device,
                    const Context& context, const GemmVisitor& visit) {
  const planning::GemmTraits traits = planning::traits_of(whole);
  const planning::RewriteLayout layout = layout_of(launch, traits);
  OperandRewriter a(whole.a, traits.a, launch.a, layout.a, groups, device, context);
  OperandRewriter w(whole.w, traits.w, launch.w, layout.w, groups, device, context);
  const core::MutableArray rows{context.workspace.data() + layout.out.elements_at, traits.out_type,
                                launch.batch > 1 ? layout.out.matrix_elements : 0, layout.out.pitch, 1};
  for (int64_t batch = 0; batch < whole.batch; batch += launch.batch) {
    for (int64_t n = 0; n < whole.n; n += launch.n) {
      for (int64_t m = 0; m < whole.m; m += launch.m) {
        core::GemmProblem chunk = whole;
        chunk.batch = std::min(launch.batch, whole.batch - batch);
        chunk.m = std::min(launch.m, whole.m - m);
        chunk.n = std::min(launch.n, whole.n - n);
        chunk.k *= launch.a.terms;
        chunk.w = w.chunk(batch, chunk.batch, n, chunk.n);
        chunk.a = a.chunk(batch, chunk.batch, m, chunk.m);
        launch_in_pairs(a, w);
        const core::MutableArray out = core::starting_at(whole.out.values, batch, m, n);
        chunk.out.values = launch.transposes_out ? rows : out;
        chunk.out.bias = core::starting_at(whole.out.bias, batch, 0, n);
        visit(chunk,
              (chunk.batch < launch.batch || chunk.m < launch.m ? 1 : 0) + (chunk.n < launch.n ? 2 : 0));
        if (!launch.transposes_out) continue;
        const core::Matrix results{core::read_only(rows), {}, {out.type}, chunk.m, chunk.n};
        cuda::copy_codes({results, chunk.batch, chunk.m}, out, device, context);
      }
    }
  }
}

core::GroupRule rewritten_groups(const core::GroupedProblem& whole, const planning::RewriteLaunch& launch,
                                 const Context& context) {
  if (launch.a.terms == 1 || whole.groups.axis == Groups::m) return whole.groups;
  std::byte* const values =
      context.workspace.data() + layout_of(launch, planning::traits_of(whole, 0)).group_values_at;
  return cuda::launch_stretch(whole.groups, launch.a.terms, reinterpret_cast<int32_t*>(values), context);
}

void for_each_part(const core::GemmProblem& whole, const planning::PartsLaunch& launch, std::byte* partials,
                   const GemmVisitor& visit) {
  const auto parts = [&](int64_t first, int64_t count, int64_t k) {
    core::GemmProblem gemm = whole;
    gemm.batch = count;
    gemm.k = k;
    for (core::Matrix* matrix : {&gemm.a, &gemm.w}) {
      *matrix = from_element(*matrix, 0, 0, matrix->rows, first * launch.k, k);
      if (count == 1) continue;
      matrix->elements.batch_stride = matrix->element_index(0, 0, k);
      for (core::Array* part : {&matrix->scales, &matrix->offsets})
        part->batch_stride = matrix->k_block(k) * part->column_stride;
    }
    const core::MutableArray all{partials, DType::f32, whole.m * whole.n, whole.n, 1};
    gemm.out = {core::starting_at(all, first, 0, 0), {}};
    return gemm;
  };
  const int64_t full = whole.k / launch.k;
  visit(parts(0, full, launch.k), 0);
  if (full < launch.parts) visit(parts(full, 1, whole.k % launch.k), 1);
}

}  // namespace lowmm::launch
