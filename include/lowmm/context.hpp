#pragma once

#include <cstddef>
#include <span>

struct CUstream_st;  // cudaStream_t points to this, so that users need no CUDA header

namespace lowmm {

// What a call may use. A GPU call never allocates or synchronizes, so it can be captured in a graph.
struct Context {
  CUstream_st* stream = nullptr;
  std::span<std::byte> workspace{};  // on the operands' device; any contents and any alignment
  int threads = 0;                   // CPU threads; 0 takes all cores
  int max_sms = 0;                   // a cap on the SMs used; 0 takes them all
};

}  // namespace lowmm
