// Sorts the router's choices by expert and moves the tokens to their rows, in one launch. Each CTA has a
// range of tokens. It counts all the choices for itself, which costs less than waiting for the others would,
// and so knows where its own go. The sort is stable, and needs no memory that was set beforehand.
#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/alignment.hpp"
#include "cuda/icache_warmup.cuh"
#include "cuda/moe/moe.hpp"
#include "cuda/moe/row_writer.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/ptx/global_load.cuh"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda {
namespace moe {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kFewThreads = 256;  // leave the SM room for the next kernel under PDL
constexpr int kChoicesAhead = 8;

__device__ __forceinline__ int thread() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int threads() { return static_cast<int>(blockDim.x); }

// The CTA's choices are [first, last).
class Sorter {
 public:
  __device__ __forceinline__ Sorter(const core::GatherProblem& problem, int first, int last, bool live)
      : problem_(problem), choices_(problem.choices), first_(first), last_(last), live_(live) {
    extern __shared__ int counts[];
    next_ = counts;
    later_ = counts + choices_.experts;
    for (int i = thread(); i < 2 * choices_.experts; i += threads()) counts[i] = 0;
    __syncthreads();
  }

  // Afterwards every thread may read the rows of the CTA's choices.
  __device__ __forceinline__ void run() {
    count();
    __syncthreads();
    add_starts();
    thread() < 32 ? assign_rows() : copy_weights();
    __syncthreads();
  }

 private:
  __device__ __forceinline__ void count() {
#pragma unroll 1
    for (int own = thread(); own < choices_.count(); own += kChoicesAhead * threads()) {
      std::array<int, kChoicesAhead> experts;
#pragma unroll
      for (int i = 0, choice = own; i < kChoicesAhead; ++i, choice += threads())
        experts[i] = live_ && choice < choices_.count() ? choices_.expert(choice) : -1;
#pragma unroll
      for (int i = 0, choice = own; i < kChoicesAhead; ++i, choice += threads()) {
        if (experts[i] >= 0) atomicAdd((choice < first_ ? next_ : later_) + experts[i], 1);
      }
    }
  }

  // A prefix sum turns next_ from each expert's choices before `first` into the row of its next one.
  __device__ __forceinline__ void add_starts() {
    __shared__ int of_warp[32];
    const int warp = thread() / 32;
    int total = 0;
    for (int expert = thread(); expert - thread() < choices_.experts; expert += threads()) {
      const bool inside = expert < choices_.experts;
      const int size = inside ? next_[expert] + later_[expert] : 0;
      const int through = warp_sums(size, lane());
      if (lane() == 31) of_warp[warp] = through;
      __syncthreads();
      const int sum = lane() * 32 < threads() ? of_warp[lane()] : 0;
      const int before_warp = total + __reduce_add_sync(kWholeWarp, lane() < warp ? sum : 0);
      total += __reduce_add_sync(kWholeWarp, sum);
      if (inside) next_[expert] += before_warp + through - size;
      if (live_ && inside && blockIdx.x == 0) problem_.sizes[expert] = size;
      __syncthreads();
    }
    if (live_ && blockIdx.x == 0 && thread() == 0) problem_.sizes[choices_.experts] = total;
  }

  __device__ __forceinline__ void assign_rows() {
    const auto expert_of = [&](int choice) { return live_ && choice < last_ ? choices_.expert(choice) : -1; };
    int coming = expert_of(first_ + lane());
    for (int choice = first_ + lane(); choice - lane() < last_; choice += 32) {
      const int expert = coming;
      coming = expert_of(choice + 32);
      const uint32_t same = __match_any_sync(kWholeWarp, expert);
      const int row = expert < 0 ? -1 : next_[expert] + __popc(same & ((1U << lane()) - 1));
      __syncwarp();
      if (expert >= 0 && same >> lane() == 1) next_[expert] = row + 1;
      __syncwarp();
      if (live_ && choice < last_) problem_.table.rows[choice] = row;
      if (row >= 0 && problem_.sources != nullptr) problem_.sources[row] = choice / choices_.slots;
    }
  }

  __device__ __forceinline__ void copy_weights() const {
#pragma unroll 1
    for (int choice = first_ + thread() - 32; live_ && choice < last_; choice += threads() - 32)
      problem_.table.weights[choice] = choices_.weight(choice / choices_.slots, choice % choices_.slots);
  }

  const core::GatherProblem& problem_;
  const core::Choices& choices_;
  int first_;
  int last_;
  bool live_;
  int* next_;
  int* later_;
};

template <class Vector>
struct TokenSource {
  using Loaded = Vector;
  static constexpr int kAhead = Vector::kAligned ? 2 : 1;

  const core::Matrix& x;
  int64_t token;
  bool live;

  __device__ __forceinline__ Loaded load(int64_t column) const {
    Vector vector;
    if (live)
      vector.template load<false>(x.elements, x.elements.index(0, token, column),
                                  cut(kVectorElements, x.k - column));
    return vector;
  }
  __device__ __forceinline__ Values values(const Loaded& vector) const {
    return vector.values(x.elements.type);
  }
};

// A warp reads a segment of a token once, for all its choices.
template <class Vector>
struct Converter {
  __device__ __forceinline__ static void move(const core::GatherProblem& problem, const Segments& segments,
                                              int first_token, int last_token, bool live) {
    const int slots = problem.choices.slots;
    for (int64_t index = first_token * segments.in_row() + thread() / 32;
         index < last_token * segments.in_row(); index += threads() / 32) {
      const Segment segment = segments[index];
      const int* rows = problem.table.rows + segment.row * slots;
      write_segment(
          problem.out, TokenSource<Vector>{problem.x, segment.row, live}, segment,
          [&](const auto& store) {
#pragma unroll 2
            for (int slot = 0; slot < slots; ++slot) {
              if (const int row = live ? rows[slot] : -1; row >= 0) store(row);
            }
          },
          live && problem.sources != nullptr ? segment.row : -1);
    }
  }
};

// A warp copies the codes and the scales of one choice.
struct Copier {
  __device__ __forceinline__ static void move(const core::GatherProblem& problem,
                                              const Segments& /*segments*/, int first_token, int last_token,
                                              bool live) {
    const core::Matrix& x = problem.x;
    const int slots = problem.choices.slots;
    if (!problem.out.elements.present()) return;
    const int64_t blocks = x.k_block(x.k - 1) + 1;
    for (int choice = first_token * slots + thread() / 32; choice < last_token * slots;
         choice += threads() / 32) {
      const int token = choice / slots;
      const int row = live ? problem.table.rows[choice] : -1;
      if (row < 0) continue;
      copy(x.elements, token, problem.out.elements, row, x.k);
      copy(x.scales, x.row_block(token), problem.out.scales, row, blocks);
      copy(x.offsets, x.row_block(token), problem.out.offsets, row, blocks);
    }
  }

  __device__ __forceinline__ static void copy(const core::Array& from, int64_t from_row,
                                              const core::MutableArray& to, int64_t to_row, int64_t count) {
    if (!to.present()) return;
    const auto* source =
        static_cast<const uint8_t*>(from.data) + core::bytes_of(to.type, from_row * from.row_stride);
    auto* target = static_cast<uint8_t*>(to.data) + core::bytes_of(to.type, to_row * to.row_stride);
    const int64_t bytes = core::bytes_of(to.type, count);
    const bool aligned =
        from.column_stride == 1 &&
        (reinterpret_cast<uintptr_t>(source) | reinterpret_cast<uintptr_t>(target)) % sizeof(uint4) == 0;
    const int64_t words = aligned ? bytes / static_cast<int>(sizeof(uint4)) : 0;
#pragma unroll 4
    for (int64_t word = lane(); word < words; word += 32)
      reinterpret_cast<uint4*>(target)[word] = reinterpret_cast<const uint4*>(source)[word];
    const int shift = core::element_bytes(to.type) / 2;
    for (int64_t byte = words * static_cast<int>(sizeof(uint4)) + lane(); byte < bytes; byte += 32)
      target[byte] = source[((byte >> shift) * from.column_stride << shift) + (byte & ((1 << shift) - 1))];
  }
};

// Prefetches the start of a CTA's first token, so that it arrives during the sort.
__device__ __forceinline__ void prefetch_token(const core::Matrix& x, int token) {
  const int64_t column = thread() * (128 * 8 / core::element_bits(x.elements.type));
  ptx::prefetch_word(static_cast<const std::byte*>(x.elements.data) +
                         core::bytes_of(x.elements.type, x.elements.index(0, token, column)),
                     column < x.k);
}

template <class Mover>
__global__ void __launch_bounds__(kMostThreads, 1)
    gather_kernel(const __grid_constant__ core::GatherProblem problem,
                  const __grid_constant__ Segments segments, int cta_tokens, bool icache_warmup) {
  ptx::launch_dependents();
  const core::Choices& choices = problem.choices;
  const int first = static_cast<int>(blockIdx.x) * cta_tokens;
  const int last = min(first + cta_tokens, choices.tokens);
  prefetch_token(problem.x, first);
  const int64_t id_bytes = choices.ids.wide ? sizeof(int64_t) : sizeof(int32_t);
  ptx::prefetch_word(
      static_cast<const std::byte*>(choices.ids.data) + first * choices.token_stride * id_bytes,
      thread() == 0);
  after_previous_grid(icache_warmup, [&](bool live) {
    Sorter(problem, first * choices.slots, last * choices.slots, live).run();
    Mover::move(problem, segments, first, last, live);
  });
}

auto kernel_for(const core::GatherProblem& problem) {
  if (!problem.converts) return gather_kernel<Copier>;
  const core::Matrix& x = problem.x;
  const bool halves = core::element_bytes(x.elements.type) == 2 && x.k % kVectorElements == 0 &&
                      rows_aligned(x, sizeof(uint4));
  return halves ? gather_kernel<Converter<HalfVector>> : gather_kernel<Converter<GatheredVector>>;
}

}  // namespace
}  // namespace moe

void gather(const core::GatherProblem& problem, const planning::DeviceModel& model, const Context& context) {
  const core::Choices& choices = problem.choices;
  const int cta_tokens = ceil_div(choices.tokens, model.processors);
  const int threads =
      choices.count() <= moe::kChoicesAhead * moe::kFewThreads ? moe::kFewThreads : moe::kMostThreads;
  const LaunchShape shape{.grid = dim3(ceil_div(choices.tokens, cta_tokens)),
                          .block = dim3(threads),
                          .shared_bytes = 2 * sizeof(int) * choices.experts,
                          .dependent = true,
                          .max_shared_carveout = true};
  launch_kernel(moe::kernel_for(problem), shape, context.stream, problem,
                moe::Segments(cta_tokens, problem.x.k, threads / 32), cta_tokens,
                needs_icache_warmup(choices.tokens, model.processors));
}

}  // namespace lowmm::cuda
