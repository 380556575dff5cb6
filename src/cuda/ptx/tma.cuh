// Asynchronous copies: boxes of a rank-3 tensor map, with the L2 policies that cuda::ptx lacks,
// and single words.
#pragma once

#include <cuda.h>

#include <cstdint>

namespace lowmm::cuda::ptx {

struct Box {
  int x, y, z;
};

__device__ __forceinline__ uint64_t l2_policy(int kind) {
  uint64_t policy = 0;
  if (kind == 1) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  } else if (kind == 2) {
    asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  }
  return policy;
}

__device__ __forceinline__ void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ __forceinline__ void prefetch_box(const CUtensorMap& map, Box box, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.prefetch.tensor.3d.L2.global.L2::cache_hint [%0, {%1, %2, %3}], %4;" ::"l"(&map),
      "r"(box.x), "r"(box.y), "r"(box.z), "l"(policy)
      : "memory");
}

__device__ __forceinline__ void load_box(uint32_t to, const CUtensorMap& map, Box box, uint32_t barrier,
                                         uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
      "l"(&map), "r"(box.x), "r"(box.y), "r"(box.z), "r"(barrier), "l"(policy)
      : "memory");
}

// Into the same place, and onto the same barrier, in each CTA whose bit is set.
__device__ __forceinline__ void multicast_box(uint32_t to, const CUtensorMap& map, Box box, uint32_t barrier,
                                              uint16_t ctas, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      ".L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6, %7;" ::"r"(to),
      "l"(&map), "r"(box.x), "r"(box.y), "r"(box.z), "r"(barrier), "h"(ctas), "l"(policy)
      : "memory");
}

// Each writer calls this between its stores to shared memory and the barrier ahead of store_box().
__device__ __forceinline__ void publish_to_copy_engine() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ __forceinline__ void store_box(const CUtensorMap& map, Box box, uint32_t from, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group.L2::cache_hint [%0, {%1, %2, %3}], [%4], %5;\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(box.x), "r"(box.y), "r"(box.z), "r"(from), "l"(policy)
      : "memory");
}

// Returns once all but the latest `pending` of this thread's stores have read their source.
__device__ __forceinline__ void wait_for_store_reads(int pending) {
  if (pending >= 3) {
    asm volatile("cp.async.bulk.wait_group.read 3;" ::: "memory");
  } else if (pending == 2) {
    asm volatile("cp.async.bulk.wait_group.read 2;" ::: "memory");
  } else if (pending == 1) {
    asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
  } else {
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  }
}

__device__ __forceinline__ void prefetch_word(const void* from) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
}

__device__ __forceinline__ void copy_word(uint32_t to, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(from) : "memory");
}

__device__ __forceinline__ void wait_for_words() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace lowmm::cuda::ptx
