// Residual add, RMSNorm and quantization in one kernel. A CTA takes a row, and keeps it in registers between
// its reduction and its stores. A longer row goes in chunks, all but the last of which are read twice.
#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "core/window.hpp"
#include "cuda/alignment.hpp"
#include "cuda/icache_warmup.cuh"
#include "cuda/linear/linear.hpp"
#include "cuda/linear/row_rules.cuh"
#include "cuda/quantize/vectors.cuh"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda {
namespace quantizer {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kGroupColumns = 128;

// kType is that of all inputs, which are then aligned, or `none` for any inputs.
template <DType kType>
constexpr int kHeld = kType == DType::none ? 1 : 2;  // vectors that a thread keeps

struct Statistics {
  float squares = 0;
  uint32_t amax_bits = 0;  // of x times its gain

  // Every thread of the CTA must call it.
  __device__ __forceinline__ void share() {
    __shared__ uint2 of_warp[32];
    share_in_warp();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = {__float_as_uint(squares), amax_bits};
    __syncthreads();
    const uint2 entry = threadIdx.x % 32 < blockDim.x / 32 ? of_warp[threadIdx.x % 32] : uint2{};
    squares = __uint_as_float(entry.x);
    amax_bits = entry.y;
    share_in_warp();
  }

 private:
  __device__ __forceinline__ void share_in_warp() {
    amax_bits = __reduce_max_sync(~0U, amax_bits);
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) squares += __shfl_xor_sync(~0U, squares, distance);
  }
};

// A thread's vectors of one chunk of a row. Unless `live`, it touches no element.
template <DType kType, class Rule>
class Chunk {
 public:
  __device__ Chunk(const core::NormProblem& problem, int64_t row, int64_t first, bool live)
      : problem_(problem),
        row_(row),
        column_(first + threadIdx.x * kVectorElements),
        left_(live ? cut(INT32_MAX, problem.quantize.out.k - column_) : 0) {
    std::array<Vector, kVectors> residual{};
    std::array<Vector, kVectors> gain{};
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      load(x_[i], problem.quantize.source, i);
      load(residual[i], problem.residual, i);
      load(gain[i], problem.norm.weight, i);
    }
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (problem.residual.present()) add(x_[i], residual[i]);
      weighted_[i] = x_[i].values(kType);
      if (!problem.norm.present()) continue;
      const Values weights = gain[i].values(kType);
#pragma unroll
      for (int j = 0; j < kVectorElements; ++j) {
        squares_ = fmaf(weighted_[i][j], weighted_[i][j], squares_);
        weighted_[i][j] *= problem.norm.gain(weights[j]);
      }
    }
  }

  __device__ __forceinline__ void measure(Statistics& statistics) const {
    statistics.squares += squares_;
#pragma unroll
    for (int i = 0; i < (kScaled ? kVectors : 0); ++i)
      statistics.amax_bits = FloatVector{weighted_[i]}.reduce_max(statistics.amax_bits);
  }

  // The scale of a row that is one block.
  __device__ __forceinline__ core::BlockScale row_scale(float amax) const {
    if constexpr (kScaled) {
      const Position block{0, problem_.quantize.out.row_block(row_), 0};
      const core::BlockScale scale = Rule::scale(problem_.quantize, block, {core::magnitude_bits(amax)});
      if (threadIdx.x == 0 && left_ > 0 && block.row == row_)
        Rule::store_scale(problem_.quantize, block, scale);
      return scale;
    }
    return {};
  }

  __device__ __forceinline__ void store(float inverse_rms, core::BlockScale scale) const {
    const core::QuantizeProblem& quantize = problem_.quantize;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      Values values = weighted_[i];
#pragma unroll
      for (float& value : values) value *= inverse_rms;
      if constexpr (std::is_same_v<Rule, Fp8Rule>) {
        if (quantize.out.format.block_k != 0) scale = group_scale(values, i);
      }
      if (count(i) <= 0) continue;
      if (problem_.sum.present()) store_sum(i);
      Rule::template store<kAligned>(quantize, index(quantize.out.elements, i), count(i), values, scale);
    }
  }

 private:
  static constexpr bool kAligned = kType != DType::none;
  static constexpr bool kScaled = !std::is_same_v<Rule, CastRule>;
  static constexpr int kVectors = kHeld<kType>;
  using Vector = std::conditional_t<kAligned, HalfVector, GatheredVector>;

  __device__ static int spacing(int i) { return i * static_cast<int>(blockDim.x) * kVectorElements; }
  __device__ int count(int i) const { return min(kVectorElements, left_ - spacing(i)); }

  template <class Array>
  __device__ int64_t index(const Array& array, int i) const {
    return row_ * array.row_stride + (column_ + spacing(i)) * (kAligned ? 1 : array.column_stride);
  }

  __device__ __forceinline__ void load(Vector& vector, const core::Array& array, int i) const {
    if (array.present() && count(i) > 0) vector.template load<false>(array, index(array, i), count(i));
  }

  // Rounds the sum to the residual's type.
  __device__ __forceinline__ void add(Vector& x, const Vector& residual) const {
    const DType type = kAligned ? kType : problem_.residual.type;
    const std::array terms{x.values(kType), residual.values(kType)};
#pragma unroll
    for (int i = 0; i < kVectorElements; i += 2) {
      float2 sum{terms[0][i] + terms[1][i], terms[0][i + 1] + terms[1][i + 1]};
      if constexpr (kAligned) {
        x.pairs[i / 2] = narrow_pair(sum, type);
      } else {
        if (type != DType::f32) sum = upcast_pair(narrow_pair(sum, type), type);
        x.wide[i] = sum.x;
        x.wide[i + 1] = sum.y;
      }
    }
  }

  __device__ __forceinline__ void store_sum(int i) const {
    const core::MutableArray& sum = problem_.sum;
    if constexpr (kAligned) {
      *reinterpret_cast<uint4*>(static_cast<uint16_t*>(sum.data) + index(sum, i)) =
          core::bit_cast<uint4>(x_[i].pairs);
    } else {
      store_floats<false>(sum, index(sum, i), count(i), x_[i].wide);
    }
  }

  __device__ __forceinline__ core::BlockScale group_scale(const Values& values, int i) const {
    constexpr int kLanes = kGroupColumns / kVectorElements;
    const uint32_t amax_bits = team_max(FloatVector{values}.reduce_max(0), kLanes);
    const Position block{0, row_, (column_ + spacing(i)) / kGroupColumns};
    const core::BlockScale scale = Rule::scale(problem_.quantize, block, {amax_bits});
    if (count(i) > 0 && threadIdx.x % kLanes == 0) Rule::store_scale(problem_.quantize, block, scale);
    return scale;
  }

  const core::NormProblem& problem_;
  int64_t row_;
  int64_t column_;
  int left_;  // of the row, from column_
  std::array<Vector, kVectors> x_{};
  std::array<Values, kVectors> weighted_;
  float squares_ = 0;
};

// Goes along the row to measure it, and back again to store it. Both ways share one copy of the loads.
template <DType kType, class Rule>
__device__ __forceinline__ void normalize_row(const core::NormProblem& problem, int64_t row, bool live) {
  const core::MutableMatrix& out = problem.quantize.out;
  int step = kHeld<kType> * kVectorElements * static_cast<int>(blockDim.x);
  Statistics statistics;
  float inverse_rms = 1.0F;
  core::BlockScale scale{};
#pragma unroll 1
  for (int64_t first = 0; first >= 0; first += step) {
    const Chunk<kType, Rule> chunk(problem, row, first, live);
    if (step > 0) {
      chunk.measure(statistics);
      if (first + step < out.k) continue;
      step = -step;
      statistics.share();
      if (problem.norm.present()) inverse_rms = problem.norm.inverse_rms(statistics.squares, out.k);
      if (out.format.block_k == 0)
        scale = chunk.row_scale(__uint_as_float(statistics.amax_bits) * inverse_rms);
    }
    chunk.store(inverse_rms, scale);
  }
  __syncthreads();  // before the next row's statistics
}

template <DType kType, class Rule>
__global__ void __launch_bounds__(kMostThreads)
    normalize_kernel(const __grid_constant__ core::NormProblem problem, bool icache_warmup) {
  ptx::launch_dependents();
  // A model's weights have evicted the gain from L2.
  const int64_t column = 64 * (int64_t{blockIdx.x} * blockDim.x + threadIdx.x);
  ptx::prefetch_word(static_cast<const uint16_t*>(problem.norm.weight.data) + column,
                     kType != DType::none && problem.norm.present() && column < problem.quantize.out.k);
  after_previous_grid(icache_warmup, [&](bool live) {
#pragma unroll 1
    for (int64_t row = blockIdx.x; row < problem.quantize.out.rows; row += gridDim.x)
      normalize_row<kType, Rule>(problem, row, live);
  });
}

bool is_aligned(const core::NormProblem& problem) {
  const core::MutableMatrix& out = problem.quantize.out;
  const DType type = problem.quantize.source.type;
  const auto suits = [type](const core::Array& array) {
    return !array.present() || (array.type == type && rows_aligned(array, 16));
  };
  return type != DType::f32 && out.k % kVectorElements == 0 && suits(problem.quantize.source) &&
         suits(problem.norm.weight) && suits(problem.residual) && suits(core::read_only(problem.sum)) &&
         rows_aligned(out.elements, out.format.scaled ? kVectorElements : 16);
}

template <DType kType>
void launch(const core::NormProblem& problem, const planning::DeviceModel& model, const Context& context) {
  const core::MutableMatrix& out = problem.quantize.out;
  const int64_t threads = std::min<int64_t>(ceil_div(out.k, kVectorElements * kHeld<kType>), kMostThreads);
  const auto kernel = !out.format.scaled                ? normalize_kernel<kType, CastRule>
                      : out.format.element == DType::i8 ? normalize_kernel<kType, Int8Rule>
                                                        : normalize_kernel<kType, Fp8Rule>;
  const bool few = needs_icache_warmup(out.rows, model.processors);
  const LaunchShape shape{.grid = striding_grid(out.rows, model),
                          .block = dim3(round_up(threads, 32)),
                          .dependent = true,
                          .max_shared_carveout = few};
  launch_kernel(kernel, shape, context.stream, problem, few);
}

}  // namespace
}  // namespace quantizer

void normalize(const core::NormProblem& problem, const planning::DeviceModel& model, const Context& context) {
  if (!quantizer::is_aligned(problem)) return quantizer::launch<DType::none>(problem, model, context);
  problem.quantize.source.type == DType::f16 ? quantizer::launch<DType::f16>(problem, model, context)
                                             : quantizer::launch<DType::bf16>(problem, model, context);
}

}  // namespace lowmm::cuda
