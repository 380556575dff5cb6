// Whether views share bytes. The exact answer is an integer program, so both tests err towards "they may".
#pragma once

#include "api/argument.hpp"

namespace lowmm::api {

// False for disjoint ranges, and for views that take different parts of each row or matrix of one buffer.
bool may_overlap(const Argument& x, const Argument& y);

// False if each dimension's stride exceeds the span of the dimensions with smaller strides.
bool may_overlap_itself(const Argument& view);

// An empty argument if `input` has the very elements of `output`, and otherwise `input`. A step that reads
// each element before it writes it may work in place.
inline Argument unless_same(const Argument& input, const Argument& output) {
  const bool same = input.data == output.data && input.type == output.type &&
                    input.extents == output.extents && input.strides == output.strides;
  return same ? Argument{} : input;
}

}  // namespace lowmm::api
