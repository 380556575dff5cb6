// What each format costs on a model's own weights: rounded to nearest, times normal activations.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "device/machine.hpp"
#include "lowmm/registry.hpp"
#include "model/weights.hpp"

namespace lowmm::bench {

// A mean of the noise's share of the power, so that a bad layer is not hidden by good ones as in a mean of
// decibels.
struct MeanNoise {
  double sum = 0;
  int count = 0;

  void add(double sqnr_db);
  double sqnr_db() const;  // infinite if there is no noise
};

struct LayerNoise {
  std::string name;
  std::string kind;                       // the name without its numbers, such as "mlp.down_proj"
  std::map<std::string, double> sqnr_db;  // by kernel
};

// The weights are unquantized, and `host` is a CPU. Up to 1024 rows of each matrix are read, and only the
// first experts of a layer. A matrix that is all zeros, or not finite, is left out.
std::vector<LayerNoise> measure_layer_noise(Machine& host, const std::vector<ModelWeight>& weights,
                                            const std::vector<Kernel>& kernels);

}  // namespace lowmm::bench
