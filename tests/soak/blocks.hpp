// Whole blocks of models, in which each call reads what the calls before it wrote. Other tests check each of
// these calls against FP64. Here the reference is the same calls with a wait after each.
#pragma once

#include "lowmm/view.hpp"
#include "soak/jobs.hpp"

namespace lowmm::test {

// An embedding, two expert layers with norm, router, shared experts and residual, and training's quantizer.
Job expert_blocks(Device device, Random& random);

// Two normalized convolutions with a residual, and an upsampling convolution with a shortcut.
Job autoencoder_block(Device device, Random& random);

}  // namespace lowmm::test
