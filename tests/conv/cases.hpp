// The one list of convolutions that every back end is checked on.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "conv/owned_volume.hpp"
#include "support/draw.hpp"

namespace lowmm::test {

using Three = std::array<int, 3>;

enum class Packed : uint8_t { no, for_this, for_the_other };  // with or without FP4

struct ConvCase {
  std::string kernel = "bf16";
  int64_t batch = 1;
  int64_t channels = 16;
  int64_t filters = 16;
  Three input{4, 6, 7};
  Three window{3, 3, 3};
  Three stride{1, 1, 1};
  Three dilation{1, 1, 1};
  Three pad_before{1, 1, 1};
  Three pad_after{1, 1, 1};
  int fp4_block_size = 32;     // for the kernel that has one
  DType x_type = DType::none;  // in place of an FP32 kernel's own
  DType filter_type = DType::none;
  DType out_type = DType::bf16;
  DType bias_type = DType::none;
  bool accumulate = false;
  bool fast_accum = false;
  Packed packed = Packed::no;
  int cap = 0;  // on SMs or threads
  VolumeLayout x{};
  VolumeLayout filter{};
  VolumeLayout out{};

  Dims out_shape() const;
};

std::string text(const ConvCase& c);

// The list, by what its parts vary. Each part takes its turn through every kernel.
std::vector<ConvCase> conv_channel_cases();
std::vector<ConvCase> conv_window_cases();
std::vector<ConvCase> conv_layout_cases();
std::vector<ConvCase> conv_epilogue_cases();
std::vector<ConvCase> conv_planar_cases();
std::vector<ConvCase> conv_fp4_cases();
std::vector<ConvCase> conv_fp4_patch_cases();
std::vector<ConvCase> conv_halo_cases();
std::vector<ConvCase> conv_many_tile_cases();

ConvCase any_conv_case(const Draw& draw);

}  // namespace lowmm::test
