#pragma once

#include <bit>
#include <cstdint>

#include "core/portability.hpp"

namespace lowmm::cuda {

// Division by a multiplication and a shift, since a GPU divides 64-bit integers in a long subroutine.
// Exact for every dividend that is not negative.
class Divisor {
 public:
  struct Result {
    int64_t quotient;
    int64_t remainder;
  };

  // 0 counts as 1, so that an empty extent needs no special case.
  explicit Divisor(int64_t value = 1)
      : value_(value > 0 ? value : 1),
        shift_(static_cast<int>(std::bit_width(static_cast<uint64_t>(value_ - 1)))),
        magic_(static_cast<uint64_t>((((__uint128_t{1} << shift_) - value_) << 64) / value_) + 1) {}

  LOWMM_HD int64_t value() const { return value_; }

  LOWMM_HD Result divide(int64_t dividend) const {
    const auto bits = static_cast<uint64_t>(dividend);
#ifdef __CUDA_ARCH__
    const uint64_t high = __umul64hi(bits, magic_);
#else
    const auto high = static_cast<uint64_t>(__uint128_t{bits} * magic_ >> 64);
#endif
    const auto quotient = static_cast<int64_t>((high + bits) >> shift_);
    return {quotient, dividend - quotient * value_};
  }

 private:
  int64_t value_;
  int shift_;
  uint64_t magic_;
};

}  // namespace lowmm::cuda
