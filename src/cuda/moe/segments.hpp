// How the warps of the gather and of the activation share rows.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/portability.hpp"
#include "cuda/divisor.hpp"
#include "cuda/extent.hpp"

namespace lowmm::cuda::moe {

// The columns of which each lane takes one vector. No block of scales crosses their ends.
inline constexpr int kWarpColumns = 32 * kVectorElements;

struct Segment {
  int64_t row;
  int64_t begin;
  int64_t end;
  bool cta_has_row = false;  // the CTA's warps have the segments of this row, and of no other
};

// A warp takes a whole row where there are enough of them. Few rows are cut, so that no warp's loads wait
// for each other.
class Segments {
 public:
  Segments(int64_t rows, int64_t columns, int64_t warps)
      : columns_(columns),
        width_(round_up(ceil_div(columns, std::max<int64_t>(warps / rows, 1)), kWarpColumns)),
        in_row_(ceil_div(columns, width_)) {}

  LOWMM_HD int64_t in_row() const { return in_row_.value(); }

  LOWMM_HD Segment operator[](int64_t index) const {
    const auto [row, place] = in_row_.divide(index);
    const int64_t begin = place * width_;
    return {row, begin, begin + width_ < columns_ ? begin + width_ : columns_};
  }

 private:
  int64_t columns_;
  int64_t width_;
  Divisor in_row_;
};

}  // namespace lowmm::cuda::moe
