#include "api/conv_check.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "api/call.hpp"
#include "api/overlap.hpp"
#include "core/sizes.hpp"

namespace lowmm::api {
namespace {

using core::text;

constexpr std::array<const char*, 3> kAxes{"depth", "height", "width"};

void set_axis(const Conv3d& conv, int axis, core::ConvShape& shape) {
  const int64_t input = conv.x.data.shape[2 + axis];
  const int64_t window = conv.filter.data.shape[2 + axis];
  const int64_t padded = input + conv.pad_before[axis] + conv.pad_after[axis];
  if (padded > core::kMaxPaddedDim) {
    fail(Error::value, {conv.pad_before[axis] > conv.pad_after[axis] ? "pad_before" : "pad_after"},
         "makes the {} of x {}, but it may not pass 2^30", kAxes[axis], padded);
  }
  const int64_t span = (window - 1) * conv.dilation[axis] + 1;
  if (span > padded) {
    fail(Error::value, {"filter"},
         "spans a {} of {} at a dilation of {}, which is larger than the padded input's {}", kAxes[axis],
         span, conv.dilation[axis], padded);
  }
  shape.input[axis] = static_cast<int>(input);
  shape.window[axis] = static_cast<int>(window);
  shape.output[axis] = static_cast<int>((padded - span) / conv.stride[axis] + 1);
  shape.stride[axis] = shape.output[axis] > 1 ? conv.stride[axis] : 1;
  shape.dilation[axis] = window > 1 ? conv.dilation[axis] : 1;
  shape.pad_before[axis] = conv.pad_before[axis];
}

// Leaves out the filter's first frames where they meet only padding, as at the start of a causal video.
void drop_padded_frames(core::ConvProblem& problem) {
  core::ConvShape& shape = problem.shape;
  const int64_t lead =
      shape.pad_before[0] - int64_t{shape.output[0] - 1} * shape.stride[0];  // of the last window
  if (lead <= 0 || problem.fp4_block != 0 || shape.channels == 0) return;
  const auto frames =
      static_cast<int>(std::min<int64_t>(ceil_div(lead, shape.dilation[0]), shape.window[0] - 1));
  if (frames * shape.dilation[0] > shape.pad_before[0]) return;
  core::Volume& filter = problem.filter.elements;
  int64_t offset = core::bytes_of(filter.type, frames * filter.strides[0]);
  if (problem.filter.packing != Packing::plain) {
    const core::FilterLayout layout = problem.filter.packed_layout();
    const int64_t row_bytes = int64_t{frames} * shape.window[1] * shape.window[2] * layout.tap_bytes();
    if (layout.order != core::FilterOrder::taps || row_bytes % core::KBlockLayout::kKBlockBytes != 0) return;
    offset = layout.k_blocks().offset(0, row_bytes);
  }
  filter.data = reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(filter.data) + offset);
  filter.dims[0] = shape.window[0] -= frames;
  shape.pad_before[0] -= frames * shape.dilation[0];
  if (shape.window[0] > 1) return;
  filter.strides[0] = 0;
  shape.dilation[0] = 1;
}

}  // namespace

void require_at_least(const core::Dims3& values, int least, const Name& name) {
  if (std::ranges::min(values) >= least) return;
  fail(Error::value, name, "is {}, but none may be {}", text(Dims{values[0], values[1], values[2]}),
       least == 0 ? "negative" : "below 1");
}

Argument check_channel_values(const View& values, int64_t channels, const Name& name) {
  if (!is_given(values, name)) return {};
  require_float_type(values, name);
  if (values.shape != Dims{channels}) {
    fail(Error::value, name, "has the shape {}, but must be [{}], one for each output channel",
         text(values.shape), channels);
  }
  return check_view(values, name);
}

core::ConvShape check_conv_shape(const Conv3d& conv) {
  if (conv.groups != 1)
    fail(Error::value, {"groups"}, "is {}, but must be 1: grouped convolution is not supported", conv.groups);
  require_volume_shape(conv.x.data, {"x"});
  require_volume_shape(conv.filter.data, {"filter"});
  require_window(conv.filter.data, {"filter"});
  const Dims& x = conv.x.data.shape;
  const Dims& filter = conv.filter.data.shape;
  if (filter[1] != x[1]) {
    fail(Error::value, {"filter"},
         "has the shape {}, but x has {}, and their channels ({} and {}) must be equal", text(filter),
         text(x), filter[1], x[1]);
  }
  require_at_least(conv.stride, 1, {"stride"});
  require_at_least(conv.dilation, 1, {"dilation"});
  require_at_least(conv.pad_before, 0, {"pad_before"});
  require_at_least(conv.pad_after, 0, {"pad_after"});
  core::ConvShape shape{.batch = x[0], .filters = filter[0], .channels = static_cast<int>(x[1])};
  for (int axis = 0; axis < 3; ++axis) set_axis(conv, axis, shape);
  return shape;
}

CheckedConv::CheckedConv(const Conv3d& conv)
    : accumulate_(conv.options.accumulate), fast_accum_(conv.options.fast_accum) {
  if (conv.x.packing != Packing::plain) fail(Error::value, {"x"}, "is packed, but only the filter may be");
  x_ = check_volume_operand(conv.x, "x");
  filter_ = check_filter(conv.filter, "filter");
  shape_ = check_conv_shape(conv);
  require_float_type(conv.out, {"out"});
  if (conv.out.shape != output_dims(shape_)) {
    fail(Error::value, {"out"}, "has the shape {}, but x {} and the filter {} give {}", text(conv.out.shape),
         text(conv.x.data.shape), text(conv.filter.data.shape), text(output_dims(shape_)));
  }
  out_ = check_written_volume(conv.out, {"out"});
  bias_ = check_channel_values(conv.options.bias, shape_.filters, {"bias"});
  check_residual(conv);
  check_fp4(conv.options);
  operands_ = operand_type(conv.options.as_bf16);
  require_one_device(
      {&x_.elements.memory, &x_.scales, &filter_.elements.memory, &filter_.scales, &out_.memory});
  require_one_device({&x_.elements.memory, &bias_, &residual_, &act_amax_});
}

void CheckedConv::check_residual(const Conv3d& conv) {
  const Name name{"residual"};
  const View& residual = conv.options.residual;
  if (!is_given(residual, name)) return;
  if (accumulate_) fail(Error::value, name, "is given with accumulate, but only one of them can be added");
  require_same_shape(residual, name, conv.out, {"out"});
  if (residual.type != conv.out.type) {
    fail(Error::type, name, "has the type {}, but must have that of out, {}", lowmm::name(residual.type),
         lowmm::name(conv.out.type));
  }
  residual_ = check_volume(residual, name).memory;
  if (residual_.extents != out_.memory.extents || residual_.strides != out_.memory.strides) {
    fail(Error::value, name, "has the strides {}, but must have those of out, {}", text(residual.strides),
         text(conv.out.strides));
  }
  if (!empty() && (residual_.address() - out_.memory.address()) % 16 != 0) {
    fail(Error::value, name,
         "lies at {:#x} and out at {:#x}, but their distance must be a multiple of 16 bytes",
         residual_.address(), out_.memory.address());
  }
}

void CheckedConv::check_fp4(const Conv3dOptions& options) {
  const Name name{"act_amax"};
  const int block = options.fp4_block_size;
  const bool given = is_given(options.act_amax, name);
  if (block == 0) {
    if (given) fail(Error::value, name, "is given, but fp4_block_size is 0, and only FP4 has a use for it");
    return;
  }
  if (block < 16 || block > 256 || !std::has_single_bit(static_cast<unsigned>(block)))
    fail(Error::value, {"fp4_block_size"}, "is {}, but must be 16, 32, 64, 128 or 256, or 0 for none", block);
  if (!given)
    fail(Error::value, name, "is left out, but FP4 needs the activations' amax for its global scale");
  act_amax_ = check_volume_scales(options.act_amax, false, 1, name);
  fp4_block_ = block;
}

DType CheckedConv::operand_type(bool as_bf16) const {
  const Format& x = x_.format;
  const Format& filter = filter_.format;
  if (x.block_rows != 0)
    fail(Error::type, {"x", ".format"}, "is {}, but x can have only one scale", x.name());
  if (fp4_block_ != 0) {
    if (!x.scaled && !filter.scaled) return DType::bf16;
    fail(Error::type, {x.scaled ? "x" : "filter"}, "is {}, but under FP4 must be fp32, bf16 or fp16",
         (x.scaled ? x : filter).name());
  }
  const auto rounded = [](const Format& format) {
    return format.element == DType::f32 ? DType::bf16 : format.element;
  };
  if (rounded(x) != rounded(filter)) {
    fail(Error::type, {"filter"},
         "is {}, but x is {}; both must be FP8, both fp16, or each of them bf16 or fp32", filter.name(),
         x.name());
  }
  return !as_bf16 && (x.element == DType::f32 || filter.element == DType::f32) ? DType::f32 : rounded(x);
}

void CheckedConv::check_memory(const Context& context) const {
  api::check_memory({&x_.elements.memory, &x_.scales, &filter_.elements.memory, &filter_.scales},
                    {&out_.memory}, context);
  const Argument residual = unless_same(residual_, out_.memory);
  api::check_memory({&bias_, &residual, &act_amax_}, {&out_.memory}, context);
}

core::ConvProblem CheckedConv::problem() const {
  core::ConvProblem result{.shape = shape_,
                           .x = x_.elements.volume,
                           .x_scale = x_.scales.array(),
                           .filter = filter_.filter(),
                           .out = {out_.memory.array_along_k<void>(), bias_.array(), accumulate_},
                           .operands = operands_,
                           .fp4_block = fp4_block_,
                           .act_amax = static_cast<const float*>(act_amax_.data),
                           .fast_accum = fast_accum_,
                           .device = out_.memory.device};
  core::ConvShape& shape = result.shape;
  if (empty() || result.x.count() == 0) {  // no value or scale of an operand reaches the result
    shape.batch = std::max<int64_t>(shape.batch, 1);
    shape.filters = std::max<int64_t>(shape.filters, 1);
    shape.channels = result.fp4_block = 0;
    result.operands = DType::bf16;
    result.x = core::channels_first(nullptr, DType::bf16, shape.batch, 0, shape.input).readable();
    result.x_scale = {};
    result.filter = {core::channels_first(nullptr, DType::bf16, shape.filters, 0, shape.window).readable(),
                     {},
                     {DType::bf16}};
  }
  drop_padded_frames(result);
  if (residual_.type != DType::none) {
    result.out.accumulate = true;
    result.out.addend_offset = static_cast<int64_t>(residual_.address() - out_.memory.address());
  }
  core::MutableArray& out = result.out.values;
  if (shape.pixels() == 1) out.row_stride = out.batch_stride;
  result.batch_merged = shape.batch == 1 || out.batch_stride == shape.pixels() * out.row_stride;
  if (result.batch_merged) out.batch_stride = 0;
  return result;
}

}  // namespace lowmm::api
