// A convolution as the planner sees it: sizes, formats and layouts, and no addresses.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "core/conv_problem.hpp"
#include "plan/traits.hpp"

namespace lowmm::planning {

// The filter in one order of K.
struct FilterTraits {
  bool ready = false;  // it can be read where it lies
  int64_t bytes = 0;   // of its copy, if it is not ready
  GemmTraits gemm;     // of all the windows, as if they were an aligned matrix, and that filter

  friend bool operator==(const FilterTraits&, const FilterTraits&) = default;
};

struct ConvTraits {
  core::ConvShape shape;
  DType x_type = DType::none;
  DType operands = DType::none;
  // x has the operands' type and contiguous channels. On a GPU it also fits a tensor map: the channels, the
  // address and the strides are multiples of 16 bytes, and no dimension is broadcast.
  bool x_ready = false;
  bool x_flat = false;    // and all its places, through the batch, are evenly spaced
  bool x_planar = false;  // its width is contiguous
  int copied_channels = 0;
  bool out_planar = false;  // the output's channels are not contiguous
  bool accumulates = false;
  int fp4_block = 0;
  std::array<FilterTraits, 2> filters{};
  std::optional<GemmTraits> planar_gemm{};  // of core::planar_gemm(), if tensor maps can read its operands

  const FilterTraits& filter(core::FilterOrder order) const { return filters[static_cast<int>(order)]; }

  friend bool operator==(const ConvTraits&, const ConvTraits&) = default;
};

ConvTraits traits_of(const core::ConvProblem& problem);

}  // namespace lowmm::planning
