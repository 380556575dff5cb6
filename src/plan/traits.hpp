// A problem as the planner sees it: sizes, formats and alignment, and no addresses.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/problem.hpp"
#include "lowmm/format.hpp"

namespace lowmm::planning {

struct OperandTraits {
  Format format;
  bool packed = false;
  bool aligned = false;  // K is contiguous, and the base and outer strides are multiples of 16 bytes
  bool tma = false;      // aligned, rows are not broadcast, and sizes and strides fit a tensor map
  bool constant = false;
  bool shared = false;  // one converted matrix would serve a batch of several
  int atom_bytes = 0;   // where it is packed in atoms

  friend bool operator==(const OperandTraits&, const OperandTraits&) = default;
};

struct GemmTraits {
  int64_t batch = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  OperandTraits a;
  OperandTraits w;
  DType out_type = DType::none;
  bool tma_store = false;  // a 16-bit output that fits a tensor map and is not accumulated into
  bool fast_accum = false;
  Math math = Math::full;
  size_t room = SIZE_MAX;  // in the workspace; it counts only if it would serve the portable back end

  friend bool operator==(const GemmTraits&, const GemmTraits&) = default;
};

// Whether a tensor map can describe the array.
bool fits_map(const core::Array& array, int64_t batch, int64_t rows, int64_t columns);

GemmTraits traits_of(const core::GemmProblem& problem);

}  // namespace lowmm::planning
