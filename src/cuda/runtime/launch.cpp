#include "cuda/runtime/launch.hpp"

#include <array>
#include <utility>

#include "cuda/cuda.hpp"
#include "cuda/runtime/check.hpp"
#include "cuda/runtime/device.hpp"
#include "cuda/runtime/once_map.hpp"

namespace lowmm::cuda {
namespace {

struct LoadedKernel {
  // Code built for an older GPU has no griddepcontrol.wait, even when the driver compiles it for a newer one.
  bool can_wait;
  size_t most_window_bytes;  // of the device's access policy window
  std::string name;          // mangled
};

LoadedKernel load(const void* kernel) {
  const RelaxedCapture relaxed;
  int device_index = 0;
  check(cudaGetDevice(&device_index), "reading the current device");
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  const int dynamic_bytes = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device_index) -
                            static_cast<int>(attributes.sharedSizeBytes);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic_bytes),
        "raising a kernel's shared memory limit");

  const char* name = nullptr;
  check(cudaFuncGetName(&name, kernel), "reading a kernel's name");
  return {.can_wait = attributes.ptxVersion >= 90,
          .most_window_bytes =
              static_cast<size_t>(device_attribute(cudaDevAttrMaxAccessPolicyWindowSize, device_index)),
          .name = name};
}

// By a kernel's address and the context's id.
OnceMap<std::pair<uintptr_t, uint64_t>, LoadedKernel> loaded_kernels;

const LoadedKernel& loaded(const void* kernel) {
  return loaded_kernels.get({reinterpret_cast<uintptr_t>(kernel), current_context_id()},
                            [&] { return load(kernel); });
}

}  // namespace

std::vector<std::string> launched_kernels() {
  std::vector<std::string> names;
  loaded_kernels.for_each([&](const LoadedKernel& kernel) { names.push_back(kernel.name); });
  return names;
}

void launch_kernel(const void* kernel, const LaunchShape& shape, void** arguments, CUstream_st* stream) {
  const LoadedKernel& facts = loaded(kernel);
  std::array<cudaLaunchAttribute, 4> attributes{};
  unsigned count = 0;
  if (shape.cluster.x * shape.cluster.y * shape.cluster.z > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {shape.cluster.x, shape.cluster.y, shape.cluster.z};
  }
  if (shape.dependent && facts.can_wait) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.max_shared_carveout) {
    attributes[count].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
    attributes[count++].val.sharedMemCarveout = cudaSharedmemCarveoutMaxShared;
  }
  if (const size_t bytes = std::min(shape.evict_first.size(), facts.most_window_bytes); bytes > 0) {
    attributes[count].id = cudaLaunchAttributeAccessPolicyWindow;
    attributes[count++].val.accessPolicyWindow = {
        .base_ptr = const_cast<std::byte*>(shape.evict_first.data()),
        .num_bytes = bytes,
        .hitRatio = 1,
        .hitProp = cudaAccessPropertyStreaming,
        .missProp = cudaAccessPropertyStreaming};
  }
  const cudaLaunchConfig_t config{.gridDim = shape.grid,
                                  .blockDim = shape.block,
                                  .dynamicSmemBytes = shape.shared_bytes,
                                  .stream = stream,
                                  .attrs = attributes.data(),
                                  .numAttrs = count};
  check(cudaLaunchKernelExC(&config, kernel, arguments), "launching a kernel");
}

}  // namespace lowmm::cuda
