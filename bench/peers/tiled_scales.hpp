// The scales of an MXFP8 or NVFP4 operand as cuBLASLt reads them: in 128x4 tiles, once for each copy.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "device/machine.hpp"
#include "lowmm/operand.hpp"

namespace lowmm::bench {

class TiledScales {
 public:
  TiledScales(Machine& machine, const Operand& operand, int copies);  // throws OutOfMemory

  void write(const View& scales, int copy) const;  // queues their rearrangement
  const std::byte* at(int copy, int64_t batch) const;

  // cuBLASLt knows no global scale, so it goes into the GEMM's alpha. 1 where the format has none.
  float global_scale(int64_t batch) const { return global_scales_[batch]; }

 private:
  Context context_;
  std::vector<float> global_scales_;
  std::vector<std::span<std::byte>> copies_;
};

}  // namespace lowmm::bench
