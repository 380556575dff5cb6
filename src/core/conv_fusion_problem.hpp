// The validated passes around a convolution, and the arithmetic that their CPU and GPU kernels share.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/filter.hpp"
#include "core/volume.hpp"
#include "lowmm/conv_fusion.hpp"

namespace lowmm::core {

// Of some values. FP64 keeps the variance exact enough where the mean is far larger.
struct Moments {
  double sum;
  double squares;
  float least;
  float greatest;

  LOWMM_HD static Moments of_nothing() { return {0, 0, INFINITY, -INFINITY}; }

  LOWMM_HD void add(const Moments& other) {
    sum += other.sum;
    squares += other.squares;
    least = fminf(least, other.least);
    greatest = fmaxf(greatest, other.greatest);
  }
};

// A channel's norm as x gain + shift, where an RMSNorm has divided x already.
struct ChannelAffine {
  float gain;
  float shift;
  uint32_t bound_bits;  // the magnitude_bits() of a bound on the results
};

// No size is 0.
struct PrepareProblem {
  Volume x;
  MutableVolume out;
  Dims3 pad_before{};
  ChannelNorm::Kind norm = ChannelNorm::none;
  int groups = 1;  // 1 but for a GroupNorm
  float eps = 0;
  Array weight;  // [1, 1, channel]
  Array bias;
  bool silu = false;
  const float* given_scale = nullptr;
  float* scale = nullptr;  // for FP8
  Device device;

  // Whether x is read twice: for a GroupNorm, or for a scale that nothing else gives.
  LOWMM_HD bool needs_moments() const {
    return norm == ChannelNorm::group ||
           (norm == ChannelNorm::none && is_fp8(out.type) && given_scale == nullptr);
  }

  // The sets of ChannelAffines: one for each batch entry, or one for all.
  LOWMM_HD int64_t tables() const { return needs_moments() ? x.outer : 1; }
  LOWMM_HD int64_t group_channels() const { return x.channels / groups; }

  // The pixel of x that a pixel of `out` shows.
  LOWMM_HD Dims3 source_of(Dims3 at) const {
    for (int axis = 0; axis < 3; ++axis) {
      const int inside = at[axis] - pad_before[axis];
      at[axis] = inside < 0 ? 0 : inside < x.dims[axis] ? inside : x.dims[axis] - 1;
    }
    return at;
  }

  // `group` counts only if needs_moments().
  LOWMM_HD ChannelAffine affine(int64_t channel, const Moments& group) const {
    float gain = weight.present() ? load(weight.data, weight.type, weight.index(0, 0, channel)) : 1.0F;
    float shift = bias.present() ? load(bias.data, bias.type, bias.index(0, 0, channel)) : -0.0F;
    if (norm == ChannelNorm::rms)
      return {gain, shift,
              magnitude_bits(fmaf(sqrtf(static_cast<float>(x.channels)), fabsf(gain), fabsf(shift)))};
    if (norm == ChannelNorm::group) {
      const auto count = static_cast<double>(group_channels() * product(x.dims));
      const double mean = group.sum / count;
      const double variance = group.squares / count - mean * mean;
      const double scaled = gain / sqrt((variance < 0 ? 0 : variance) + eps);
      gain = static_cast<float>(scaled);
      shift = static_cast<float>(shift - mean * scaled);
    }
    const uint32_t low = magnitude_bits(fmaf(group.least, gain, shift));
    const uint32_t high = magnitude_bits(fmaf(group.greatest, gain, shift));
    return {gain, shift, low > high ? low : high};
  }

  // For FP8, from the largest ChannelAffine::bound_bits. SiLU makes no magnitude larger.
  LOWMM_HD BlockScale fp8_scale(uint32_t bound_bits) const {
    return given_scale != nullptr ? core::given_scale(*given_scale)
                                  : searched_scale(bound_bits, nullptr, DType::e4m3);
  }
};

// No size is 0, and each factor is 1 or 2.
struct PhaseFilterProblem {
  Filter filter;
  MutableVolume out;
  Dims3 factors{};
  Device device;

  // Calls visit(index) for each element of the filter that is added into one of `out`, whose row is
  // `phase` x the filters + `row`.
  template <class Visit>
  LOWMM_HD void for_each_term(int phase, int64_t row, int channel, const Dims3& tap,
                              const Visit& visit) const {
    Dims3 first = tap;
    Dims3 last = tap;
    for (int axis = 2; axis >= 0; --axis) {
      if (factors[axis] == 1) continue;
      const int sum = 2 * tap[axis] + (phase & 1);  // in (a, a + b, b + c, c)
      first[axis] = sum > 0 ? sum - 1 : 0;
      last[axis] = sum < 3 ? sum : 2;
      phase >>= 1;
    }
    const Dims3& dims = filter.elements.dims;
    for (int d = first[0]; d <= last[0]; ++d) {
      for (int h = first[1]; h <= last[1]; ++h) {
        for (int w = first[2]; w <= last[2]; ++w)
          visit(filter.index(row, channel, (d * dims[1] + h) * dims[2] + w, {d, h, w}));
      }
    }
  }

  LOWMM_HD float element(int phase, int64_t row, int channel, const Dims3& tap) const {
    float total = 0;
    for_each_term(phase, row, channel, tap,
                  [&](int64_t index) { total += load(filter.elements.data, filter.elements.type, index); });
    const Array& scales = filter.scales;
    return scales.present() ? total * static_cast<const float*>(scales.data)[scales.index(0, row, 0)] : total;
  }
};

// The same holds here.
struct InterleaveProblem {
  Volume phases;
  MutableVolume out;
  Dims3 factors{};
  Volume shortcut;  // of the type `none` if there is none
  Dims3 shortcut_factors{};
  int shortcut_step = 1;  // its channels for each one of `out`
  Device device;

  // The element of `phases` that holds channel 0 of a pixel of `out`.
  LOWMM_HD int64_t phase_index(int64_t entry, Dims3 at) const {
    int phase = 0;
    for (int axis = 0; axis < 3; ++axis) {
      if (factors[axis] == 1) continue;
      phase = 2 * phase + (at[axis] & 1);
      at[axis] = (at[axis] + 1) >> 1;
    }
    return phases.index(entry, phase * out.channels, at);
  }

  // The same in `shortcut`.
  LOWMM_HD int64_t shortcut_index(int64_t entry, Dims3 at) const {
    int copy = 0;
    int doublings = 0;
    for (int axis = 0; axis < 3; ++axis) {
      if (shortcut_factors[axis] == 1) continue;
      const int place = at[axis] + (out.dims[axis] & 1);
      copy = 2 * copy + (place & 1);
      at[axis] = place >> 1;
      ++doublings;
    }
    return shortcut.index(entry, copy * shortcut_step >> doublings, at);
  }
};

// A volume as an array whose row is the index of a pixel, and whose columns are every `step`th channel.
template <class Void>
LOWMM_HD BasicArray<Void> channels_of(const BasicVolume<Void>& volume, int step = 1) {
  return {volume.data, volume.type, 0, 1, volume.channel_stride * step};
}

}  // namespace lowmm::core
