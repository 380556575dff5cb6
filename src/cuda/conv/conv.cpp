// Runs a convolution's launches in order. Each copy takes the place of its operand.
#include "cuda/conv/conv.hpp"

#include <algorithm>
#include <variant>

#include "cuda/conv/launches.hpp"
#include "cuda/cuda.hpp"
#include "cuda/hopper/hopper.hpp"
#include "cuda/runtime/device.hpp"
#include "lowmm/error.hpp"

namespace lowmm::cuda {
namespace {

using core::FilterOrder;

class Launcher {
 public:
  Launcher(const core::ConvProblem& problem, const planning::DeviceModel& device, const Context& context)
      : problem_(problem), context_(context), queue_{device, context.stream} {}

  void operator()(const planning::ReferenceConvLaunch& /*plan*/) const { refuse_cpu_plan(); }
  void operator()(const planning::BlockedConvLaunch& /*plan*/) const { refuse_cpu_plan(); }

  // The places of x are the windows of a filter with one tap.
  void operator()(const planning::InputCopyLaunch& plan) {
    const core::MutableVolume copy = problem_.input_copy(workspace_at(plan.offset));
    const conv::WindowMap map(core::ConvShape::identity(problem_.x), problem_.x);
    const conv::WindowRows rows{0, map.shape().rows(), copy.data, copy.type, copy.channels};
    if (conv::suits_gathering(problem_.x)) {
      conv::gather_windows(map, {}, rows, queue_);
    } else {
      conv::copy_windows(map, problem_.copied_channels(), rows, queue_);
    }
    problem_.x = copy.readable();
  }

  void operator()(const planning::PlanarCopyLaunch& plan) {
    const core::Volume x = problem_.x;
    conv::copy_to_planes(x, workspace_at(plan.offset), queue_);
    problem_.x =
        core::channels_first(workspace_at(plan.offset), x.type, x.outer, x.channels, x.dims).readable();
  }

  void operator()(const planning::FilterCopyLaunch& plan) {
    const core::Filter copy =
        problem_.filter.reordered(workspace_at(plan.offset), plan.order, problem_.operands, Device::cuda);
    conv::pack_filter(problem_.filter, copy, queue_);
    problem_.filter = copy;
  }

  void operator()(const planning::PortableConvLaunch& plan) const {
    conv::launch_portable(problem_, plan.gemm, queue_.device, context_from(plan.offset));
  }

  void operator()(const planning::ImplicitLaunch& plan) const {
    hopper::launch(problem_, plan.gemm, context_);
  }

  void operator()(const planning::PointwiseLaunch& plan) const {
    const core::Volume& x = problem_.x;
    core::Matrix weights = filter_matrix(FilterOrder::taps);
    weights.k = x.channels;  // which leaves out only zeros
    core::GemmProblem gemm = problem_.gemm(weights);
    const int64_t pitch = problem_.shape.pixels() == 1 ? x.outer_stride : x.place_stride().value_or(0);
    gemm.a.elements = {x.data, x.type, problem_.batch_merged ? 0 : x.outer_stride, pitch, 1};
    cuda::gemm(gemm, plan.gemm, context_from(plan.offset));
  }

  void operator()(const planning::Im2colLaunch& plan) const {
    const core::GemmProblem whole = problem_.gemm(filter_matrix(plan.order));
    const conv::WindowMap map(problem_.shape, problem_.x);
    for (int64_t batch = 0; batch < whole.batch; batch += plan.batches) {
      for (int64_t row = 0; row < whole.m; row += plan.rows) {
        const core::GemmProblem chunk = chunk_of(whole, plan, batch, row);
        const conv::WindowRows rows{batch * whole.m + row, chunk.batch * chunk.m, workspace_at(plan.offset),
                                    problem_.operands, plan.pitch};
        if (plan.order == FilterOrder::taps) {
          conv::copy_windows(map, problem_.filter_layout(plan.order).tap_channels, rows, queue_);
        } else {
          conv::gather_windows(map, {problem_.fp4_block, problem_.act_amax}, rows, queue_);
        }
        const bool full = chunk.batch == plan.batches && chunk.m == plan.rows;
        const planning::Schedule& gemm = full ? plan.gemm : plan.last_gemm;
        if (plan.planes) {
          hopper::launch(as_pointwise(chunk), std::get<planning::HopperLaunch>(gemm.launches.front()),
                         context_);
        } else {
          cuda::gemm(chunk, gemm, context_from(plan.gemm_offset));
        }
      }
    }
  }

 private:
  [[noreturn]] static void refuse_cpu_plan() {
    throw Error(Error::value, "plan", "it was made for the CPU, and the operands are on a GPU");
  }

  std::byte* workspace_at(size_t offset) const { return context_from(offset).workspace.data(); }

  // An offset at which nothing was reserved may lie past the end.
  Context context_from(size_t offset) const {
    Context rest = context_;
    rest.workspace = context_.workspace.subspan(std::min(offset, context_.workspace.size()));
    return rest;
  }

  core::Matrix filter_matrix(FilterOrder order) const {
    return problem_.filter.as_matrix(problem_.filter_layout(order));
  }

  core::GemmProblem chunk_of(const core::GemmProblem& whole, const planning::Im2colLaunch& plan,
                             int64_t batch, int64_t row) const {
    core::GemmProblem chunk = whole;
    chunk.batch = std::min(plan.batches, whole.batch - batch);
    chunk.a.rows = chunk.m = std::min(plan.rows, whole.m - row);
    chunk.a.elements = {workspace_at(plan.offset), problem_.operands,
                        chunk.batch > 1 ? chunk.m * plan.pitch : 0, plan.pitch, 1};
    core::MutableArray& out = chunk.out.values;
    out.data = static_cast<std::byte*>(out.data) + core::bytes_of(out.type, out.index(batch, row, 0));
    if (chunk.batch == 1) out.batch_stride = 0;
    return chunk;
  }

  // Each row of the chunk is a pixel whose channels are its window. The filter is packed.
  core::ConvProblem as_pointwise(const core::GemmProblem& chunk) const {
    const core::Array& rows = chunk.a.elements;
    core::ConvProblem pointwise = problem_;
    pointwise.x = core::channels_last(const_cast<void*>(rows.data), rows.type, chunk.batch, rows.row_stride,
                                      {1, 1, static_cast<int>(chunk.m)}, rows.row_stride)
                      .readable();
    pointwise.shape = core::ConvShape::identity(pointwise.x);
    pointwise.shape.filters = chunk.n;
    pointwise.filter.elements.channels = pointwise.shape.channels = static_cast<int>(chunk.k);
    pointwise.filter.elements.dims = {1, 1, 1};
    pointwise.filter.packing = core::kTapPacking;
    pointwise.out = chunk.out;
    pointwise.batch_merged = chunk.batch == 1;
    return pointwise;
  }

  core::ConvProblem problem_;
  const Context& context_;
  conv::Queue queue_;
};

}  // namespace

void conv3d(const core::ConvProblem& problem, const planning::ConvSchedule& schedule,
            const Context& context) {
  const DeviceGuard guard(problem.device.index);
  Launcher launcher(problem, schedule.device, context);
  for (const planning::ConvLaunch& launch : schedule.launches) std::visit(launcher, launch);
}

}  // namespace lowmm::cuda
