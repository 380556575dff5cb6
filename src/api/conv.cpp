#include "lowmm/conv.hpp"

#include <algorithm>

#include "api/conv_check.hpp"
#include "api/planned_call.hpp"

namespace lowmm {

Dims ndhwc_strides(const Dims& shape) {
  api::require_volume_shape({.shape = shape}, {"shape"});
  Dims strides{0, 1, 0, 0, 0};
  int64_t step = std::max<int64_t>(shape[1], 1);
  for (const size_t axis : {4, 3, 2, 0}) {
    strides[axis] = step;
    step *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

Dims conv3d_output_shape(const Conv3d& problem) { return api::output_dims(api::check_conv_shape(problem)); }

Plan conv3d_plan(const Conv3d& problem, std::string_view force, const Context& context) {
  return api::best_plan(api::request_for(api::CheckedConv(problem), context), force);
}

std::vector<Plan> conv3d_plans(const Conv3d& problem, const Context& context) {
  return api::all_plans(api::request_for(api::CheckedConv(problem), context));
}

size_t conv3d_workspace_bytes(const Conv3d& problem, const Context& context) {
  return conv3d_plan(problem, {}, context).workspace_bytes();
}

void conv3d(const Conv3d& problem, const Context& context, const Plan* plan) {
  api::call(api::CheckedConv(problem), context, plan,
            plan != nullptr ? "the plan's workspace_bytes()" : "conv3d_workspace_bytes()");
}

}  // namespace lowmm
