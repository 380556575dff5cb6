#include "api/operand_check.hpp"

#include "core/format_table.hpp"
#include "core/sizes.hpp"

namespace lowmm::api {
namespace {

using core::text;

// Validates packed elements, and returns their logical shape.
Argument check_packed(const Operand& operand, std::string_view name) {
  if (operand.packing != core::gpu_packing(operand.data.type)) {
    fail(Error::value, {name, ".packing"}, "is {}, which pack() does not make",
         static_cast<int>(operand.packing));
  }
  const View& view = operand.data;
  const Argument logical = check_view({view.data, view.type, view.shape, {}, view.device}, {name});
  if (view.strides != packed_seal(view.type, view.shape) || view.device.kind != Device::cuda) {
    fail(Error::value, {name},
         "is {} {} on {}, which is not as pack() left it; a packed operand cannot be sliced or altered",
         lowmm::name(view.type), text(view.shape), text(view.device));
  }
  require_packed_alignment(logical);
  return logical;
}

Dims without_batch(const Dims& shape) { return {shape[shape.size() - 2], shape[shape.size() - 1]}; }

// An operand's scales or offsets. Those in atoms take no bytes beside the elements'.
Argument check_blocks(const Operand& operand, const View& part, const Format& format, const Name& name) {
  if (!core::scales_in_atoms(operand.packing, format))
    return check_scales(part, format, operand.data.shape, name);
  const View sealed = part_of_atoms(operand, part.type);
  if (part.data != sealed.data || part.shape != sealed.shape || part.strides != sealed.strides ||
      part.device != sealed.device) {
    fail(Error::value, name, "is not as pack() left it; a packed operand cannot be sliced or altered");
  }
  return {.name = name, .data = part.data, .type = part.type, .device = part.device};
}

Argument check_own_scales(const Operand& operand, const Format& format, const Name& name) {
  if (!has_part(operand.scales, name, format, format.scaled, "scales")) return {};
  if (format.element == DType::i4) {
    require_float_type(operand.scales, name);
  } else if (operand.scales.type != format.scale_type()) {
    fail(Error::type, name, "has the type {}, but must be {} for {}", lowmm::name(operand.scales.type),
         lowmm::name(format.scale_type()), format.name());
  }
  return check_blocks(operand, operand.scales, format, name);
}

Argument check_offsets(const Operand& operand, const Format& format, const Name& name) {
  if (!has_part(operand.offsets, name, format, format.offset, "offsets")) return {};
  if (operand.offsets.type != DType::f32 && operand.offsets.type != operand.scales.type) {
    fail(Error::type, name, "has the type {}, but must be fp32 or the type of the scales, {}",
         lowmm::name(operand.offsets.type), lowmm::name(operand.scales.type));
  }
  return check_blocks(operand, operand.offsets, format, name);
}

void require_one_for_each_matrix(const Argument& part, const View& view, int64_t batch, const Dims& needed) {
  if (part.type == DType::none || part.batch() == batch) return;
  fail(Error::value, part.name, "has the shape {}, but those written for a batch are {}", text(view.shape),
       text(needed));
}

}  // namespace

bool has_part(const View& part, const Name& name, const Format& format, bool needed, std::string_view noun) {
  if (is_given(part, name) != needed) {
    fail(Error::value, name, "is {}, but {} {} {}", needed ? "left out" : "given", format.name(),
         needed ? "needs" : "has no", noun);
  }
  return needed;
}

Format check_format(const Operand& operand, std::string_view name) {
  if (operand.data.type == DType::none) fail(Error::type, {name}, "has no element type");
  const Format format = operand.format == Format{} ? Format{operand.data.type} : operand.format;
  require_known(format, {name, ".format"});
  if (format.element != operand.data.type) {
    fail(Error::type, {name}, "has the type {}, but {} has {} elements", lowmm::name(operand.data.type),
         format.name(), lowmm::name(format.element));
  }
  return format;
}

core::MutableMatrix CheckedOperand::mutable_matrix() const {
  const auto writable = [](const core::Array& array) {
    return core::MutableArray{const_cast<void*>(array.data), array.type, array.batch_stride, array.row_stride,
                              array.column_stride};
  };
  return {writable(matrix.elements),
          writable(matrix.scales),
          matrix.format,
          matrix.rows,
          matrix.k,
          matrix.packing,
          false,
          writable(matrix.offsets),
          writable(matrix.global_scale)};
}

CheckedOperand check_operand(const Operand& operand, std::string_view name) {
  const Format format = check_format(operand, name);
  require_matrix_rank(operand.data, {name});
  const bool packed = operand.packing != Packing::plain;
  Argument elements = packed ? check_packed(operand, name) : check_view(operand.data, {name});
  const auto [batch, rows, k] = elements.extents;
  core::Array array = elements.array_along_k();
  if (packed) {
    const int64_t bytes = gpu_packed_bytes(format, batch, rows, k, operand.scales.type, operand.offsets.type);
    elements = raw_bytes(elements.data, bytes, elements.device, {name});
    array.batch_stride = batch > 1 ? elements.bytes / batch / 4 * (32 / bit_width(format.element)) : 0;
  }

  const Argument scales = check_own_scales(operand, format, {name, ".scales"});
  const Argument offsets = check_offsets(operand, format, {name, ".offsets"});
  const Name global_name{name, ".global_scale"};
  const Argument global = has_part(operand.global_scale, global_name, format, format.global, "global_scale")
                              ? check_global_scale(operand.global_scale, batch, global_name)
                              : Argument{};
  return {elements,
          scales,
          offsets,
          global,
          batch,
          {array, scales.array(), format, rows, k, operand.packing, operand.constant, offsets.array(),
           global.array()}};
}

CheckedOperand check_output_operand(const MutableOperand& operand, std::string_view name) {
  if (operand.packing != Packing::plain)
    fail(Error::value, {name}, "is packed, but only pack() writes that order");
  const CheckedOperand checked = check_operand(operand, name);
  if (checked.batch > 1) {
    const Dims blocks = checked.matrix.format.scale_shape(operand.data.shape);
    require_one_for_each_matrix(checked.scales, operand.scales, checked.batch, blocks);
    require_one_for_each_matrix(checked.offsets, operand.offsets, checked.batch, blocks);
    require_one_for_each_matrix(checked.global_scale, operand.global_scale, checked.batch, {checked.batch});
  }
  return checked;
}

void require_known(const Format& format, const Name& name) {
  if (core::find_format(format) == nullptr) core::throw_unknown_format(format, name.text());
}

Argument check_scales(const View& scales, const Format& format, const Dims& shape, const Name& name) {
  const Dims full = format.scale_shape(shape);
  const Dims blocks = without_batch(full);
  const Dims& given = scales.shape;
  if (given == full || given == blocks || given == Dims{1, blocks[0], blocks[1]})
    return check_view(scales, name);

  const bool one_for_each_row_block = format.block_k == 0 && given == Dims{blocks[0]};
  const bool one_for_all = format.block_k == 0 && format.block_rows == 0 && given.empty();
  if (!one_for_each_row_block && !one_for_all) {
    fail(Error::value, name, "has the shape {}, but {} of the shape {} needs {}", text(given), format.name(),
         text(shape), text(full));
  }
  return check_view(scales, name).swapped(1, 2);
}

Argument check_global_scale(const View& global_scale, int64_t batch, const Name& name) {
  require_fp32(global_scale, name);
  if (is_one_value(global_scale)) return check_view(global_scale, name);
  if (global_scale.shape != Dims{batch}) {
    fail(Error::value, name, "has the shape {}, but must be one value or [B], with B = {}",
         text(global_scale.shape), batch);
  }
  return check_view(global_scale, name).swapped(0, 2);
}

Dims packed_seal(DType type, const Dims& shape) {
  Dims seal = shape;
  seal[seal.size() - 1] *= bit_width(type) / 4;
  for (int64_t& dim : std::span(&seal[0], seal.size())) dim = -1 - dim;
  return seal;
}

View part_of_atoms(const Operand& packed, DType type) {
  const Dims blocks = packed.format.scale_shape(packed.data.shape);
  Dims sealed = blocks;
  sealed[sealed.size() - 1] =
      core::AtomLayout::of(packed.format, 1, 1, packed.scales.type, packed.offsets.type).atom_bytes();
  return {packed.data.data, type, blocks, packed_seal(type, sealed), packed.data.device};
}

int64_t gpu_packed_bytes(const Format& format, int64_t batch, int64_t rows, int64_t k, DType scales,
                         DType offsets) {
  if (core::gpu_packing(format.element) == core::kAtomPacking) {
    const auto atoms = core::AtomLayout::of(format, rows, k, scales, offsets);
    return core::capped_product(core::capped_product(batch, atoms.k_blocks),
                                core::capped_product(atoms.row_atoms, atoms.atom_bytes()));
  }
  const auto layout = core::KBlockLayout::of(rows, core::bytes_of(format.element, k));
  const int64_t k_block_rows = core::capped_product(layout.k_blocks, layout.padded_rows);
  return core::capped_product(batch, core::capped_product(k_block_rows, core::KBlockLayout::kKBlockBytes));
}

void require_packed_alignment(const Argument& argument) {
  if (argument.address() % kPackedAlignment == 0) return;
  fail(Error::value, argument.name, "is at {:#x}, but packed weights must be aligned to {} bytes",
       argument.address(), kPackedAlignment);
}

}  // namespace lowmm::api
