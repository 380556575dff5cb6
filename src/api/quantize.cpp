#include "lowmm/quantize.hpp"

#include <algorithm>

#include "api/call.hpp"
#include "api/operand_check.hpp"
#include "core/sizes.hpp"
#include "cpu/cpu.hpp"
#include "cuda/cuda.hpp"

namespace lowmm {
namespace {

using api::Argument;
using api::fail;
using api::Name;

bool is_one_value(const View& view) {
  return view.shape.size() <= 3 &&
         std::ranges::all_of(view.shape, [](int64_t extent) { return extent == 1; });
}

bool is_given_option(const View& option, const Format& format, const Name& name) {
  if (!api::is_given(option, name)) return false;
  if (!format.scaled) fail(Error::value, name, "is given, but {} has no scales", format.name());
  api::require_fp32(option, name);
  return true;
}

Argument check_scale_ub(const View& scale_ub, const Format& format) {
  const Name name{"scale_ub"};
  if (!is_given_option(scale_ub, format, name)) return {};
  if (!is_one_value(scale_ub)) {
    fail(Error::value, name, "has the shape {}, but must be one value", core::text(scale_ub.shape));
  }
  return api::check_view(scale_ub, name);
}

Argument check_given_scale(const QuantizeOptions& options, const Format& format, const Dims& shape) {
  const Name name{"scale"};
  if (!is_given_option(options.scale, format, name)) return {};
  if (options.scale_ub.type != DType::none) {
    fail(Error::value, name, "is given with scale_ub, but it replaces the search that scale_ub limits");
  }
  return is_one_value(options.scale) ? api::check_view(options.scale, name)
                                     : api::check_scales(options.scale, format, shape, name);
}

size_t aligned_workspace_bytes(const Argument& source, const Format& format) {
  if (source.device.kind == Device::cpu || source.bytes == 0) return 0;
  return cuda::quantize_workspace_bytes(format, source.batch(), source.rows(), source.columns());
}

}  // namespace

size_t quantize_workspace_bytes(const View& source, const Format& format) {
  const Argument checked = api::check_float_matrix(source, {"source"});
  api::require_known(format, {"format"});
  api::require_available(checked);
  return api::with_alignment_slack(aligned_workspace_bytes(checked, format));
}

void quantize(const View& source, const MutableOperand& out, const Context& context,
              const QuantizeOptions& options) {
  const Argument from = api::check_float_matrix(source, {"source"});
  const api::CheckedOperand to = api::check_output_operand(out, "out");
  api::require_same_shape(out.data, {"out"}, source, {"source"});
  const Format& format = to.matrix.format;
  const Argument scale_ub = check_scale_ub(options.scale_ub, format);
  const Argument scale = check_given_scale(options, format, source.shape);
  api::require_one_device({&from, &to.elements, &to.scales, &scale_ub, &scale});
  api::check_memory({&from, &scale_ub, &scale}, {&to.elements, &to.scales}, context);
  const planning::DeviceModel device = api::device_model(from, context);
  if (from.bytes == 0) return;

  const core::QuantizeProblem problem{.batch = from.batch(),
                                      .source = from.array_along_k(),
                                      .out = to.mutable_matrix(),
                                      .amax_cap = static_cast<const float*>(scale_ub.data),
                                      .given_scales = scale.array(),
                                      .device = from.device};
  if (device.kind == Device::cpu) {
    cpu::quantize(problem, device.processors);
  } else {
    cuda::quantize(problem, api::with_aligned_workspace(context, aligned_workspace_bytes(from, format),
                                                        "quantize_workspace_bytes()"));
  }
}

void dequantize(const Operand& source, const MutableView& out, const Context& context) {
  const api::CheckedOperand from = api::check_operand(source, "source");
  const Argument to = api::check_float_matrix(out, {"out"});
  api::require_same_shape(out, {"out"}, source.data, {"source"});
  api::require_one_device({&from.elements, &from.scales, &to});
  api::check_memory({&from.elements, &from.scales}, {&to}, context);
  const planning::DeviceModel device = api::device_model(from.elements, context);
  if (to.bytes == 0) return;

  const core::DequantizeProblem problem{from.batch, from.matrix, to.array_along_k<void>(), to.device};
  if (device.kind == Device::cpu) {
    cpu::dequantize(problem, device.processors);
  } else {
    cuda::dequantize(problem, context);
  }
}

}  // namespace lowmm
