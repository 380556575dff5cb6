// mbarrier and cluster instructions. These take 32-bit shared addresses, which cost half the registers of the
// pointers that cuda::ptx takes and can name another CTA's memory.
#pragma once

#include <cstdint>

namespace lowmm::cuda::ptx {

__device__ __forceinline__ void barrier_init(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Makes initialized mbarriers visible to TMA and to the cluster.
__device__ __forceinline__ void barrier_init_fence() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Arrives on an mbarrier of this CTA, and releases the thread's loads and stores.
__device__ __forceinline__ void barrier_arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// The barrier may lie in any CTA of the cluster. The arrival releases only what a release_to_cluster() before
// it covers. A releasing arrival at this scope would wait for all of the thread's global stores too.
__device__ __forceinline__ void barrier_arrive_in_cluster(uint32_t barrier) {
  asm volatile("mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Orders the accesses to this CTA's shared memory before a later arrival. TMA is still in another
// proxy: see fence_async_proxy().
__device__ __forceinline__ void release_to_cluster() {
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
}

// Arrives if `arrives`, and releases the accesses to this CTA's shared memory. Only a barrier that may lie in
// another CTA pays for the fence.
__device__ __forceinline__ void barrier_release(uint32_t barrier, bool arrives, bool in_cluster) {
  asm volatile(
      "{ .reg .pred fences, far, near; setp.ne.b32 fences, %2, 0;\n"
      "setp.ne.and.b32 far, %1, 0, fences; setp.ne.and.b32 near, %1, 0, !fences;\n"
      "@near mbarrier.arrive.shared::cluster.b64 _, [%0];\n"
      "@fences fence.release.sync_restrict::shared::cta.cluster;\n"
      "@far mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [%0]; }" ::"r"(barrier),
      "r"(static_cast<int>(arrives)), "r"(static_cast<int>(in_cluster))
      : "memory");
}

__device__ __forceinline__ void barrier_arrive_expecting(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

__device__ __forceinline__ void barrier_expect(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Arrives once this thread's earlier copy_words() calls have landed.
__device__ __forceinline__ void barrier_arrive_after_copies(uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// Returns once the phase of this parity has completed.
__device__ __forceinline__ void barrier_wait(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra AGAIN; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// The same where other CTAs arrive or write. It acquires shared memory alone, which takes no instruction.
__device__ __forceinline__ void barrier_wait_in_cluster(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.relaxed.cluster.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra AGAIN; }\n"
      "fence.acquire.sync_restrict::shared::cluster.cluster;" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

__device__ __forceinline__ bool barrier_test(uint32_t barrier, uint32_t parity) {
  uint32_t done = 0;
  asm volatile(
      "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
      : "=r"(done)
      : "r"(barrier), "r"(parity)
      : "memory");
  return done != 0;
}

// Unlike __syncthreads(), warps may reach this from different branches.
__device__ __forceinline__ void sync_cta(int threads) {
  asm volatile("barrier.sync 0, %0;" ::"r"(threads) : "memory");
}

// For whole warps. `id` is from 1 to 15.
__device__ __forceinline__ void sync_threads(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

__device__ __forceinline__ void sync_warpgroup(int id) { sync_threads(id, 128); }

// A cluster-wide barrier. It orders no memory but that of barrier_init_fence().
__device__ __forceinline__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

__device__ __forceinline__ int cluster_rank() {
  int rank = 0;
  asm volatile("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// Maps a shared address to the same offset in another CTA of the cluster (distributed shared memory).
__device__ __forceinline__ uint32_t in_cta(uint32_t address, int rank) {
  uint32_t mapped = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}

// Stores in this CTA, or else by st.async at the same offset in another, where the mbarrier counts the bytes.
__device__ __forceinline__ void store_or_send(uint32_t address, float4 value, bool here, int rank,
                                              uint32_t barrier) {
  asm volatile(
      "{ .reg .pred p; .reg .b32 to, counter; setp.ne.b32 p, %5, 0;\n"
      "mapa.shared::cluster.u32 to, %0, %6; mapa.shared::cluster.u32 counter, %7, %6;\n"
      "@p st.shared.v4.f32 [%0], {%1, %2, %3, %4};\n"
      "@!p st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {%1, %2, %3, %4}, "
      "[counter]; "
      "}" ::"r"(address),
      "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w), "r"(static_cast<int>(here)), "r"(rank),
      "r"(barrier)
      : "memory");
}

// True in one lane of a converged warp.
__device__ __forceinline__ bool elect_one() {
  uint32_t elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

}  // namespace lowmm::cuda::ptx
