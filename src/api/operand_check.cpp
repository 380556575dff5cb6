#include "api/operand_check.hpp"

#include "core/format_table.hpp"
#include "core/sizes.hpp"

namespace lowmm::api {
namespace {

using core::text;

Format format_of(const Operand& operand, std::string_view name) {
  if (operand.data.type == DType::none) fail(Error::type, {name}, "has no element type");
  const Format format = operand.format == Format{} ? Format{operand.data.type} : operand.format;
  require_known(format, {name, ".format"});
  if (format.element != operand.data.type) {
    fail(Error::type, {name}, "has the type {}, but {} has {} elements", lowmm::name(operand.data.type),
         format.name(), lowmm::name(format.element));
  }
  return format;
}

// Gives the logical extents.
Argument check_packed(const Operand& operand, std::string_view name) {
  if (operand.packing != core::kSlabPacking) {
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

}  // namespace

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
          matrix.packing};
}

CheckedOperand check_operand(const Operand& operand, std::string_view name) {
  const Format format = format_of(operand, name);
  require_matrix_rank(operand.data, {name});
  const bool packed = operand.packing != Packing::plain;
  Argument elements = packed ? check_packed(operand, name) : check_view(operand.data, {name});
  const auto [batch, rows, k] = elements.extents;
  core::Array array = elements.array_along_k();
  if (packed) {
    elements = raw_bytes(elements.data, slab_bytes(format.element, batch, rows, k), elements.device, {name});
    array.batch_stride = batch > 1 ? elements.bytes / batch / core::element_bytes(format.element) : 0;
  }

  const Name scales_name{name, ".scales"};
  if (is_given(operand.scales, scales_name) != format.scaled) {
    fail(Error::value, scales_name, "is {}, but {} {} scales", format.scaled ? "left out" : "given",
         format.name(), format.scaled ? "needs" : "has no");
  }
  const Argument scales =
      format.scaled ? check_scales(operand.scales, format, operand.data.shape, scales_name) : Argument{};
  return {
      elements, scales, batch, {array, scales.array(), format, rows, k, operand.packing, operand.constant}};
}

CheckedOperand check_output_operand(const MutableOperand& operand, std::string_view name) {
  if (operand.packing != Packing::plain)
    fail(Error::value, {name}, "is packed, but only pack() writes that order");
  const CheckedOperand checked = check_operand(operand, name);
  if (checked.matrix.format.scaled && checked.batch > 1 && checked.scales.batch() != checked.batch) {
    fail(Error::value, checked.scales.name, "has the shape {}, but the scales written for a batch are {}",
         text(operand.scales.shape), text(checked.matrix.format.scale_shape(operand.data.shape)));
  }
  return checked;
}

void require_known(const Format& format, const Name& name) {
  if (core::find_format(format) == nullptr) core::throw_unknown_format(format, name.text());
}

Argument check_scales(const View& scales, const Format& format, const Dims& shape, const Name& name) {
  require_fp32(scales, name);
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
  Argument column = check_view(scales, name);
  std::swap(column.extents[1], column.extents[2]);
  std::swap(column.strides[1], column.strides[2]);
  return column;
}

Dims packed_seal(DType type, const Dims& shape) {
  Dims seal = shape;
  seal[seal.size() - 1] *= core::element_bytes(type);
  for (int64_t& side : std::span(&seal[0], seal.size())) side = -1 - side;
  return seal;
}

int64_t slab_bytes(DType type, int64_t batch, int64_t rows, int64_t k) {
  const auto layout = core::SlabLayout::of(rows, k * core::element_bytes(type));
  const int64_t slab_rows = core::capped_product(layout.slabs, layout.padded_rows);
  return core::capped_product(batch, core::capped_product(slab_rows, core::SlabLayout::kSlabBytes));
}

void require_packed_alignment(const Argument& argument) {
  if (argument.address() % kPackedAlignment == 0) return;
  fail(Error::value, argument.name, "is at {:#x}, but packed weights must be aligned to {} bytes",
       argument.address(), kPackedAlignment);
}

}  // namespace lowmm::api
