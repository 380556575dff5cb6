// Asynchronous copies: boxes of a tensor map, and words.
#pragma once

#include <cuda.h>

#include <cstdint>

namespace lowmm::cuda::ptx {

struct Box {
  int x, y, z;
};

__device__ __forceinline__ void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ __forceinline__ void prefetch_box(const CUtensorMap& map, Box box) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(box.x),
               "r"(box.y), "r"(box.z)
               : "memory");
}

__device__ __forceinline__ void load_box(uint32_t to, const CUtensorMap& map, Box box, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
      "l"(&map), "r"(box.x), "r"(box.y), "r"(box.z), "r"(barrier)
      : "memory");
}

// The same, and L2 drops these lines before others. The plain form has no cache hint at all, since even the
// neutral one slows large GEMMs.
__device__ __forceinline__ void load_box_evict_first(uint32_t to, const CUtensorMap& map, Box box,
                                                     uint32_t barrier) {
  asm volatile(
      "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;\n"
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], policy; }" ::"r"(to),
      "l"(&map), "r"(box.x), "r"(box.y), "r"(box.z), "r"(barrier)
      : "memory");
}

// TMA multicast: to the same offset, and onto the same mbarrier, in each CTA whose bit is set.
__device__ __forceinline__ void multicast_box(uint32_t to, const CUtensorMap& map, Box box, uint32_t barrier,
                                              uint16_t ctas) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
      "l"(&map), "r"(box.x), "r"(box.y), "r"(box.z), "r"(barrier), "h"(ctas)
      : "memory");
}

// TMA im2col coordinates: a run of windows from the one whose first tap is at (w, h, d) of batch entry n. Of
// each, the bytes from `channel` on at one tap, given as its distance from the first.
struct Column {
  int channel, w, h, d, n;
  uint16_t tap_w, tap_h, tap_d;
};

#define LOWMM_COLUMN(at)                                                                                   \
  "r"((at).channel), "r"((at).w), "r"((at).h), "r"((at).d), "r"((at).n), "h"((at).tap_w), "h"((at).tap_h), \
      "h"((at).tap_d)

__device__ __forceinline__ void prefetch_box(const CUtensorMap& map, const Column& at) {
  asm volatile(
      "cp.async.bulk.prefetch.tensor.5d.L2.global.im2col [%8, {%0, %1, %2, %3, %4}], {%5, %6, %7};" ::
          LOWMM_COLUMN(at),
      "l"(&map)
      : "memory");
}

__device__ __forceinline__ void load_box(uint32_t to, const CUtensorMap& map, const Column& at,
                                         uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%9], [%8, {%0, %1, %2, %3, %4}], [%10], {%5, %6, %7};" ::LOWMM_COLUMN(at),
      "l"(&map), "r"(to), "r"(barrier)
      : "memory");
}

__device__ __forceinline__ void multicast_box(uint32_t to, const CUtensorMap& map, const Column& at,
                                              uint32_t barrier, uint16_t ctas) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%9], [%8, {%0, %1, %2, %3, %4}], [%10], {%5, %6, %7}, %11;" ::LOWMM_COLUMN(at),
      "l"(&map), "r"(to), "r"(barrier), "h"(ctas)
      : "memory");
}

#undef LOWMM_COLUMN

// TMA and wgmma access shared memory through the async proxy. This fence must lie between an ordinary store
// and their read of it, and between an ordinary load and TMA's overwriting of it.
__device__ __forceinline__ void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// The condition is a predicate, since a branch between wgmmas makes ptxas serialize them.
__device__ __forceinline__ void fence_async_proxy(bool wanted) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p fence.proxy.async.shared::cta; }" ::"r"(
                   static_cast<int>(wanted))
               : "memory");
}

__device__ __forceinline__ void store_box(const CUtensorMap& map, Box box, uint32_t from) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(box.x), "r"(box.y), "r"(box.z), "r"(from)
      : "memory");
}

// A box of a channels-last volume: channels from x on, of a patch of one frame.
struct Patch {
  int x, across, along, frame, batch;
};

__device__ __forceinline__ void load_box(uint32_t to, const CUtensorMap& map, const Patch& at,
                                         uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(to),
      "l"(&map), "r"(at.x), "r"(at.across), "r"(at.along), "r"(at.frame), "r"(at.batch), "r"(barrier)
      : "memory");
}

__device__ __forceinline__ void store_box(const CUtensorMap& map, const Patch& at, uint32_t from) {
  asm volatile(
      "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4, %5}], [%6];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(at.x), "r"(at.across), "r"(at.along), "r"(at.frame), "r"(at.batch), "r"(from)
      : "memory");
}

// Returns once this thread's stores have read their source.
__device__ __forceinline__ void wait_for_store_reads() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// A cp.async whose condition is a predicate, which keeps a run of these free of branches.
template <int kWords>
__device__ __forceinline__ void copy_words(uint32_t to, const void* from, bool wanted) {
  if constexpr (kWords == 4) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }" ::"r"(
            to),
        "l"(from), "r"(static_cast<int>(wanted))
        : "memory");
  } else {
    static_assert(kWords == 1);
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.ca.shared.global.L2::128B [%0], [%1], 4; }" ::"r"(
            to),
        "l"(from), "r"(static_cast<int>(wanted))
        : "memory");
  }
}

__device__ __forceinline__ void wait_for_words() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace lowmm::cuda::ptx
