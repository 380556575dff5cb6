#include "support/gpu.hpp"

#include <stdexcept>

#ifdef LOWMM_TEST_CUDA

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>

#include "support/suite.hpp"

namespace lowmm::test::gpu {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

bool has_pool() {
  static const bool kHasPool = [] {
    cudaMemPool_t pool = nullptr;
    uint64_t keep_all = UINT64_MAX;
    return cudaDeviceGetDefaultMemPool(&pool, 0) == cudaSuccess &&
           cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all) == cudaSuccess;
  }();
  return kHasPool;
}

}  // namespace

bool present() {
  int major = 0;
  return cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0) == cudaSuccess && major >= 8;
}

CUstream_st* stream() {
  thread_local const std::shared_ptr<CUstream_st> kStream = [] {
    cudaStream_t created = nullptr;
    check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking));
    return std::shared_ptr<CUstream_st>(created, cudaStreamDestroy);
  }();
  return kStream.get();
}

size_t free_bytes() {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total));
  return free;
}

std::byte* allocate(size_t bytes, bool exact) {
  void* data = nullptr;
  check(exact || !has_pool() ? cudaMalloc(&data, bytes) : cudaMallocAsync(&data, bytes, stream()));
  return static_cast<std::byte*>(data);
}

void release(std::byte* data, bool exact) {
  if (exact || !has_pool()) {
    wait();
    cudaFree(data);
  } else {
    cudaFreeAsync(data, stream());
  }
}

void fill(std::byte* data, std::byte value, size_t bytes) {
  check(cudaMemsetAsync(data, static_cast<int>(value), bytes, stream()));
}

void copy(void* to, const void* from, size_t bytes) {
  wait();  // the copy would block behind a hung kernel, out of the deadline's reach
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()));
  wait();
}

void wait(CUstream_st* on) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::seconds(quick() ? 60 : 15);
  cudaError_t status = cudaStreamQuery(on);
  while (status == cudaErrorNotReady && Clock::now() < deadline) status = cudaStreamQuery(on);
  if (status == cudaSuccess) return;
  ADD_FAILURE() << "The GPU " << (status == cudaErrorNotReady ? "hangs" : "faulted") << " ("
                << cudaGetErrorName(status) << "), so the run ends here.";
  static_cast<void>(std::fflush(nullptr));
  std::_Exit(EXIT_FAILURE);
}

std::function<void()> capture(const std::function<void()>& work) {
  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal));
  try {
    work();
  } catch (...) {
    cudaStreamEndCapture(stream(), &graph);  // later tests need the stream
    throw;
  }
  check(cudaStreamEndCapture(stream(), &graph));
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  check(cudaGraphDestroy(graph));
  const std::shared_ptr<CUgraphExec_st> owner(executable, cudaGraphExecDestroy);
  return [owner] { check(cudaGraphLaunch(owner.get(), stream())); };
}

}  // namespace lowmm::test::gpu

#else

namespace lowmm::test::gpu {
namespace {

[[noreturn]] void refuse() { throw std::logic_error("a GPU test ran in a build without CUDA"); }

}  // namespace

bool present() { return false; }
CUstream_st* stream() { refuse(); }
size_t free_bytes() { refuse(); }
std::byte* allocate(size_t /*bytes*/, bool /*exact*/) { refuse(); }
void release(std::byte* /*data*/, bool /*exact*/) { refuse(); }
void fill(std::byte* /*data*/, std::byte /*value*/, size_t /*bytes*/) { refuse(); }
void copy(void* /*to*/, const void* /*from*/, size_t /*bytes*/) { refuse(); }
void wait(CUstream_st* /*on*/) { refuse(); }
std::function<void()> capture(const std::function<void()>& /*work*/) { refuse(); }

}  // namespace lowmm::test::gpu

#endif
