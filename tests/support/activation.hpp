// The activations in FP64, from their definitions. A result is function_of(gate) x up_factor(up).
#pragma once

#include "lowmm/activation.hpp"

namespace lowmm::test {

double function_of(const Activation& act, double x);
double up_factor(const Activation& act, double up);  // 1 without a gate

}  // namespace lowmm::test
