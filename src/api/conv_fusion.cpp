#include "lowmm/conv_fusion.hpp"

#include <cmath>

#include "api/call.hpp"
#include "api/conv_check.hpp"
#include "api/linear_check.hpp"
#include "api/stream_order.hpp"
#include "core/sizes.hpp"
#include "cpu/conv_fusion.hpp"
#include "cuda/conv/fusion.hpp"

namespace lowmm {
namespace {

using api::Argument;
using api::fail;
using core::text;

Dims dims_of(const core::Dims3& values) { return {values[0], values[1], values[2]}; }

api::CheckedVolume check_source(const View& view, const api::Name& name) {
  api::require_float_type(view, name);
  const api::CheckedVolume checked = api::check_volume(view, name);
  if (checked.volume.channels > core::kMaxWindow)
    fail(Error::value, name, "has the shape {}, but its channels may not pass 2^26", text(view.shape));
  return checked;
}

void check_norm(const ChannelNorm& norm, int64_t channels) {
  if (norm.kind > ChannelNorm::group)
    fail(Error::value, {"norm", ".kind"}, "is {}, which is no kind of norm", static_cast<int>(norm.kind));
  if (norm.kind == ChannelNorm::none && (norm.weight.type != DType::none || norm.bias.type != DType::none))
    fail(Error::value, {"norm", ".kind"}, "is none, but the norm has a weight or a bias");
  if (!std::isfinite(norm.eps) || norm.eps < 0)
    fail(Error::value, {"norm", ".eps"}, "is {}, but must be finite and not negative", norm.eps);
  if (norm.kind == ChannelNorm::group && (norm.groups < 1 || channels % norm.groups != 0))
    fail(Error::value, {"norm", ".groups"}, "is {}, but must divide the {} channels of x", norm.groups,
         channels);
}

Dims padded_shape(const View& x, const Conv3dPrepareOptions& options) {
  api::require_at_least(options.pad_before, 0, {"pad_before"});
  api::require_at_least(options.pad_after, 0, {"pad_after"});
  Dims shape = x.shape;
  for (int axis = 0; axis < 3; ++axis) {
    shape[2 + axis] += int64_t{options.pad_before[axis]} + options.pad_after[axis];
    if (x.shape[2 + axis] == 0 && shape[2 + axis] != 0)
      fail(Error::value, {"x"}, "has the shape {}, and so no edge to pad with", text(x.shape));
  }
  return shape;
}

// All of a call of conv3d_prepare() but its output.
struct CheckedPrepare {
  CheckedPrepare(const View& source, const Format& format, const api::Name& format_name,
                 const Conv3dPrepareOptions& options)
      : x(check_source(source, {"x"})),
        weight(api::check_channel_values(options.norm.weight, x.volume.channels, {"norm", ".weight"})),
        bias(api::check_channel_values(options.norm.bias, x.volume.channels, {"norm", ".bias"})),
        shape(padded_shape(source, options)) {
    const ChannelNorm& norm = options.norm;
    check_norm(norm, x.volume.channels);
    api::require_known(format, format_name);
    if (format.scaled && format != Format::parse("fp8_tensor"))
      fail(Error::type, format_name, "is {}, but must be fp32, bf16, fp16 or fp8_tensor", format.name());
    if (options.act.kind != Activation::none && options.act.kind != Activation::silu)
      fail(Error::value, {"act"}, "is {}, but must be none or silu", options.act.name());
    scale = api::check_input_scale(options.input_scale, format);
    api::require_one_device({&x.memory, &weight, &bias, &scale});
    problem = {.x = x.volume,
               .out = x.volume.writable(),
               .pad_before = options.pad_before,
               .norm = norm.kind,
               .groups = norm.kind == ChannelNorm::group ? norm.groups : 1,
               .eps = norm.eps,
               .weight = weight.array(),
               .bias = bias.array(),
               .silu = options.act.kind == Activation::silu,
               .given_scale = static_cast<const float*>(scale.data),
               .device = x.memory.device};
    problem.out.type = format.element;
  }

  size_t workspace_bytes() const {
    if (x.volume.count() == 0) return 0;
    return problem.device.kind == Device::cpu ? cpu::prepare_workspace_bytes(problem)
                                              : cuda::prepare_workspace_bytes(problem);
  }

  api::CheckedVolume x;
  Argument weight;
  Argument bias;
  Argument scale;
  Dims shape;                    // of the output
  core::PrepareProblem problem;  // its output has a type and channels, but is not yet the caller's
};

void check_factors(const core::Dims3& factors, const api::Name& name) {
  if (std::ranges::all_of(factors, [](int factor) { return factor == 1 || factor == 2; })) return;
  fail(Error::value, name, "is {}, but each must be 1 or 2", text(dims_of(factors)));
}

void check_phases(const View& phases, const Dims& out, const core::Dims3& factors) {
  Dims needed = out;
  needed[1] = core::capped_product(out[1], core::product(factors));
  for (int axis = 0; axis < 3; ++axis)
    needed[2 + axis] = factors[axis] == 2 ? out[2 + axis] / 2 + 1 : out[2 + axis];
  if (phases.shape == needed) return;
  fail(Error::value, {"phases"}, "has the shape {}, but out {} and the factors {} need {}",
       text(phases.shape), text(out), text(dims_of(factors)), text(needed));
}

// Returns the shortcut's channels for each one of `out`.
int check_shortcut(const View& shortcut, const Dims& out, const core::Dims3& factors) {
  Dims needed = out;
  for (int axis = 0; axis < 3; ++axis) needed[2 + axis] = ceil_div(out[2 + axis], factors[axis]);
  for (int step = 1; step <= core::product(factors); step *= 2) {
    needed[1] = step * out[1];
    if (shortcut.shape == needed) return step;
  }
  needed[1] = out[1];
  fail(Error::value, {"shortcut"},
       "has the shape {}, but out {} needs {}, or that with its channels times a divisor of {}",
       text(shortcut.shape), text(out), text(needed), core::product(factors));
}

}  // namespace

size_t conv3d_prepare_workspace_bytes(const View& x, const Format& format,
                                      const Conv3dPrepareOptions& options) {
  const CheckedPrepare checked(x, format, {"format"}, options);
  api::require_available(checked.x.memory);
  return api::with_alignment_slack(checked.workspace_bytes());
}

void conv3d_prepare(const View& x, const MutableOperand& out, const Context& context,
                    const Conv3dPrepareOptions& options) {
  const api::CheckedVolumeOperand to = api::check_written_operand(out, "out");
  const CheckedPrepare checked(x, to.format, {"out", ".format"}, options);
  if (out.data.shape != checked.shape) {
    fail(Error::value, {"out"}, "has the shape {}, but x {} with its padding has {}", text(out.data.shape),
         text(x.shape), text(checked.shape));
  }
  const api::Arguments outputs{&to.elements.memory, &to.scales};
  api::require_one_device({&checked.x.memory, &to.elements.memory, &to.scales});
  api::check_memory({&checked.x.memory, &checked.weight, &checked.bias, &checked.scale}, outputs, context);
  const planning::DeviceModel device = api::device_model(checked.x.memory, context);
  if (checked.x.volume.count() == 0) return;

  core::PrepareProblem problem = checked.problem;
  problem.out = to.elements.volume.writable();
  problem.scale = static_cast<float*>(to.scales.array<void>().data);
  const Context aligned =
      api::with_aligned_workspace(context, checked.workspace_bytes(), "conv3d_prepare_workspace_bytes()");
  if (device.kind == Device::cpu) return cpu::prepare(problem, aligned.workspace.data(), device.processors);
  cuda::prepare(problem, aligned);
  api::StreamOrder(problem.device, context).record(outputs);
}

void conv3d_phase_filter(const Operand& filter, const MutableView& out, const Context& context,
                         const std::array<int, 3>& factors) {
  const api::CheckedVolumeOperand from = api::check_filter(filter, "filter");
  api::require_float_type(out, {"out"});
  const api::CheckedVolume to = api::check_written_volume(out, {"out"});
  check_factors(factors, {"factors"});
  Dims needed = filter.data.shape;
  needed[0] *= core::product(factors);
  for (int axis = 0; axis < 3; ++axis) {
    if (factors[axis] == 1) continue;
    if (needed[2 + axis] != 3) {
      fail(Error::value, {"filter"},
           "has the shape {}, but needs 3 taps along each axis that the factors {} double",
           text(filter.data.shape), text(dims_of(factors)));
    }
    needed[2 + axis] = 2;
  }
  if (out.shape != needed)
    fail(Error::value, {"out"}, "has the shape {}, but the phases have {}", text(out.shape), text(needed));
  api::require_one_device({&from.elements.memory, &from.scales, &to.memory});
  api::check_memory({&from.elements.memory, &from.scales}, {&to.memory}, context);
  const planning::DeviceModel device = api::device_model(to.memory, context);
  if (to.volume.count() == 0) return;

  const core::PhaseFilterProblem problem{from.filter(), to.volume.writable(), factors, to.memory.device};
  if (device.kind == Device::cpu) return cpu::phase_filter(problem, device.processors);
  cuda::phase_filter(problem, context);
  api::StreamOrder(problem.device, context).record(api::Arguments{&to.memory});
}

void conv3d_interleave(const View& phases, const MutableView& out, const Context& context,
                       const Conv3dInterleaveOptions& options) {
  const api::CheckedVolume from = check_source(phases, {"phases"});
  api::require_float_type(out, {"out"});
  const api::CheckedVolume to = api::check_written_volume(out, {"out"});
  check_factors(options.factors, {"factors"});
  check_factors(options.shortcut_factors, {"shortcut_factors"});
  check_phases(phases, out.shape, options.factors);
  const bool adds = api::is_given(options.shortcut, {"shortcut"});
  const api::CheckedVolume shortcut =
      adds ? check_source(options.shortcut, {"shortcut"}) : api::CheckedVolume{};
  const int step = adds ? check_shortcut(options.shortcut, out.shape, options.shortcut_factors) : 1;
  api::require_one_device({&from.memory, &to.memory, &shortcut.memory});
  api::check_memory({&from.memory, &shortcut.memory}, {&to.memory}, context);
  const planning::DeviceModel device = api::device_model(from.memory, context);
  if (to.volume.count() == 0) return;

  const core::InterleaveProblem problem{from.volume,     to.volume.writable(),     options.factors,
                                        shortcut.volume, options.shortcut_factors, step,
                                        to.memory.device};
  if (device.kind == Device::cpu) return cpu::interleave(problem, device.processors);
  cuda::interleave(problem, context);
  api::StreamOrder(problem.device, context).record(api::Arguments{&to.memory});
}

}  // namespace lowmm
