#include "lowmm/norm.hpp"

#include "api/grouped_check.hpp"
#include "api/linear_check.hpp"
#include "api/overlap.hpp"
#include "api/stream_order.hpp"
#include "launch/launcher.hpp"
#include "plan/linear_steps.hpp"

namespace lowmm {
namespace {

using api::Argument;
using api::fail;

Argument check_x(const View& x) {
  api::require_rank(x, {"x"}, 2, "[M, K]");
  return api::check_float_matrix(x, {"x"});
}

// The steps' rows lead the workspace, and the quantizer's own part starts at `scratch`.
struct Layout {
  planning::PrologueSteps steps;
  int64_t scratch;
  size_t bytes;
};

Layout layout_of(const core::NormProblem& problem, std::byte* workspace) {
  planning::Pieces pieces(workspace);
  const planning::PrologueSteps steps = planning::steps_of(problem, pieces);
  const int64_t scratch = round_up(pieces.used(), planning::kWorkspaceAlignment);
  const int64_t own =
      steps.quantize ? api::quantizer_bytes(problem.quantize.out.format, problem.quantize.device) : 0;
  return {steps, scratch, static_cast<size_t>(scratch + own)};
}

Argument check_sum(const NormOptions& options, const View& x) {
  const Argument sum = api::check_like(options.sum, {"sum"}, x, {"x"});
  if (sum.type == DType::none || sum.type == options.residual.type) return sum;
  if (options.residual.type == DType::none)
    fail(Error::value, sum.name, "is given, but there is no residual");
  fail(Error::type, sum.name, "has the type {}, but must have that of residual, {}", name(sum.type),
       name(options.residual.type));
}

}  // namespace

size_t rms_norm_workspace_bytes(const View& x, const Format& format) {
  const Argument rows = check_x(x);
  api::require_known(format, {"format"});
  api::require_available(rows);
  if (rows.bytes == 0) return 0;
  const core::MutableMatrix out{
      .elements = {}, .scales = {}, .format = format, .rows = rows.rows(), .k = rows.columns()};
  const core::NormProblem problem{planning::quantizer({}, out, rows.device), {{.type = rows.type}}};
  return api::with_alignment_slack(layout_of(problem, nullptr).bytes);
}

void rms_norm(const View& x, const RmsNorm& norm, const MutableOperand& out, const Context& context,
              const NormOptions& options) {
  const Argument from = check_x(x);
  const Argument gain = api::check_norm(norm, from.columns());
  if (gain.type == DType::none) fail(Error::value, {"norm", ".weight"}, "is left out, but a norm needs it");
  const api::CheckedOperand to = api::check_output_operand(out, "out");
  api::require_same_shape(out.data, {"out"}, x, {"x"});
  const Argument residual = api::check_like(options.residual, {"residual"}, x, {"x"});
  const Argument sum = check_sum(options, x);
  const Argument scale = api::check_input_scale(options.input_scale, to.matrix.format);
  api::require_one_device({&from, &gain, &to, &residual});
  api::require_one_device({&from, &sum, &scale});
  for (const Argument* output : api::Arguments{&to, &sum}) {
    const Argument apart = api::unless_same(from, *output);
    const Argument residual_apart = api::unless_same(residual, *output);
    api::check_memory({&apart, &residual_apart, &gain, &scale}, {output}, context);
  }
  api::check_memory({}, {&to, &sum}, context);
  const planning::DeviceModel device = api::device_model(from, context);
  if (from.bytes == 0) return;

  const core::NormProblem problem{
      planning::quantizer(from.array_along_k(), to.mutable_matrix(), from.device, scale.array()),
      {gain.array_along_k(), norm.eps, norm.offset},
      residual.array_along_k(),
      sum.array_along_k<void>()};
  Context aligned =
      api::with_aligned_workspace(context, layout_of(problem, nullptr).bytes, "rms_norm_workspace_bytes()");
  const Layout layout = layout_of(problem, aligned.workspace.data());
  aligned.workspace = aligned.workspace.subspan(layout.scratch);
  launch::run(layout.steps, device, from.device, aligned);
  api::StreamOrder(from.device, context).record(api::Arguments{&to, &sum});
}

}  // namespace lowmm
