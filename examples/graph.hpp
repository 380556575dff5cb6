// Replaying work from a CUDA graph, for the examples.
#pragma once

#include <functional>
#include <memory>
#include <stdexcept>

#include <lowmm/lowmm.hpp>

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

// Returns a function that runs `work` and waits for it. On a GPU, the work is captured once.
inline std::function<void()> replayable([[maybe_unused]] lowmm::Device device, const lowmm::Context& context,
                                        const std::function<void(const lowmm::Context&)>& work) {
#ifdef WITH_CUDA
  if (device.kind == lowmm::Device::cuda) {
    const auto check = [](cudaError_t status) {
      if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
    };
    check(cudaDeviceSynchronize());  // the weights were packed on the default stream
    lowmm::Context captured = context;
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    check(cudaStreamCreate(&captured.stream));
    check(cudaStreamBeginCapture(captured.stream, cudaStreamCaptureModeGlobal));
    work(captured);
    check(cudaStreamEndCapture(captured.stream, &graph));
    check(cudaGraphInstantiate(&replay, graph));
    check(cudaGraphDestroy(graph));
    check(cudaStreamDestroy(captured.stream));
    return [check, owner = std::shared_ptr<CUgraphExec_st>(replay, cudaGraphExecDestroy)] {
      check(cudaGraphLaunch(owner.get(), nullptr));
      check(cudaDeviceSynchronize());
    };
  }
#endif
  return [=] { work(context); };
}
