#include "plan/traits.hpp"

#include <cstdint>

namespace lowmm::planning {
namespace {

// Coordinates are 32-bit and tiles overhang; strides have 40 bits.
constexpr int64_t kMaxMapExtent = int64_t{1} << 29;
constexpr int64_t kMaxMapStride = int64_t{1} << 40;

template <class Void>
bool is_aligned(const core::BasicArray<Void>& array) {
  return array.column_stride == 1 && reinterpret_cast<uintptr_t>(array.data) % 16 == 0 &&
         core::bytes_of(array.type, array.row_stride) % 16 == 0 &&
         core::bytes_of(array.type, array.batch_stride) % 16 == 0;
}

template <class Void>
bool is_mappable(const core::BasicArray<Void>& array, int64_t batch, int64_t rows, int64_t columns) {
  const auto bytes = [&](int64_t count) { return core::bytes_of(array.type, count); };
  return is_aligned(array) && (rows == 1 || array.row_stride >= columns) && batch <= kMaxMapExtent &&
         rows <= kMaxMapExtent && bytes(columns) <= kMaxMapExtent &&
         bytes(array.row_stride) < kMaxMapStride && bytes(array.batch_stride) < kMaxMapStride;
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
  }
  return traits;
}

}  // namespace

bool fits_map(const core::Array& array, int64_t batch, int64_t rows, int64_t columns) {
  return is_mappable(array, batch, rows, columns);
}

GemmTraits traits_of(const core::GemmProblem& problem) {
  const core::MutableArray& out = problem.out.values;
  const int64_t batch = problem.batch > 0 ? problem.batch : 1;
  // A store is clipped in whole 16-byte pieces, so rows must end on one.
  const bool tma_store = core::element_bytes(out.type) == 2 && !problem.out.accumulate &&
                         problem.n % 8 == 0 && is_mappable(out, batch, problem.m, problem.n);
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
          .fast_accum = problem.fast_accum,
          .math = problem.math};
}

}  // namespace lowmm::planning
