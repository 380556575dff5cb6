#include "device/kernels.hpp"

#include "core/scale_rule.hpp"
#include "device/random.hpp"

namespace lowmm::bench::kernels {
namespace {

constexpr int kThreads = 256;

unsigned blocks_for(size_t items, size_t most = 4096) {
  const size_t blocks = items / kThreads + 1;
  return static_cast<unsigned>(blocks < most ? blocks : most);
}

__device__ int64_t first_item() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }
__device__ int64_t item_step() { return int64_t{gridDim.x} * kThreads; }

__global__ void fill_normal_kernel(void* values, DType type, int64_t count, uint64_t seed, float deviation) {
  for (int64_t pair = first_item(); 2 * pair < count; pair += item_step()) {
    store_normal_pair(values, type, count, pair, seed, deviation);
  }
}

__global__ void copy_kernel(void* __restrict__ to, const void* __restrict__ from, int64_t bytes) {
  constexpr int64_t kVector = sizeof(uint4);
  for (int64_t i = first_item(); i < bytes / kVector; i += item_step()) {
    static_cast<uint4*>(to)[i] = static_cast<const uint4*>(from)[i];
  }
  const int64_t tail = bytes / kVector * kVector + first_item();
  if (tail < bytes) static_cast<char*>(to)[tail] = static_cast<const char*>(from)[tail];
}

__global__ void gather_kernel(char* to, const char* from, int64_t run_bytes, const int64_t* runs,
                              int64_t bytes) {
  for (int64_t i = first_item(); i < bytes; i += item_step()) {
    to[i] = from[runs[i / run_bytes] * run_bytes + i % run_bytes];
  }
}

using AtomicCount = unsigned long long;  // what atomicAdd takes

__global__ void count_non_finite_kernel(const void* data, DType type, int64_t count, AtomicCount* total) {
  AtomicCount found = 0;
  for (int64_t i = first_item(); i < count; i += item_step()) {
    found += core::is_finite(core::load(data, type, i)) ? 0 : 1;
  }
  if (found != 0) atomicAdd(total, found);
}

__global__ void latch_kernel(const volatile uint32_t* latch, uint32_t ticket) {
  constexpr int64_t kPatienceCycles = 10'000'000;
  const int64_t start = clock64();
  while (*latch != ticket && clock64() - start < kPatienceCycles) {
  }
}

}  // namespace

void fill_normal(CUstream_st* stream, void* values, DType type, int64_t count, uint64_t seed,
                 float deviation) {
  fill_normal_kernel<<<blocks_for(count / 2), kThreads, 0, stream>>>(values, type, count, seed, deviation);
}

void copy(CUstream_st* stream, void* to, const void* from, size_t bytes) {
  copy_kernel<<<blocks_for(bytes / sizeof(uint4), size_t{1} << 30), kThreads, 0, stream>>>(
      to, from, static_cast<int64_t>(bytes));
}

void gather(CUstream_st* stream, void* to, const void* from, size_t run_bytes, const int64_t* runs,
            size_t run_count) {
  const size_t bytes = run_bytes * run_count;
  gather_kernel<<<blocks_for(bytes), kThreads, 0, stream>>>(
      static_cast<char*>(to), static_cast<const char*>(from), static_cast<int64_t>(run_bytes), runs,
      static_cast<int64_t>(bytes));
}

void count_non_finite(CUstream_st* stream, const void* data, DType type, int64_t count, uint64_t* total) {
  count_non_finite_kernel<<<blocks_for(count), kThreads, 0, stream>>>(data, type, count,
                                                                      reinterpret_cast<AtomicCount*>(total));
}

void wait_at_latch(CUstream_st* stream, const volatile uint32_t* latch, uint32_t ticket) {
  latch_kernel<<<1, 1, 0, stream>>>(latch, ticket);
}

}  // namespace lowmm::bench::kernels
