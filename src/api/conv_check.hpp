// Validates a caller's Conv3d into a core::ConvProblem.
#pragma once

#include "api/call.hpp"
#include "api/volume_check.hpp"
#include "core/conv_problem.hpp"
#include "lowmm/conv.hpp"
#include "plan/conv_traits.hpp"

namespace lowmm::api {

void require_at_least(const core::Dims3& values, int least, const Name& name);

// An optional float for each channel, as [1, 1, channels].
Argument check_channel_values(const View& values, int64_t channels, const Name& name);

// The ConvShape for the shapes of x and the filter, and the window's settings.
core::ConvShape check_conv_shape(const Conv3d& conv);

inline Dims output_dims(const core::ConvShape& shape) {
  return {shape.batch, shape.filters, shape.output[0], shape.output[1], shape.output[2]};
}

// Construction checks all that planning needs, and so allows null pointers.
class CheckedConv {
 public:
  explicit CheckedConv(const Conv3d& conv);

  void check_memory(const Context& context) const;

  bool empty() const { return out_.memory.bytes == 0; }
  const Argument& first_argument() const { return x_.elements.memory; }
  Arguments outputs() const { return {&out_.memory}; }
  Arguments constants() const { return {&filter_.elements.memory, &filter_.scales}; }

  // An empty problem comes back with its empty dimensions set to 1, so that it too has plans.
  core::ConvProblem problem() const;
  planning::ConvTraits traits() const { return planning::traits_of(problem()); }

 private:
  void check_fp4(const Conv3dOptions& options);
  void check_residual(const Conv3d& conv);
  DType operand_type(bool as_bf16) const;

  CheckedVolumeOperand x_;
  CheckedVolumeOperand filter_;
  core::ConvShape shape_;
  CheckedVolume out_;
  Argument bias_;
  Argument residual_;
  Argument act_amax_;
  int fp4_block_ = 0;
  DType operands_ = DType::none;
  bool accumulate_;
  bool fast_accum_;
};

}  // namespace lowmm::api
