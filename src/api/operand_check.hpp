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

  // The operand must come from a MutableOperand.
  core::MutableMatrix mutable_matrix() const;
};

// Whether a part is present. Throws unless the format agrees.
bool has_part(const View& part, const Name& name, const Format& format, bool needed, std::string_view noun);

// The operand's format, or its element type's if omitted.
Format check_format(const Operand& operand, std::string_view name);

CheckedOperand check_operand(const Operand& operand, std::string_view name);

// An output operand: plain, and with separate scales for each matrix.
CheckedOperand check_output_operand(const MutableOperand& operand, std::string_view name);

void require_known(const Format& format, const Name& name);

// Checks scales or offsets of a valid type, for a tensor of `shape`. docs/api.md lists the allowed shapes.
Argument check_scales(const View& scales, const Format& format, const Dims& shape, const Name& name);

// One FP32 value, or one for each matrix, as [batch, 1, 1].
Argument check_global_scale(const View& global_scale, int64_t batch, const Name& name);

// A packed operand's stand-in for strides. It records the sizes, so that a slice is noticed, and is negative,
// so that the view is refused as a plain one.
Dims packed_seal(DType type, const Dims& shape);

// The view that stands for scales or offsets inside atoms. It is sealed too, and records the atoms' size.
View part_of_atoms(const Operand& packed, DType type);

// The bytes of the K blocks or atoms that hold the elements, or core::kTooLarge.
int64_t gpu_packed_bytes(const Format& format, int64_t batch, int64_t rows, int64_t k, DType scales,
                         DType offsets);

inline constexpr int kPackedAlignment = 16;
void require_packed_alignment(const Argument& argument);

}  // namespace lowmm::api
