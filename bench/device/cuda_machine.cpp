#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <array>

#include "device/cuda_replay.hpp"
#include "device/kernels.hpp"
#include "device/machine.hpp"
#include "peers/cupti.hpp"
#include "peers/nvml.hpp"

namespace lowmm::bench {
namespace {

using namespace cuda_support;

Arena::Source device_memory() {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  check(cudaMemGetInfo(&free_bytes, &total_bytes), "query its memory");
  const auto take = [](size_t bytes) {
    void* memory = nullptr;
    if (cudaMalloc(&memory, bytes) == cudaSuccess) return memory;
    cudaGetLastError();
    return static_cast<void*>(nullptr);
  };
  // The arena leaves some memory free for CUDA graphs and lazily loaded kernels.
  const size_t capacity = free_bytes / 16 * 15;
  return {take, [](void* memory) { cudaFree(memory); }, capacity / 16, capacity};
}

std::string version_text(cudaError_t (*query)(int*)) {
  int version = 0;
  check(query(&version), "report its version");
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

DeviceInfo describe(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describe the device");
  const auto attribute = [index](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, index), "describe the device");
    return value;
  };
  Peaks peaks = tensor_peaks(properties.name);
  peaks.gbps = 2e-6 * attribute(cudaDevAttrMemoryClockRate) * attribute(cudaDevAttrGlobalMemoryBusWidth) / 8;
  return {.device = {Device::cuda, index},
          .name = properties.name,
          .processors = properties.multiProcessorCount,
          .cache_bytes = properties.l2CacheSize,
          .peaks = peaks,
          .compute_capability = fmt::format("{}.{}", properties.major, properties.minor),
          .cuda_driver = version_text(cudaDriverGetVersion),
          .cuda_runtime = version_text(cudaRuntimeGetVersion),
          .max_sm_mhz = attribute(cudaDevAttrClockRate) / 1000};
}

// NVML numbers the devices in its own way, but shares their bus addresses.
std::string bus_id(int index) {
  std::array<char, 32> text{};
  check(cudaDeviceGetPCIBusId(text.data(), text.size(), index), "describe the device");
  return text.data();
}

class CudaMachine final : public Machine {
 public:
  // Four times what cuBLASLt asks for on Hopper.
  static constexpr size_t kWorkspaceBytes = size_t{128} << 20;

  explicit CudaMachine(int index)
      : Machine(describe(index), device_memory(), kWorkspaceBytes), nvml_(bus_id(index)) {
    context_.stream = stream_.get();
    info_.driver = nvml_.driver_version();
    info_.power_limit_watts = nvml_.power_limit_watts();
  }

  void fill_normal(void* values, DType type, int64_t count, uint64_t seed, float deviation) override {
    kernels::fill_normal(stream_.get(), values, type, count, seeded(seed), deviation);
    check_launch();
  }

  void poison(void* data, size_t bytes) override {
    check(cudaMemsetAsync(data, 0xFF, bytes, stream_.get()), "fill memory");
  }

  // A copy from or to pageable memory has finished with that memory when it returns.
  void copy(void* to, const void* from, size_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_.get()), "copy memory");
  }

  void parallel_copy(void* to, const void* from, size_t bytes) override {
    kernels::copy(stream_.get(), to, from, bytes);
    check_launch();
  }

  void elementwise(const Elementwise& step) override {
    kernels::elementwise(stream_.get(), step);
    check_launch();
  }

  void foreign(const Elementwise& step) override {
    kernels::foreign(stream_.get(), step, info_.processors);
    check_launch();
  }

  std::vector<std::byte> gather(const void* data, size_t run_bytes, std::span<const int64_t> runs) override {
    const Arena::Scope scratch(arena_);
    std::vector<std::byte> gathered(runs.size() * run_bytes);
    void* list = arena_.allocate(runs.size_bytes()).data();
    void* staged = arena_.allocate(gathered.size()).data();
    copy(list, runs.data(), runs.size_bytes());
    kernels::gather(stream_.get(), staged, data, run_bytes, static_cast<int64_t*>(list), runs.size());
    fetch(gathered.data(), staged, gathered.size());
    return gathered;
  }

  int64_t count_non_finite(const void* data, DType type, int64_t count) override {
    const Arena::Scope scratch(arena_);
    int64_t found = 0;
    void* total = arena_.allocate(sizeof(found)).data();
    check(cudaMemsetAsync(total, 0, sizeof(found), stream_.get()), "fill memory");
    kernels::count_non_finite(stream_.get(), data, type, count, static_cast<uint64_t*>(total));
    fetch(&found, total, sizeof(found));
    return found;
  }

  void synchronize() override { check(cudaStreamSynchronize(stream_.get()), "finish its work"); }

  std::unique_ptr<Replay> record(const Call& call, Rotation& rotation, int calls, Clock clock) override {
    return gpu_replay(stopwatch_, clock, profiled_, call, rotation.copies, calls);
  }

  void open_profiler() override {
    open_cupti();
    profiled_ = true;
  }

  Clocks clocks() override { return nvml_.clocks(); }

 private:
  // Copies the last kernel's output to the host.
  void fetch(void* to, const void* from, size_t bytes) {
    check_launch();
    copy(to, from, bytes);
    synchronize();
  }

  Owned<cudaStream_t> stream_ = create("create a stream", cudaStreamDestroy, [](cudaStream_t* stream) {
    return cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
  });
  Stopwatch stopwatch_{stream_.get()};
  bool profiled_ = false;
  Nvml nvml_;
};

}  // namespace

std::unique_ptr<Machine> open_cuda(int index) {
  check(cudaSetDevice(index), "select the device");
  return std::make_unique<CudaMachine>(index);
}

}  // namespace lowmm::bench
