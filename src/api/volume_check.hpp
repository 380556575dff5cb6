// Checks of a convolution's 5-D tensors.
#pragma once

#include <string_view>

#include "api/argument.hpp"
#include "core/filter.hpp"
#include "lowmm/operand.hpp"

namespace lowmm::api {

struct CheckedVolume {
  Argument memory;  // as [outer, pixel, channel] if its pixels are evenly spaced, or else a run of bytes
  core::Volume volume;
};

// Requires five dimensions, none negative or too large.
void require_volume_shape(const View& view, const Name& name);

// The caller has checked the type.
CheckedVolume check_volume(const View& view, const Name& name);

// An output must have evenly spaced pixels, so that overlap can be ruled out.
CheckedVolume check_written_volume(const View& view, const Name& name);

// FP32, BF16, FP16, fp8_tensor or fp8_row; plain, or as pack_filter() left it.
struct CheckedVolumeOperand {
  CheckedVolume elements;
  Argument scales;  // as [1, outer or 1, 1]
  Format format;
  Packing packing = Packing::plain;
  bool constant = false;

  core::Filter filter() const { return {elements.volume, scales.array(), format, packing, constant}; }
};

CheckedVolumeOperand check_volume_operand(const Operand& operand, std::string_view name);
CheckedVolumeOperand check_written_operand(const MutableOperand& operand, std::string_view name);

// Checks a filter operand, and that its window is neither empty nor too large.
CheckedVolumeOperand check_filter(const Operand& filter, std::string_view name);
void require_window(const View& filter, const Name& name);

// One FP32 value or, if `for_each`, one for each of `outer` entries; as [1, outer or 1, 1].
Argument check_volume_scales(const View& scales, bool for_each, int64_t outer, const Name& name);

}  // namespace lowmm::api
