#pragma once

#include "core/activation_rule.hpp"
#include "core/groups.hpp"
#include "core/problem.hpp"

namespace lowmm::core {

// A batched GEMM with a matrix for each group, of which only that group's span, of M or of K, is computed.
// What the groups share has a batch stride of 0: under Groups::m, A and the output unless they are masked;
// under Groups::k, A and W. With a scatter, the GEMM accumulates and its output has groups.out_rows rows.
struct GroupedProblem {
  GemmProblem gemm;
  GroupRule groups;

  // What an expert layer fuses into its first GEMM.
  ActivationRule act{};
  const uint32_t* sources = nullptr;  // the row of A's elements for each row; A's scales are in order already
};

}  // namespace lowmm::core
