// Checks of one operand: its format, its elements in either order, and its scales.
#pragma once

#include <string_view>

#include "api/argument.hpp"
#include "core/problem.hpp"
#include "lowmm/operand.hpp"

namespace lowmm::api {

struct CheckedOperand {
  Argument elements;  // when packed, the run of bytes that holds them
  Argument scales;
  Argument offsets;
  Argument global_scale;
  int64_t batch = 1;
  core::Matrix matrix;

  // Only for an operand that came from a mutable one.
  core::MutableMatrix mutable_matrix() const;
};

// Its own, or that of its elements where it is left out.
Format check_format(const Operand& operand, std::string_view name);

CheckedOperand check_operand(const Operand& operand, std::string_view name);

// An operand that a call fills: it is plain, and each of its matrices has scales of its own.
CheckedOperand check_output_operand(const MutableOperand& operand, std::string_view name);

void require_known(const Format& format, const Name& name);

// Scales or offsets for a tensor of `shape`, in any of the shapes that docs/api.md allows. The caller has
// checked their type.
Argument check_scales(const View& scales, const Format& format, const Dims& shape, const Name& name);

// One FP32 value, or one for each matrix, as [batch, 1, 1].
Argument check_global_scale(const View& global_scale, int64_t batch, const Name& name);

// What a packed operand holds in place of strides. It records the sizes, so that a slice is noticed, and is
// negative, so that the view is refused as a plain one.
Dims packed_seal(DType type, const Dims& shape);

// The view that stands for scales or offsets inside atoms. It is sealed too, and records the atoms' size.
View part_of_atoms(const Operand& packed, DType type);

// The bytes of the slabs or atoms that hold the elements, or core::kTooLarge.
int64_t gpu_packed_bytes(const Format& format, int64_t batch, int64_t rows, int64_t k, DType scales,
                         DType offsets);

inline constexpr int kPackedAlignment = 16;
void require_packed_alignment(const Argument& argument);

}  // namespace lowmm::api
