// Which convolution kernels a run measures, and from which providers.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cases/selection.hpp"
#include "lowmm/conv.hpp"

namespace lowmm::bench {

// "cudnn" or "onednn".
std::string_view conv_vendor_of(Device::Kind device);

// Another tool's name for a kernel.
struct ConvAlias {
  std::string_view name;
  std::string_view kernel;
  bool vendor;
};

std::span<const ConvAlias> conv_aliases();

// As select_kernels(). Of each SelectedKernel, `name` stands for the kernel: conv_kernel_of() reads it.
Selection select_conv_kernels(const std::vector<std::string>& lists, Device::Kind device);

// It also knows oneDNN's row, "fp32".
Conv3dKernel conv_kernel_of(const SelectedKernel& selected);

}  // namespace lowmm::bench
