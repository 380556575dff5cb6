// The portable pipeline on problems that lie in the workspace: the members of a list, or one batch whose
// matrices each sum a span of K. They get there as a kernel's argument, of which a graph keeps its own copy.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "cuda/portable/kernel.cuh"
#include "cuda/portable/portable.hpp"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda::portable {
namespace {

using planning::PortableListLaunch;

struct alignas(sizeof(uint4)) Entry {
  Operands operands;
  Work work;
  core::Output out;
  int64_t first_item;
};
static_assert(sizeof(Entry) <= PortableListLaunch::kEntryBytes);

struct List {
  const Entry* entries;
  int count;
  int64_t items;
  const core::GroupEntry* depths;  // the groups' spans of K, or null
};

constexpr int kUploadThreads = 512;
constexpr size_t kMostArgumentBytes = 32000;
constexpr size_t kUploadEntries = kMostArgumentBytes / sizeof(Entry);
using Upload = std::array<uint4, kUploadEntries * sizeof(Entry) / sizeof(uint4)>;

__global__ void __launch_bounds__(kUploadThreads)
    upload_kernel(const __grid_constant__ Upload upload, std::span<uint4> target) {
  ptx::launch_dependents_and_wait();
  for (size_t word = threadIdx.x; word < target.size(); word += kUploadThreads) target[word] = upload[word];
}

// Zeroes what a stage holds outside its columns [begin, end), scales too: they could be another group's NaN.
__device__ __noinline__ void clear_outside(const planning::PanelLayout& panel, int rows, int begin, int end,
                                           std::byte* stage) {
  constexpr int kPlaneDepth = planning::PanelLayout::kPlaneDepth;
  const int row_bytes = panel.depth << panel.element_shift;
  for (auto i = static_cast<int>(threadIdx.x); i < rows * row_bytes; i += static_cast<int>(blockDim.x)) {
    const int byte = i & (row_bytes - 1);
    const int column = byte >> panel.element_shift;
    if (column < begin || column >= end)
      stage[panel.offset(i >> trailing_zeros(row_bytes), byte)] = std::byte{0};
  }
  if (panel.scale_step == 0 || static_cast<int>(threadIdx.x) >= rows) return;
  for (int plane = 0; plane < panel.scale_count; ++plane) {
    if ((plane + 1) * kPlaneDepth <= begin || plane * kPlaneDepth >= end)
      reinterpret_cast<float*>(stage + panel.scales)[plane * panel.scale_step + threadIdx.x] = 0.0F;
  }
}

// A main loop over a span of K that may start and end anywhere in a stage.
template <class Config>
class SpanMainloop : public PanelMainloop<Config> {
 public:
  __device__ __forceinline__ SpanMainloop(const Operands& operands, const WorkItem& item, int64_t first)
      : PanelMainloop<Config>(operands, item), operands_(operands), first_(first), end_(item.k_end) {}

  __device__ __forceinline__ void multiply(int64_t column, std::byte* stage) {
    if (column < first_ || (column + Config::kDepth > end_ && end_ < operands_.a.matrix.k)) {
      const int begin = column < first_ ? static_cast<int>(first_ - column) : 0;
      const int end = cut(Config::kDepth, end_ - column);
      clear_outside(operands_.a.panel, Config::kBlockM, begin, end, stage);
      clear_outside(operands_.w.panel, Config::kBlockN, begin, end, stage);
      __syncthreads();
    }
    PanelMainloop<Config>::multiply(column, stage);
  }

 private:
  const Operands& operands_;
  int64_t first_;
  int64_t end_;
};

// One CTA fewer an SM: with the problem behind a pointer, the kernel needs more registers than the dense one.
template <class Arithmetic, class Config = Config<Arithmetic, PortableListLaunch::kTile>>
__global__ void __launch_bounds__(Config::kThreads, Config::kMinCtas - 1) list_kernel(const List list) {
  std::byte* const shared = dynamic_shared_memory();
  ptx::wait_for_previous_grid();
  for (int64_t index = blockIdx.x; index < list.items; index += gridDim.x) {
    const Entry& entry = list.entries[core::last_not_after(
        list.count, index, [&](int i) { return list.entries[i].first_item; })];
    WorkItem item = entry.work.item(index - entry.first_item);
    int64_t first = 0;
    if (list.depths != nullptr) {
      const core::GroupSpan span = list.depths[item.batch].span;
      first = span.count > 0 ? span.first : 0;
      item.k_begin = first / Config::kDepth * Config::kDepth;
      item.k_end = first + span.count;
    }
    SpanMainloop<Config> mainloop(entry.operands, item, first);
    stage_acc<Config>(mainloop, item, shared, entry.operands.w.panel.end);
    const core::Output out = entry.out;
    store_tile<Config>(out, item, reinterpret_cast<const float*>(shared));
  }
}

auto kernel_for(planning::PortableArithmetic arithmetic) {
  switch (arithmetic) {
    case planning::PortableArithmetic::f16: return list_kernel<HalfArithmetic<DType::f16>>;
    case planning::PortableArithmetic::bf16: return list_kernel<HalfArithmetic<DType::bf16>>;
    case planning::PortableArithmetic::tf32: return list_kernel<FloatArithmetic<false>>;
    case planning::PortableArithmetic::tf32x3: return list_kernel<FloatArithmetic<true>>;
    default: return list_kernel<IntegerArithmetic>;
  }
}

}  // namespace

void launch(std::span<const core::GemmProblem> list, const core::GroupTable& depths,
            const planning::DeviceModel& device, const Context& context) {
  const planning::PortableTile& tile = planning::kPortableTiles[PortableListLaunch::kTile];
  // These traits call no operand packed, so atoms too are dequantized into panels.
  const planning::GemmTraits traits = planning::traits_of(list);
  auto* const entries = reinterpret_cast<Entry*>(context.workspace.data());

  int64_t items = 0;
  for (size_t first = 0; first < list.size(); first += kUploadEntries) {
    Upload upload{};
    size_t words = 0;
    for (const core::GemmProblem& problem :
         list.subspan(first, std::min(kUploadEntries, list.size() - first))) {
      const Entry entry{operands_of(problem, traits, tile),
                        Work(problem.batch, problem.m, problem.n, problem.k, tile, 1), problem.out, items};
      std::memcpy(&upload[words], &entry, sizeof(entry));
      words += sizeof(entry) / sizeof(uint4);
      items += entry.work.count();
    }
    launch_kernel(upload_kernel, {.grid = dim3(1), .block = dim3(kUploadThreads), .dependent = true},
                  context.stream, upload, std::span(reinterpret_cast<uint4*>(entries + first), words));
  }
  const LaunchShape shape{
      .grid = striding_grid(items, device),
      .block = dim3(tile.threads()),
      .shared_bytes = static_cast<size_t>(planning::PortableLayout::of(tile, traits).shared_bytes),
      .dependent = true};
  launch_kernel(kernel_for(planning::portable_arithmetic(traits)), shape, context.stream,
                List{entries, static_cast<int>(list.size()), items, depths.entries});
}

}  // namespace lowmm::cuda::portable
