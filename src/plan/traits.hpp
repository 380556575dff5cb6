// A problem as the planner sees it: sizes, formats and alignment, and no addresses.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "core/grouped_problem.hpp"
#include "core/linear_problem.hpp"
#include "lowmm/format.hpp"

namespace lowmm::planning {

inline constexpr int kMostDecodedTokens = 256;

struct OperandTraits {
  Format format;
  bool packed = false;
  bool aligned = false;  // K is contiguous, and the base and outer strides are multiples of 16 bytes
  bool tma = false;      // aligned, rows are not broadcast, and sizes and strides fit a tensor map
  bool constant = false;
  bool shared = false;          // one converted matrix would serve a batch of several
  int atom_bytes = 0;           // where it is packed in atoms
  int repacked_atom_bytes = 0;  // the same for plain 4-bit elements, were they packed
  bool transposed = false;      // as `tma`, for a plain operand that is MN-major

  friend bool operator==(const OperandTraits&, const OperandTraits&) = default;
};

// How groups divide a GEMM. The values that divide it stay on the device.
struct GroupTraits {
  Groups::Kind kind = Groups::sizes;
  Groups::Axis axis = Groups::m;
  bool list = false;  // of separate GEMMs, of which the traits hold the greatest of each size
  bool scatter = false;
  bool constant = false;      // the groups' values
  int64_t expected_size = 1;  // of a group that is not empty
  bool routed = false;        // by a router, so that few groups have just that size
  int64_t large_members = 0;  // of a list, as is_large_member() counts them

  friend bool operator==(const GroupTraits&, const GroupTraits&) = default;
};

// What a kernel must do around the GEMM, as in core::Prologue and core::Epilogue.
struct FusionTraits {
  bool norm = false;
  bool simple_gain = false;  // the norm's weight is aligned and has the type of A, and its offset is 0 or 1
  Format converts_to{};
  bool input_scale = false;
  bool activates = false;
  bool gated = false;
  bool interleaved = false;
  bool residual = false;
  bool gathers = false;      // as core::GroupedProblem::sources
  bool after_step = false;   // the prologue is a launch of its own
  bool before_step = false;  // the epilogue is

  bool has_prologue() const { return norm || converts_to.element != DType::none; }
  bool has_epilogue() const { return activates || residual; }

  friend bool operator==(const FusionTraits&, const FusionTraits&) = default;
};

struct GemmTraits {
  int64_t batch = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  OperandTraits a;
  OperandTraits w;
  DType out_type = DType::none;
  bool tma_store = false;        // a 16-bit output that fits a tensor map
  bool tma_accumulates = false;  // such an output, under core::Output::accumulate
  bool out_transposed = false;   // M-major, and not accumulated into
  bool fast_accum = false;
  Math math = Math::full;
  std::optional<GroupTraits> groups{};  // if present, `batch` counts the groups
  int taps = 0;                         // if not 0, A is the windows of a convolution
  FusionTraits fusion{};
  bool in_layer = false;  // of linear(), so other kernels with other weights come before and after it

  // Then the weights are read once, and the time between kernels matters as much as the time within them.
  bool decodes_layer() const { return in_layer && m <= kMostDecodedTokens; }
  bool groups_divide_m() const { return groups && !groups->list && groups->axis == Groups::m; }

  // The groups that are not empty, as a dense batch of the expected size.
  GemmTraits expected() const;
  int64_t expected_groups() const;  // where they divide M

  // The most tiles of `block_m` rows that all matrices or groups can take, where equal ids are adjacent.
  int64_t most_row_tiles(int block_m) const;

  friend bool operator==(const GemmTraits&, const GemmTraits&) = default;
};

// Whether its columns are contiguous, and its rows start on 16 bytes.
bool is_aligned(const core::Array& array);

// Whether a loader can gather its rows as they lie.
bool can_gather(const core::Array& array);

// Whether a tensor map can describe the array.
bool fits_map(const core::Array& array, int64_t batch, int64_t rows, int64_t columns);

// Whether one of a list's `members` is faster with a launch of its own.
bool is_large_member(const core::GemmProblem& problem, int64_t members);

GemmTraits traits_of(const core::GemmProblem& problem);
GemmTraits traits_of(const core::LinearProblem& problem);
GemmTraits traits_of(const core::GroupedProblem& problem, int64_t expected_size);  // 0 for an even spread
GemmTraits traits_of(std::span<const core::GemmProblem> list);                     // not empty

}  // namespace lowmm::planning
