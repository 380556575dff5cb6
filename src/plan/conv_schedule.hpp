// A convolution's plan: copies that bring the operands into the form that a kernel reads, then the product.
// Each `offset` counts bytes into the workspace, and is a multiple of kWorkspaceAlignment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "plan/conv_traits.hpp"
#include "plan/schedule.hpp"

namespace lowmm::planning {

// Writes core::ConvProblem::input_copy(), which is x for the launches after it.
struct InputCopyLaunch {
  size_t offset = 0;
};

// The same, but in dense NCDHW and in the type that x has.
struct PlanarCopyLaunch {
  size_t offset = 0;
};

// Writes core::Filter::reordered(), which is the filter for the launches after it.
struct FilterCopyLaunch {
  size_t offset = 0;
  core::FilterOrder order = core::FilterOrder::taps;
};

struct ReferenceConvLaunch {};

struct BlockedConvLaunch {
  core::FilterOrder order = core::FilterOrder::taps;
};

// The tiles for which the portable kernel has a loader of windows.
constexpr bool loads_windows(const PortableTile& tile) { return !tile.atoms && tile.block_m >= 64; }

// The portable kernel with that loader, and the sum of its parts of K if there are several.
struct PortableConvLaunch {
  PortableLaunch gemm;
  size_t offset = 0;  // of the partial sums
};

// A Hopper kernel whose loader gathers the windows.
struct ImplicitLaunch {
  HopperLaunch gemm;
};

// A window of one pixel makes x itself the matrix of a GEMM.
struct PointwiseLaunch {
  Schedule gemm;
  size_t offset = 0;  // of its workspace
};

// Writes a chunk of the windows as a matrix, multiplies it by a GEMM, and goes on to the next. A chunk is
// `rows` rows of each of `batches` matrices of the output. Either it takes whole matrices or it takes one.
struct Im2colLaunch {
  core::FilterOrder order = core::FilterOrder::taps;
  int64_t batches = 1;
  int64_t rows = 0;
  int64_t pitch = 0;  // elements from one row to the next
  size_t offset = 0;
  Schedule gemm;
  Schedule last_gemm;  // of a chunk that is cut short
  size_t gemm_offset = 0;
  bool planes = false;  // the products are launches of kernels for windows, of one tap each
};

using ConvLaunch =
    std::variant<InputCopyLaunch, PlanarCopyLaunch, FilterCopyLaunch, ReferenceConvLaunch, BlockedConvLaunch,
                 PortableConvLaunch, ImplicitLaunch, PointwiseLaunch, Im2colLaunch>;

// What a plan may take beside the copies of its operands.
inline constexpr size_t kMaxConvScratchBytes = size_t{256} << 20;

struct ConvSchedule {
  std::string text;  // "<back end> key=value ..."
  std::vector<ConvLaunch> launches;
  size_t workspace_bytes = 0;  // from an aligned start
  double estimate_us = 0;      // of all its launches
  ConvTraits traits;           // what it was planned for; the planner fills these two in
  DeviceModel device;

  // Takes bytes of the workspace, and gives their offset.
  size_t reserve(size_t bytes) {
    const size_t offset = round_up(workspace_bytes, kWorkspaceAlignment);
    if (bytes > 0) workspace_bytes = offset + bytes;
    return offset;
  }
};

}  // namespace lowmm::planning
