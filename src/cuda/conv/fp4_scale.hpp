// core::fake_fp4() without its division, or the E2M1 conversion that only later GPUs have.
#pragma once

#include <cmath>

#include "core/fake_fp4.hpp"
#include "cuda/ptx/signed_max.hpp"

namespace lowmm::cuda::conv {

class Fp4Scale {
 public:
  Fp4Scale() = default;
  LOWMM_HD Fp4Scale(float amax, float global)
      : scale_(core::fp4_block_scale(amax, global)), inverse_(scale_ == 0 ? 0 : 1 / scale_), amax_(amax) {}

  // Whether the block's values must be clamped first. It takes a scale that E4M3 has cut off or nearly lost.
  LOWMM_HD bool saturates() const { return amax_ > 6.5F * scale_; }
  LOWMM_HD float clamped(float value) const { return fmaxf(fminf(value, 6 * scale_), -6 * scale_); }

  LOWMM_HD float operator()(float value) const {
    // One correction rounds the quotient as a division would, which settles ties alike on every device.
    const float rough = value * inverse_;
    const float quotient = fmaf(fmaf(-rough, scale_, value), inverse_, rough);
    // The difference's last place is E2M1's step at this size. The floor is far enough above 1 to stay so.
    const float size = ptx::max_magnitude(quotient, 1 + 0x1p-10F);
    return fmaf(size, 0x1p22F, fmaf(size, -0x1p22F, quotient)) * scale_;
  }

 private:
  float scale_ = 0;
  float inverse_ = 0;
  float amax_ = 0;
};

}  // namespace lowmm::cuda::conv
