#include "plan/conv_traits.hpp"

#include <cstdint>
#include <optional>

namespace lowmm::planning {
namespace {

constexpr int64_t kMaxMapStride = int64_t{1} << 40;

bool is_ready(const core::ConvProblem& problem) {
  const core::Volume& x = problem.x;
  if (problem.shape.channels == 0) return true;
  if (x.type != problem.operands || x.channel_stride != 1) return false;
  if (problem.device.kind == Device::cpu) return true;
  const auto fits = [&](int64_t extent, int64_t stride) {
    const int64_t bytes = core::bytes_of(x.type, stride);
    return extent == 1 || (stride >= x.channels && bytes % 16 == 0 && bytes < kMaxMapStride);
  };
  return reinterpret_cast<uintptr_t>(x.data) % 16 == 0 && x.channels == problem.copied_channels() &&
         fits(x.outer, x.outer_stride) && fits(x.dims[0], x.strides[0]) && fits(x.dims[1], x.strides[1]) &&
         fits(x.dims[2], x.strides[2]);
}

bool is_flat(const core::Volume& x) {
  const std::optional<int64_t> step = x.place_stride();
  const int64_t places = core::product(x.dims);
  return step && (x.outer == 1 || places == 1 || x.outer_stride == *step * places);
}

FilterTraits filter_traits(const core::ConvProblem& problem, core::FilterOrder order) {
  const Device::Kind device = problem.device.kind;
  const core::FilterLayout layout = problem.filter_layout(order);
  if (problem.filter.lies_as(layout)) {
    const GemmTraits gemm = traits_of(problem.gemm(problem.filter.as_matrix(layout)));
    if (device == Device::cpu || layout.k() == 0 || gemm.w.tma) return {true, 0, gemm};
  }
  const core::Filter copy = problem.filter.reordered(nullptr, order, problem.operands, device);
  return {false, problem.filter.reordered_bytes(order, problem.operands, device),
          traits_of(problem.gemm(copy.as_matrix(layout)))};
}

}  // namespace

ConvTraits traits_of(const core::ConvProblem& problem) {
  const bool ready = is_ready(problem);
  return {.shape = problem.shape,
          .x_type = problem.x.type,
          .operands = problem.operands,
          .x_ready = ready,
          .x_flat = ready && is_flat(problem.x),
          .x_planar = problem.x.strides[2] == 1,
          .copied_channels = problem.copied_channels(),
          .out_planar = problem.out.values.column_stride != 1,
          .accumulates = problem.out.accumulate,
          .fp4_block = problem.fp4_block,
          .filters = {filter_traits(problem, core::FilterOrder::taps),
                      filter_traits(problem, core::FilterOrder::channels)}};
}

}  // namespace lowmm::planning
