#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "conv/cases.hpp"
#include "lowmm/conv.hpp"

namespace lowmm::test {

// A case's tensors on a device, made once and run under many plans. They start with random contents.
class ConvRig {
 public:
  ConvRig(const ConvCase& c, Device device);

  // A packed filter keeps its old contents.
  void fill_with_ones() const;

  Conv3d conv() const;
  Context context() const;

  // One back end's plans, the best first. A chunked back end also gets its smallest chunk size.
  std::vector<Conv3dPlan> plans(std::string_view backend) const;

  // Poisons the output, or gives it the values to add to.
  void reset_out() const { out.restore(initial_out_); }

  // The output's image. The workspace is poisoned, misaligned and of the least size; a write outside it
  // throws. With no plan the library chooses.
  Bytes run(const Conv3dPlan* plan) const;

  ConvCase problem;
  Conv3dKernel kernel;
  OwnedVolume x;
  OwnedVolume filter;
  OwnedVolume out;
  Tensor x_scale;
  Tensor filter_scales;
  Tensor bias;
  Tensor act_amax;

 private:
  Operand plain_filter() const;

  Bytes initial_out_;
  std::optional<Tensor> packed_memory_;
  Operand packed_;
};

}  // namespace lowmm::test
