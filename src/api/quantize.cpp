#include "lowmm/quantize.hpp"

#include "api/call.hpp"
#include "api/operand_check.hpp"
#include "api/stream_order.hpp"
#include "cpu/cpu.hpp"
#include "cuda/cuda.hpp"
#include "cuda/quantize/transposed_source.hpp"

namespace lowmm {
namespace {

using api::Argument;
using api::fail;
using api::Name;

bool is_given_option(const View& option, const Format& format, const Name& name) {
  if (!api::is_given(option, name)) return false;
  if (!format.scaled) fail(Error::value, name, "is given, but {} has no scales", format.name());
  if (format.offset)
    fail(Error::value, name, "is given, but {} takes its scales from each block's range", format.name());
  api::require_fp32(option, name);
  return true;
}

Argument check_scale_ub(const View& scale_ub, const Format& format) {
  const Name name{"scale_ub"};
  return is_given_option(scale_ub, format, name) ? api::check_one_value(scale_ub, name) : Argument{};
}

Argument check_given_scale(const QuantizeOptions& options, const Format& format, const Dims& shape) {
  const Name name{"scale"};
  if (!is_given_option(options.scale, format, name)) return {};
  if (format.narrow_scale != DType::none) {
    fail(Error::value, name, "is given, but {} always searches for its block scales", format.name());
  }
  if (options.scale_ub.type != DType::none) {
    fail(Error::value, name, "is given with scale_ub, but it replaces the search that scale_ub limits");
  }
  return api::is_one_value(options.scale) ? api::check_view(options.scale, name)
                                          : api::check_scales(options.scale, format, shape, name);
}

Argument check_given_global_scale(const View& global_scale, const Format& format, int64_t batch) {
  const Name name{"global_scale"};
  if (!api::is_given(global_scale, name)) return {};
  if (!format.global) fail(Error::value, name, "is given, but {} has none", format.name());
  return api::check_global_scale(global_scale, batch, name);
}

core::ScaleRule check_rule(const QuantizeOptions& options, const core::Matrix& out) {
  const Format& format = out.format;
  if (options.rounding > ScaleRounding::even) {
    fail(Error::value, {"rounding"}, "is {}, but must be rceil, floor, ceil or even",
         static_cast<int>(options.rounding));
  }
  if (options.rounding != ScaleRounding::rceil && format.narrow_scale != DType::e8m0) {
    fail(Error::value, {"rounding"}, "is set, but {} has no e8m0 scales", format.name());
  }
  if (options.int4_rule > Int4Rule::amax_over_8) {
    fail(Error::value, {"int4_rule"}, "is {}, but must be amax_over_7 or amax_over_8",
         static_cast<int>(options.int4_rule));
  }
  if (options.int4_rule != Int4Rule::amax_over_7 && (format.element != DType::i4 || format.offset)) {
    fail(Error::value, {"int4_rule"}, "is set, but {} is not INT4 without offsets", format.name());
  }
  return {format.element, out.scales.type, out.offsets.type, options.rounding, options.int4_rule};
}

size_t aligned_workspace_bytes(const Argument& source, const Format& format) {
  return source.bytes == 0 ? 0 : api::quantizer_bytes(format, source.device);
}

size_t transposing_bytes(const Argument& source, const Format& format) {
  if (source.bytes == 0 || source.device.kind == Device::cpu) return 0;
  return cuda::transposing_bytes(source.array_along_k(), format, source.batch(), source.rows(),
                                 source.columns());
}

}  // namespace

size_t quantize_workspace_bytes(const View& source, const Format& format) {
  const Argument checked = api::check_float_matrix(source, {"source"});
  api::require_known(format, {"format"});
  api::require_available(checked);
  return api::with_alignment_slack(aligned_workspace_bytes(checked, format) +
                                   transposing_bytes(checked, format));
}

void quantize(const View& source, const MutableOperand& out, const Context& context,
              const QuantizeOptions& options) {
  const Argument from = api::check_float_matrix(source, {"source"});
  const api::CheckedOperand to = api::check_output_operand(out, "out");
  api::require_same_shape(out.data, {"out"}, source, {"source"});
  const Format& format = to.matrix.format;
  const Argument scale_ub = check_scale_ub(options.scale_ub, format);
  const Argument scale = check_given_scale(options, format, source.shape);
  const Argument global = check_given_global_scale(options.global_scale, format, to.batch);
  const core::ScaleRule rule = check_rule(options, to.matrix);
  api::require_one_device({&from, &to, &scale_ub, &scale, &global});
  api::check_memory({&from, &scale_ub, &scale, &global}, {&to}, context);
  const planning::DeviceModel device = api::device_model(from, context);
  if (from.bytes == 0) return;

  const core::QuantizeProblem problem{.batch = from.batch(),
                                      .source = from.array_along_k(),
                                      .out = to.mutable_matrix(),
                                      .amax_cap = static_cast<const float*>(scale_ub.data),
                                      .given_scales = scale.array(),
                                      .device = from.device,
                                      .rule = rule,
                                      .given_global_scale = global.array()};
  if (device.kind == Device::cpu) return cpu::quantize(problem, device.processors);
  // Without room for its copy, a transposed source is read as it lies.
  const size_t own = aligned_workspace_bytes(from, format);
  const size_t copy = transposing_bytes(from, format);
  const bool transposes = copy > 0 && context.workspace.size() >= api::with_alignment_slack(own + copy);
  (transposes ? cuda::quantize_mn_major : cuda::quantize)(
      problem,
      api::with_aligned_workspace(context, own + (transposes ? copy : 0), "quantize_workspace_bytes()"));
  api::StreamOrder(problem.device, context).record(api::Arguments{&to});
}

void dequantize(const Operand& source, const MutableView& out, const Context& context) {
  const api::CheckedOperand from = api::check_operand(source, "source");
  const Argument to = api::check_float_matrix(out, {"out"});
  api::require_same_shape(out, {"out"}, source.data, {"source"});
  api::require_one_device({&from, &to});
  api::check_memory({&from}, {&to}, context);
  const planning::DeviceModel device = api::device_model(from.elements, context);
  if (to.bytes == 0) return;

  const core::DequantizeProblem problem{from.batch, from.matrix, to.array_along_k<void>(), to.device};
  if (device.kind == Device::cpu) return cpu::dequantize(problem, device.processors);
  cuda::dequantize(problem, context);
  api::StreamOrder(problem.device, context).record(api::Arguments{&to});
}

}  // namespace lowmm
