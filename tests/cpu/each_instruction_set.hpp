// Runs a check on every instruction set of this build that the machine has.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>

#include "cpu/simd/kernels.hpp"

namespace lowmm::cpu {

template <class Check>
void for_each_instruction_set(const Check& check) {
  for (const int64_t set : simd::instruction_sets()) {
    simd::use_instruction_set(set);
    SCOPED_TRACE(simd::kernels().instruction_set);
    check(simd::kernels());
  }
  simd::use_instruction_set(0);
}

}  // namespace lowmm::cpu
