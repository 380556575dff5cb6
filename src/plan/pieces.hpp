// What lies between the steps of a call.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/problem.hpp"
#include "core/sizes.hpp"
#include "plan/workspace.hpp"

namespace lowmm::planning {

// Arrays and matrices in the workspace.
class Pieces {
 public:
  // With no workspace the addresses are made up, and only their alignment counts.
  explicit Pieces(std::byte* workspace)
      : start_(workspace != nullptr ? reinterpret_cast<uintptr_t>(workspace) : kWorkspaceAlignment) {}

  int64_t used() const { return layout_.bytes(); }

  template <class T = std::byte>
  T* take(int64_t count, int64_t bytes_each = sizeof(T)) {
    return reinterpret_cast<T*>(start_ + layout_.take(core::capped_product(count, bytes_each)));
  }

  core::MutableArray array(DType type, int64_t rows, int64_t pitch) {
    return {take(rows, core::bytes_of(type, pitch)), type, 0, pitch, 1};
  }

  // Every row starts on 16 bytes, and has room for whole vectors.
  core::MutableMatrix elements(const Format& format, int64_t rows, int64_t k) {
    return {.elements = array(format.element, rows, round_up(k, 32)),
            .scales = {},
            .format = format,
            .rows = rows,
            .k = k};
  }

  // Scales along K can be read four at a time.
  core::MutableArray blocks(const core::MutableMatrix& matrix, DType type) {
    if (type == DType::none) return {};
    const Format& format = matrix.format;
    core::MutableArray result =
        array(type, block_count(matrix.rows, format.block_rows),
              format.block_k == 0 ? 1 : round_up(ceil_div(matrix.k, format.block_k), 4));
    if (format.block_rows == 0) result.row_stride = 0;
    if (format.block_k == 0) result.column_stride = 0;
    return result;
  }

  core::MutableMatrix matrix(const Format& format, int64_t rows, int64_t k) {
    core::MutableMatrix result = elements(format, rows, k);
    result.scales = blocks(result, format.scale_type());
    if (format.offset) result.offsets = blocks(result, DType::f32);
    if (format.global) result.global_scale = {take<float>(1), DType::f32};
    return result;
  }

 private:
  uintptr_t start_;
  WorkspaceLayout layout_;
};

// Under the default rules. A calibrated scale is the global one, where the format has that.
inline core::QuantizeProblem quantizer(const core::Array& source, const core::MutableMatrix& out,
                                       Device device, const core::Array& input_scale = {}) {
  return {.source = source,
          .out = out,
          .given_scales = out.format.global ? core::Array{} : input_scale,
          .device = device,
          .rule = {out.format.element, out.scales.type, out.offsets.type},
          .given_global_scale = out.format.global ? input_scale : core::Array{}};
}

}  // namespace lowmm::planning
