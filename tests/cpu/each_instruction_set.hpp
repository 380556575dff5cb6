// The other suites run only the best instruction set of the machine. These run every one that it has.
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
