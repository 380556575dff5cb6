#include "device/cuda_replay.hpp"

#include "device/kernels.hpp"
#include "peers/cupti.hpp"
#include "timing/sample_plan.hpp"

namespace lowmm::bench {
namespace {

using namespace cuda_support;

Owned<cudaGraphExec_t> capture(cudaStream_t stream, const Call& call, int copies, int calls) {
  const auto end_capture = [stream](cudaGraph_t* graph) { return cudaStreamEndCapture(stream, graph); };
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "begin a capture");
  try {
    for (int i = 0; i < calls; ++i) call(i % copies);
  } catch (...) {
    cudaGraph_t partial = nullptr;
    if (end_capture(&partial) == cudaSuccess) cudaGraphDestroy(partial);
    cudaGetLastError();
    throw;
  }
  const auto graph = create("capture a graph", cudaGraphDestroy, end_capture);
  return create("instantiate a graph", cudaGraphExecDestroy, [&](cudaGraphExec_t* executable) {
    return cudaGraphInstantiateWithFlags(executable, graph.get(), 0);
  });
}

class GpuReplay final : public Replay {
 public:
  GpuReplay(Stopwatch& stopwatch, Clock clock, bool profiled, Call call, int copies, int calls)
      : stopwatch_(stopwatch),
        clock_(clock),
        profiled_(profiled),
        call_(std::move(call)),
        copies_(copies),
        calls_(calls) {
    if (clock == Clock::graph) graph_ = capture(stopwatch.stream(), call_, copies, calls);
  }

  int warm_up() override {
    queue();
    wait();
    return calls_;
  }

  Sample sample() override {
    if (clock_ != Clock::kernel_time) {
      return {stopwatch_.time_us([this] { queue(); }, clock_ == Clock::graph), calls_};
    }
    const std::vector<Span> kernels = trace();
    if (std::ssize(kernels) < calls_) {
      throw std::runtime_error(fmt::format("CUPTI saw {} kernels in {} calls", kernels.size(), calls_));
    }
    return {busy_us(kernels), calls_};
  }

  std::vector<Span> trace() override {
    if (!profiled_) return {};
    wait();
    return device_activity([this] { warm_up(); });
  }

 private:
  void wait() const { check(cudaStreamSynchronize(stopwatch_.stream()), "run a kernel"); }

  void queue() const {
    if (graph_) check(cudaGraphLaunch(graph_.get(), stopwatch_.stream()), "launch a graph");
    for (int i = 0; !graph_ && i < calls_; ++i) {
      call_(i % copies_);
      // Under PDL a kernel starts early, and its time would otherwise include its wait for the previous call.
      if (clock_ == Clock::kernel_time) wait();
    }
  }

  Stopwatch& stopwatch_;
  Clock clock_;
  bool profiled_;
  Call call_;
  int copies_;
  int calls_;
  Owned<cudaGraphExec_t> graph_{nullptr, cudaGraphExecDestroy};
};

}  // namespace

Stopwatch::Stopwatch(cudaStream_t stream)
    : stream_(stream),
      start_(create("create an event", cudaEventDestroy, cudaEventCreate)),
      stop_(create("create an event", cudaEventDestroy, cudaEventCreate)),
      latch_(create("map host memory", cudaFreeHost, [](void** memory) {
        return cudaHostAlloc(memory, sizeof(uint32_t), cudaHostAllocMapped);
      })) {}

double Stopwatch::time_us(const std::function<void()>& queue_work, bool latched) {
  auto* latch = static_cast<volatile uint32_t*>(latch_.get());
  if (latched) {
    kernels::wait_at_latch(stream_, latch, ++ticket_);
    check_launch();
  }
  check(cudaEventRecord(start_.get(), stream_), "record an event");
  queue_work();
  check(cudaEventRecord(stop_.get(), stream_), "record an event");
  *latch = ticket_;
  check(cudaEventSynchronize(stop_.get()), "run a kernel");
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()), "read the events");
  return milliseconds * 1e3;
}

std::unique_ptr<Replay> gpu_replay(Stopwatch& stopwatch, Clock clock, bool profiled, const Call& call,
                                   int copies, int calls) {
  return std::make_unique<GpuReplay>(stopwatch, clock, profiled, call, copies, calls);
}

}  // namespace lowmm::bench
