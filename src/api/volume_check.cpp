#include "api/volume_check.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "api/operand_check.hpp"
#include "core/conv_problem.hpp"
#include "core/sizes.hpp"

namespace lowmm::api {
namespace {

using core::text;

constexpr size_t kRank = 5;

// Fills strides by core::Volume's rules. Returns the span in elements.
int64_t fill_strides(const View& view, std::array<int64_t, kRank>& strides) {
  int64_t count = 1;
  int64_t reach = 1;
  for (size_t axis = kRank; axis-- > 0; count *= view.shape[axis]) {
    if (view.shape[axis] <= 1) continue;
    strides[axis] = view.strides.empty() ? count : view.strides[axis];
    reach = core::capped_sum(reach, core::capped_product(view.shape[axis] - 1, strides[axis]));
  }
  if (count == 0) strides = {};
  if (view.shape[1] <= 1) strides[1] = 1;
  return count == 0 ? 0 : reach;
}

Format format_of(const Operand& operand, std::string_view name) {
  const Format format = check_format(operand, name);
  if (format.scaled && (format.element != DType::e4m3 || format.block_k != 0)) {
    fail(Error::type, {name, ".format"},
         "is {}, but a convolution takes fp32, bf16, fp16, fp8_tensor and, for its filter, fp8_row",
         format.name());
  }
  return format;
}

CheckedVolume check_packed(const Operand& operand, std::string_view name) {
  const View& view = operand.data;
  if (operand.packing != core::kTapPacking && operand.packing != core::kChannelPacking) {
    fail(Error::value, {name, ".packing"}, "is {}, which pack_filter() does not make",
         static_cast<int>(operand.packing));
  }
  CheckedVolume checked = check_volume({view.data, view.type, view.shape, {}, view.device}, {name});
  if (view.strides != packed_seal(view.type, view.shape) || view.device.kind != Device::cuda) {
    fail(Error::value, {name},
         "is {} {} on {}, which is not as pack_filter() left it; a packed filter cannot be sliced or altered",
         lowmm::name(view.type), text(view.shape), text(view.device));
  }
  require_window(view, {name});
  const core::Filter filter{checked.volume, {}, {}, operand.packing};
  checked.memory =
      raw_bytes(view.data, filter.packed_layout().k_blocks().matrix_bytes(), view.device, {name});
  require_packed_alignment(checked.memory);
  return checked;
}

}  // namespace

void require_volume_shape(const View& view, const Name& name) {
  if (view.shape.size() != kRank) {
    fail(Error::value, name,
         "has the shape {}, but must have 5 dimensions: two, then depth, height and width", text(view.shape));
  }
  // Copies pad the channels, and may upcast the elements.
  Dims padded = view.shape;
  if (padded[1] > 0) padded[1] = core::capped_sum(padded[1], 16);
  if (const char* fault = core::shape_fault(DType::f32, padded)) {
    fail(Error::value, name, "has the shape {}, {}", text(view.shape), fault);
  }
  if (std::max({view.shape[2], view.shape[3], view.shape[4]}) > core::kMaxPaddedDim) {
    fail(Error::value, name, "has the shape {}, but no depth, height or width may pass 2^30",
         text(view.shape));
  }
}

CheckedVolume check_volume(const View& view, const Name& name) {
  require_volume_shape(view, name);
  require_strides(view, name);
  std::array<int64_t, kRank> strides{};
  const int64_t reach = fill_strides(view, strides);
  if (core::capped_product(reach, core::element_bytes(view.type)) == core::kTooLarge) {
    fail(Error::value, name, "has the shape {} and the strides {}, whose byte count overflows",
         text(view.shape), text(view.strides));
  }
  const auto dim = [&](size_t axis) { return static_cast<int>(view.shape[axis]); };
  const core::Volume volume{view.data,
                            view.type,
                            view.shape[0],
                            view.shape[1],
                            {dim(2), dim(3), dim(4)},
                            strides[0],
                            strides[1],
                            {strides[2], strides[3], strides[4]}};
  View memory{view.data, view.type, {reach}, {}, view.device};
  if (const std::optional<int64_t> step = volume.place_stride()) {
    memory.shape = {volume.outer, core::product(volume.dims), volume.channels};
    memory.strides = {volume.outer_stride, *step, volume.channel_stride};
  }
  return {check_view(memory, name), volume};
}

CheckedVolume check_written_volume(const View& view, const Name& name) {
  const CheckedVolume checked = check_volume(view, name);
  if (!checked.volume.place_stride()) {
    fail(
        Error::value, name,
        "has the shape {} and the strides {}, but its depth, height and width must be evenly spaced, as they "
        "are in NCDHW and NDHWC",
        text(view.shape), text(view.strides));
  }
  return checked;
}

Argument check_volume_scales(const View& scales, bool for_each, int64_t outer, const Name& name) {
  require_fp32(scales, name);
  const int64_t count = for_each ? outer : 1;
  const Dims& shape = scales.shape;
  const bool fits = shape.empty() ? count == 1
                                  : shape[0] == count && std::all_of(shape.begin() + 1, shape.end(),
                                                                     [](int64_t dim) { return dim == 1; });
  if (!fits) fail(Error::value, name, "has the shape {}, but must be [{}]", text(shape), count);
  const Dims strides = scales.strides.empty() ? Dims{} : Dims{scales.strides[0], 0};
  return check_view({scales.data, scales.type, {count, 1}, strides, scales.device}, name);
}

CheckedVolumeOperand check_volume_operand(const Operand& operand, std::string_view name) {
  CheckedVolumeOperand checked;
  checked.format = format_of(operand, name);
  checked.packing = operand.packing;
  checked.constant = operand.constant;
  checked.elements =
      operand.packing == Packing::plain ? check_volume(operand.data, {name}) : check_packed(operand, name);
  const Format& format = checked.format;
  const Name scales{name, ".scales"};
  if (has_part(operand.scales, scales, format, format.scaled, "scales"))
    checked.scales =
        check_volume_scales(operand.scales, format.block_rows == 1, operand.data.shape[0], scales);
  for (const auto& [part, field] :
       {std::pair{&operand.offsets, ".offsets"}, std::pair{&operand.global_scale, ".global_scale"}}) {
    if (is_given(*part, {name, field}))
      fail(Error::value, {name, field}, "is given, but {} has none", format.name());
  }
  return checked;
}

CheckedVolumeOperand check_written_operand(const MutableOperand& operand, std::string_view name) {
  if (operand.packing != Packing::plain)
    fail(Error::value, {name}, "is packed, but only pack_filter() writes that order");
  CheckedVolumeOperand checked = check_volume_operand(operand, name);
  checked.elements = check_written_volume(operand.data, {name});
  return checked;
}

void require_window(const View& filter, const Name& name) {
  const Dims& shape = filter.shape;
  if (std::min({shape[2], shape[3], shape[4]}) < 1) {
    fail(Error::value, name, "has the shape {}, but its depth, height and width must be at least 1",
         text(shape));
  }
  if (shape[2] * shape[3] * shape[4] > core::kMaxWindow / round_up(std::max<int64_t>(shape[1], 1), 16)) {
    fail(Error::value, name,
         "has the shape {}, but a window, with its channels rounded up to 16, may hold at most 2^26 elements",
         text(shape));
  }
  if (core::capped_product(shape[0] + 16, int64_t{4} * core::kMaxWindow) == core::kTooLarge) {
    fail(Error::value, name, "has the shape {}, whose packed byte count overflows", text(shape));
  }
}

CheckedVolumeOperand check_filter(const Operand& filter, std::string_view name) {
  const CheckedVolumeOperand checked = check_volume_operand(filter, name);
  require_window(filter.data, {name});
  return checked;
}

}  // namespace lowmm::api
