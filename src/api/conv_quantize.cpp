// The FP8 quantizer for 5-D tensors. Two tensors in the same layout go to quantize() as matrices.
#include <algorithm>
#include <optional>

#include "api/call.hpp"
#include "api/stream_order.hpp"
#include "api/volume_check.hpp"
#include "cpu/conv.hpp"
#include "cpu/cpu.hpp"
#include "cuda/conv/conv.hpp"
#include "cuda/cuda.hpp"
#include "lowmm/conv.hpp"

namespace lowmm {
namespace {

using api::Argument;
using api::fail;

void require_fp8(const Format& format, const api::Name& name) {
  api::require_known(format, name);
  if (format.element == DType::e4m3 && format.scaled && format.block_k == 0) return;
  fail(Error::type, name, "is {}, but must be fp8_tensor or fp8_row", format.name());
}

void refuse_other_options(const QuantizeOptions& options, const Format& format) {
  if (options.rounding != ScaleRounding::rceil)
    fail(Error::value, {"rounding"}, "is set, but {} has no e8m0 scales", format.name());
  if (options.int4_rule != Int4Rule::amax_over_7)
    fail(Error::value, {"int4_rule"}, "is set, but {} is not INT4 without offsets", format.name());
  if (api::is_given(options.global_scale, {"global_scale"}))
    fail(Error::value, {"global_scale"}, "is given, but {} has none", format.name());
  if (options.scale.type != DType::none && options.scale_ub.type != DType::none)
    fail(Error::value, {"scale"}, "is given with scale_ub, but it replaces the search that scale_ub limits");
}

// A quantizer option: one value, or one for each of `count` entries.
Argument check_option(const View& option, int64_t count, const api::Name& name) {
  if (!api::is_given(option, name)) return {};
  const bool one = std::ranges::all_of(option.shape, [](int64_t dim) { return dim == 1; });
  return api::check_volume_scales(option, !one, count, name);
}

size_t aligned_workspace_bytes(const api::CheckedVolume& source, const Format& format) {
  const core::Volume& volume = source.volume;
  if (source.memory.device.kind == Device::cpu || volume.count() == 0) return 0;
  return std::max(cuda::quantize_workspace_bytes(format),
                  cuda::quantize_volume_workspace_bytes(format.block_rows == 1 ? volume.outer : 1));
}

std::optional<core::QuantizeProblem> as_matrix(const core::VolumeQuantizeProblem& problem,
                                               const Format& format) {
  const core::Volume& source = problem.source;
  const core::MutableVolume& out = problem.out;
  for (const bool channels_fastest : {true, false}) {
    if (source.flat_stride(channels_fastest) != 1 || out.flat_stride(channels_fastest) != 1) continue;
    return core::QuantizeProblem{.source = {source.data, source.type, 0, source.outer_stride, 1},
                                 .out = {{out.data, out.type, 0, out.outer_stride, 1},
                                         problem.scales,
                                         format,
                                         out.outer,
                                         out.count() / out.outer},
                                 .amax_cap = problem.amax_cap,
                                 .given_scales = problem.given_scales,
                                 .device = problem.device,
                                 .rule = {format.element, DType::f32}};
  }
  return std::nullopt;
}

}  // namespace

size_t conv3d_quantize_workspace_bytes(const View& source, const Format& format) {
  api::require_float_type(source, {"source"});
  const api::CheckedVolume checked = api::check_volume(source, {"source"});
  require_fp8(format, {"format"});
  api::require_available(checked.memory);
  return api::with_alignment_slack(aligned_workspace_bytes(checked, format));
}

void conv3d_quantize(const View& source, const MutableOperand& out, const Context& context,
                     const QuantizeOptions& options) {
  api::require_float_type(source, {"source"});
  const api::CheckedVolume from = api::check_volume(source, {"source"});
  const api::CheckedVolumeOperand to = api::check_written_operand(out, "out");
  require_fp8(to.format, {"out", ".format"});
  api::require_same_shape(out.data, {"out"}, source, {"source"});
  refuse_other_options(options, to.format);
  const Argument scale_ub = check_option(options.scale_ub, 1, {"scale_ub"});
  const Argument scale = check_option(options.scale, to.scales.rows(), {"scale"});
  api::require_one_device({&from.memory, &to.elements.memory, &to.scales, &scale_ub, &scale});
  api::check_memory({&from.memory, &scale_ub, &scale}, {&to.elements.memory, &to.scales}, context);
  const planning::DeviceModel device = api::device_model(from.memory, context);
  if (from.volume.count() == 0) return;

  const core::VolumeQuantizeProblem problem{.source = from.volume,
                                            .out = to.elements.volume.writable(),
                                            .scale_for_each = to.format.block_rows == 1,
                                            .scales = to.scales.array<void>(),
                                            .amax_cap = static_cast<const float*>(scale_ub.data),
                                            .given_scales = scale.array(),
                                            .device = from.memory.device};
  const std::optional<core::QuantizeProblem> matrix = as_matrix(problem, to.format);
  if (device.kind == Device::cpu) {
    matrix ? cpu::quantize(*matrix, device.processors) : cpu::quantize_volume(problem, device.processors);
    return;
  }
  const Context aligned = api::with_aligned_workspace(context, aligned_workspace_bytes(from, to.format),
                                                      "conv3d_quantize_workspace_bytes()");
  matrix ? cuda::quantize(*matrix, aligned) : cuda::quantize_volume(problem, aligned);
  api::StreamOrder(problem.device, context).record(api::Arguments{&to.elements.memory, &to.scales});
}

}  // namespace lowmm
