// Whether views share bytes. The exact answer is an integer program, so both tests err towards "they may".
#pragma once

#include "api/argument.hpp"

namespace lowmm::api {

// False for disjoint ranges, and for views that take different parts of each row or matrix of one buffer.
bool may_overlap(const Argument& x, const Argument& y);

// False if each dimension's stride exceeds the span of the dimensions with smaller strides.
bool may_overlap_itself(const Argument& view);

}  // namespace lowmm::api
