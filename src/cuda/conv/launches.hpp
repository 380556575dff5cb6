// The kernels of a convolution's plan. The problem's device is current.
#pragma once

#include "core/conv_problem.hpp"
#include "cuda/conv/windows.hpp"
#include "lowmm/context.hpp"
#include "plan/device_model.hpp"
#include "plan/portable_launch.hpp"

namespace lowmm::cuda::conv {

struct Queue {
  const planning::DeviceModel& device;
  CUstream_st* stream;
};

// Writes im2col rows in the order of taps, each `tap_channels` wide. It is fastest where x's channels are
// contiguous. The rows have x's type, or are BF16 or FP32.
void copy_windows(const WindowMap& map, int tap_channels, const WindowRows& rows, const Queue& queue);

// What gather_windows() does to the values. With neither pointer it only rounds them.
struct Rounding {
  int fp4_block = 0;
  const float* act_amax = nullptr;
  const float* multiplier = nullptr;  // before a cast to FP8
  bool given_scale = false;           // the multiplier is a given scale's inverse
};

// Writes im2col rows in the order of channels. It is fastest where x's width is contiguous.
void gather_windows(const WindowMap& map, const Rounding& rounding, const WindowRows& rows,
                    const Queue& queue);

// Copies x to `to`, which is dense and channels-last, and may have more channels.
void copy_channels_last(const core::Volume& x, const core::MutableVolume& to, const Queue& queue);

// Whether x is better gathered than copied to make its channels last. Only then may FP8 be gathered.
bool suits_gathering(const core::Volume& x);

// Copies x, which is FP32, BF16 or FP16, to dense NCDHW.
void copy_to_planes(const core::Volume& x, void* planes, const Queue& queue);

// `to` is packed. The next kernel must do its PDL wait before it reads `to`.
void pack_filter(const core::Filter& from, const core::Filter& to, const Queue& queue);

// x is as planning::ConvTraits::x_ready describes it, and the filter is a matrix in the order of taps. The
// context's workspace is for the split-K partials.
void launch_portable(const core::ConvProblem& problem, const planning::PortableLaunch& plan,
                     const planning::DeviceModel& device, const Context& context);

}  // namespace lowmm::cuda::conv
