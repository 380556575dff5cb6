// Where the elements of a convolution's im2col matrix lie in x: at a row's place plus a column's.
#pragma once

#include <cstdint>

#include "core/conv_problem.hpp"
#include "cuda/divisor.hpp"
#include "cuda/extent.hpp"

namespace lowmm::cuda::conv {

// For a row, its window's first tap, which may lie in the padding. For a column, the step from there.
struct Place {
  int64_t index;  // in elements
  core::Dims3 at;
};

class WindowMap {
 public:
  WindowMap(const core::ConvShape& shape, const core::Volume& x)
      : shape_(shape),
        x_(x),
        width_(shape.output[2]),
        lines_(shape.batch, shape.output[0], shape.output[1]),
        taps_(shape.window[0], shape.window[1], shape.window[2]) {}

  LOWMM_HD const core::ConvShape& shape() const { return shape_; }
  LOWMM_HD const core::Volume& x() const { return x_; }

  LOWMM_HD Place row(int64_t index) const {
    const auto [line, across] = width_.divide(index);
    const Position above = lines_.position(line);
    const auto origin = [this](int axis, int64_t pixel) {
      return static_cast<int>(pixel) * shape_.stride[axis] - shape_.pad_before[axis];
    };
    const core::Dims3 at{origin(0, above.row), origin(1, above.column), origin(2, across)};
    return {x_.index(above.batch, 0, at), at};
  }

  // A tap's place in the window, without dilation.
  LOWMM_HD core::Dims3 tap(int64_t index) const {
    const Position at = taps_.position(index);
    return {static_cast<int>(at.batch), static_cast<int>(at.row), static_cast<int>(at.column)};
  }

  LOWMM_HD Place column(int64_t channel, const core::Dims3& tap) const {
    const core::Dims3 at{tap[0] * shape_.dilation[0], tap[1] * shape_.dilation[1],
                         tap[2] * shape_.dilation[2]};
    return {x_.index(0, channel, at), at};
  }

  // A column that is zero in every row.
  LOWMM_HD static Place nowhere() { return {0, {-core::kMaxPaddedDim, 0, 0}}; }

  LOWMM_HD bool within(int axis, int coordinate) const {
    return static_cast<unsigned>(coordinate) < static_cast<unsigned>(shape_.input[axis]);
  }

  // False for padding.
  LOWMM_HD bool inside(const Place& row, const Place& column) const {
    return within(0, row.at[0] + column.at[0]) && within(1, row.at[1] + column.at[1]) &&
           within(2, row.at[2] + column.at[2]);
  }

 private:
  core::ConvShape shape_;
  core::Volume x_;
  Divisor width_;
  Extent lines_;
  Extent taps_;
};

// Some rows of the im2col matrix, written out. Each is `pitch` elements long, a multiple of 16 bytes, and
// ends in zeros.
struct WindowRows {
  int64_t first = 0;
  int64_t count = 0;
  void* data = nullptr;
  DType type = DType::none;
  int64_t pitch = 0;
};

}  // namespace lowmm::cuda::conv
