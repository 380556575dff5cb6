#pragma once

#include <bit>
#include <cstdint>

#include "core/portability.hpp"

namespace lowmm::cuda {

// Division of a value below 2^31 by a multiplication. It is several times as fast as Divisor's.
class SmallDivisor {
 public:
  SmallDivisor() = default;
  explicit SmallDivisor(int64_t value)
      : value_(static_cast<int>(value)),
        shift_(std::bit_width(static_cast<uint64_t>(value - 1))),
        magic_(static_cast<uint32_t>((((uint64_t{1} << shift_) - value) << 32) / value + 1)) {}

  LOWMM_HD int value() const { return value_; }
  LOWMM_HD int quotient(int dividend) const {
    const auto n = static_cast<uint32_t>(dividend);
    return static_cast<int>((static_cast<uint32_t>(uint64_t{n} * magic_ >> 32) + n) >> shift_);
  }
  // Returns the quotient, and leaves the remainder.
  LOWMM_HD int divide(int& dividend) const {
    const int result = quotient(dividend);
    dividend -= result * value_;
    return result;
  }

 private:
  int value_ = 1;
  uint32_t shift_ = 0;
  uint32_t magic_ = 1;
};

}  // namespace lowmm::cuda
