#include "plan/conv_traits.hpp"

#include <cstdint>
#include <optional>

#include "core/planar_gemm.hpp"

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

std::optional<GemmTraits> planar_gemm_traits(const core::ConvProblem& problem, bool filter_is_ready) {
  if (!core::has_planar_gemm(problem)) return {};
  constexpr core::FilterOrder kOrder = core::FilterOrder::taps;
  const core::Filter filter =
      filter_is_ready ? problem.filter
                      : problem.filter.reordered(nullptr, kOrder, problem.operands, problem.device.kind);
  const GemmTraits gemm =
      traits_of(core::planar_gemm(problem, filter.as_matrix(problem.filter_layout(kOrder))));
  return gemm.w.transposed ? std::optional(gemm) : std::nullopt;
}

}  // namespace

ConvTraits traits_of(const core::ConvProblem& problem) {
  const bool ready = is_ready(problem);
  const FilterTraits by_taps = filter_traits(problem, core::FilterOrder::taps);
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
          .filters = {by_taps, filter_traits(problem, core::FilterOrder::channels)},
          .planar_gemm = planar_gemm_traits(problem, by_taps.ready)};
}

}  // namespace lowmm::planning
