// The thin GEMM: up to 32 tokens by 64 weights a CTA, with both read from global memory straight into
// registers. The weights may have any format and layout. Of each 128 elements of K, a warp dequantizes 32
// rows by 32 columns and multiplies them as TF32: once, or for FP32's accuracy three times.
// The four warps along K add their sums in shared memory. Under swap-AB, "tokens" and "weights" trade places.
#include "cuda/portable/thin.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "cuda/convert/tile_values.cuh"
#include "cuda/epilogue.cuh"
#include "cuda/grouped/redirect.cuh"
#include "cuda/portable/dequantizer.cuh"
#include "cuda/portable/portable.hpp"
#include "cuda/portable/row_groups.hpp"
#include "cuda/portable/work.hpp"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/runtime/launch.hpp"
#include "plan/portable_thin.hpp"

namespace lowmm::cuda::portable {
namespace {

using conversion::kTileColumns;
using conversion::kTileRows;
using conversion::kTileThreads;
using conversion::PerVector;
using conversion::Place;
using conversion::Spread;

constexpr int kTokens = planning::kThinTile.block_m;
constexpr int kFragments = kTokens / kFragmentRows;
constexpr int kSlices = 4;         // warps along K
constexpr int kPromotedSteps = 4;  // the tensor cores' additions truncate, so long sums are made outside them
constexpr int kSumPitch = planning::staging_pitch(kTileRows);
constexpr int kSumBytes = kSlices * kTokens * kSumPitch * sizeof(float);
constexpr int kMinCtas = planning::kThinTile.ctas_per_sm;
static_assert(planning::kThinTile.block_n == kTileRows && planning::kThinTile.depth == kTileColumns &&
              planning::kThinTile.threads() == kTileThreads);

struct ThinParameters {
  core::Array tokens;
  core::Matrix weights;
  conversion::SourceWalks walks;
  core::Array token_scales;  // FP32 [batch, row, 1], which the epilogue applies
  core::Array weight_scales;
  core::Output out;
  Work work;
  RowGroups groups;                // where present, they take the place of `work`
  const core::GroupEntry* depths;  // the spans of groups of K, or null
  int split_k;
  bool exact;  // three products
  bool rounds_weights;
  Divisor batches;
  int sums_at;  // in shared memory, past what the reader of the weights needs
};

// The item's part of its group's span, cut where steps start.
__device__ __forceinline__ void take_span(const ThinParameters& parameters, WorkItem& item) {
  const core::GroupSpan span = parameters.depths[item.batch].span;
  const int64_t end = int64_t{span.first} + span.count;
  const int first_step = span.first / kTileColumns;
  const auto steps = static_cast<int>(ceil_div(end, kTileColumns)) - first_step;
  const int length = ceil_div(steps, parameters.split_k);
  const int64_t start =
      (first_step + parameters.batches.divide(item.out_batch).quotient * length) * kTileColumns;
  item.k_begin = max(start, int64_t{span.first});
  item.k_end = min(start + int64_t{length} * kTileColumns, end);
  if (item.k_end <= item.k_begin) item.k_begin = item.k_end = 0;
}

// Sixteen bytes of which only the 16-bit halves [begin, end) are read. The others are zeros.
__device__ __noinline__ uint4 load_between(const std::byte* first, int begin, int end) {
  conversion::Codes<kVectorElements, 2> codes;
#pragma unroll
  for (int i = 0; i < kVectorElements; ++i) {
    if (i >= begin && i < end) codes.add(i, reinterpret_cast<const uint16_t*>(first)[i]);
  }
  return core::bit_cast<uint4>(codes.words);
}

// Which of the eight elements of a thread's vectors lie within the item's range of K.
struct Inside {
  bool all;  // for the whole CTA
  int begin;
  int end;
};

// The tensor cores drop the bits that TF32 lacks, so half of its last place is added. The only sum that
// overflows is that of the NaN which arithmetic gives.
__device__ __forceinline__ float rounded_result(float value) {
  return __int_as_float(__viaddmax_s32(__float_as_int(value), 1 << 12, __float_as_int(value)));
}

// A warp's accumulators. kWide says that the tokens are FP32, and a vector of them two pieces of 16 bytes.
template <bool kWide>
class ThinWarp {
  using Fragment = typename FloatArithmetic<kWide>::Fragment;
  static constexpr int kSize = kWide ? 4 : 2;

 public:
  using Pieces = std::array<uint4, kFragments>;

  __device__ __forceinline__ ThinWarp(const core::Array& tokens, const WorkItem& item)
      : tokens_(tokens),
        count_(item.tokens),
        own_(static_cast<const std::byte*>(tokens.data) +
             kSize * tokens.index(item.batch, item.token + lane() / 4, first().column)) {}

  __device__ __forceinline__ Pieces load(int64_t column, int piece, const Inside& inside) const {
    constexpr int kHalves = kSize / 2;
    const std::byte* from = own_ + column * kSize + piece * sizeof(uint4);
    const int64_t stride = kFragmentRows * kSize * tokens_.row_stride;
    Pieces pieces{};
    if (inside.all) {
#pragma unroll
      for (int j = 0; j < kFragments; ++j, from += stride) {
        if (j * kFragmentRows + lane() / 4 < count_) pieces[j] = *reinterpret_cast<const uint4*>(from);
      }
      return pieces;
    }
#pragma unroll
    for (int j = 0; j < kFragments; ++j, from += stride) {
      const int end = j * kFragmentRows + lane() / 4 < count_ ? inside.end : 0;
      pieces[j] = load_between(from, inside.begin * kHalves - piece * kVectorElements,
                               end * kHalves - piece * kVectorElements);
    }
    return pieces;
  }

  template <bool kExact>
  __device__ __forceinline__ void multiply(const PerVector<Values>& weights, const Pieces& pieces,
                                           int piece) {
#pragma unroll
    for (int j = 0; j < kFragments; ++j) {
      if (j > 0 && j * kFragmentRows >= count_) break;
      if constexpr (kWide) {
        auto words = core::bit_cast<std::array<uint32_t, 4>>(pieces[j]);
#pragma unroll
        for (uint32_t& word : words) word = kExact ? word : ptx::round_to_tf32(__uint_as_float(word));
        multiply_half<kExact>(weights, piece, core::bit_cast<Fragment>(words), j);
      } else {
        const auto pairs = core::bit_cast<Pairs>(pieces[j]);
        const auto halves = core::bit_cast<std::array<Fragment, 2>>(
            tokens_.type == DType::f16 ? conversion::upcast(pairs, DType::f16)
                                       : conversion::upcast(pairs, DType::bf16));
        multiply_half<kExact>(weights, 0, halves[0], j);
        multiply_half<kExact>(weights, 1, halves[1], j);
      }
    }
  }

  // Moves the accumulators to this thread's own places in `sums`, which are [slice][token][weight].
  __device__ __forceinline__ void promote(float* sums, bool is_first) {
    float* own = sums + (threadIdx.x / 32 % kSlices * kTokens + lane() % 4 * 2) * kSumPitch + first().row;
#pragma unroll
    for (int j = 0; j < kFragments; ++j) {
      if (j * kFragmentRows >= count_) break;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& sum = own[(j * kFragmentRows + i % 2) * kSumPitch + i / 2 * kFragmentRows];
        float& acc = acc_[j][i / 4][i % 4];
        sum = is_first ? acc : sum + acc;
        acc = 0;
      }
    }
  }

 private:
  __device__ __forceinline__ static int lane() { return static_cast<int>(threadIdx.x % 32); }
  __device__ __forceinline__ static Place first() { return Place::of<Spread::fragments>(0, false); }

  template <bool kExact>
  __device__ __forceinline__ void multiply_half(const PerVector<Values>& weights, int half,
                                                const Fragment& tokens, int j) {
    using Arithmetic = FloatArithmetic<kExact>;
    const auto fragment = [&](int vector) {
      return core::bit_cast<std::array<Fragment, 2>>(weights[vector])[half];
    };
#pragma unroll
    for (int step = 0; step < Arithmetic::kSteps; ++step) {
      Arithmetic::mma(acc_[j][0], fragment(0), fragment(1), tokens, step);
      Arithmetic::mma(acc_[j][1], fragment(2), fragment(3), tokens, step);
    }
  }

  const core::Array& tokens_;
  int count_;
  const std::byte* own_;
  std::array<std::array<ptx::MmaAcc, 2>, kFragments> acc_{};
};

template <class Change>
__device__ __forceinline__ void change_each(PerVector<Values>& values, const Change& change) {
#pragma unroll
  for (Values& vector : values) {
#pragma unroll
    for (int i = 0; i < kVectorElements; ++i) vector[i] = change(vector[i], i);
  }
}

template <class Reader, bool kWide>
__device__ __forceinline__ void sum_item(const ThinParameters& parameters, const WorkItem& item,
                                         float* sums) {
  const core::Matrix& matrix = parameters.weights;
  const conversion::ValueReader<Reader, Spread::fragments> reader(matrix, parameters.walks,
                                                                  {item.batch, item.weight / kTileRows, 0});
  const int own_column = Place::of<Spread::fragments>(0, false).column;
  ThinWarp<kWide> warp(parameters.tokens, item);
  // Steps are counted in 32 bits, as tiles of K from its start.
  auto step = static_cast<int>(item.k_begin / kTileColumns);
  const auto end_step = static_cast<int>(ceil_div(item.k_end, kTileColumns));
  const int first_full = step + (item.k_begin % kTileColumns != 0 ? 1 : 0);
  const auto end_full = static_cast<int>(item.k_end / kTileColumns);
  const bool whole_rows = parameters.walks.elements.aligned && item.weights == kTileRows;
  const int first_step = step;
  do {
    const bool is_first = step == first_step;
#pragma unroll 1
    for (const int last = min(step + kPromotedSteps, end_step); step < last; ++step) {
      const int64_t column = int64_t{step} * kTileColumns;
      const Position at{0, 0, step};
      const bool full = step >= first_full && step < end_full;
      const Inside inside{
          full, (step < first_full ? static_cast<int>(item.k_begin % kTileColumns) : 0) - own_column,
          (step < end_full ? kTileColumns : static_cast<int>(item.k_end % kTileColumns)) - own_column};
      const auto loads = full && whole_rows ? reader.template start</*kWhole=*/true>({at})
                                            : reader.start(conversion::Tile::at(at, item.weights, matrix.k));
      const auto tokens = warp.load(column, 0, inside);

      PerVector<Values> weights = reader.elements(loads);
      if (matrix.scales.present()) reader.factors(loads).apply(weights);
      if (parameters.rounds_weights)
        change_each(weights, [](float value, int /*i*/) { return rounded_result(value); });
      // Another group's values may be NaN.
      if (!full)
        change_each(weights,
                    [&](float value, int i) { return i >= inside.begin && i < inside.end ? value : 0; });
      const auto multiply = [&](const auto& pieces, int piece) {
        if (kWide && parameters.exact) return warp.template multiply<kWide>(weights, pieces, piece);
        warp.template multiply<false>(weights, pieces, piece);
      };
      multiply(tokens, 0);
      if (kWide) multiply(warp.load(column, 1, inside), 1);
    }
    warp.promote(sums, is_first);
  } while (step < end_step);
}

// Neighbouring threads take outputs that are neighbours in memory.
__device__ __forceinline__ void store_item(const ThinParameters& parameters, const WorkItem& item,
                                           const float* sums) {
  const core::Output& out = parameters.out;
  const auto scale_of = [&](const core::Array& scales, int64_t row) {
    // An empty group of K has no scale.
    return scales.present() && item.k_end > 0
               ? static_cast<const float*>(scales.data)[scales.index(item.batch, row, 0)]
               : 1.0F;
  };
  const bool along_tokens = out.values.row_stride < out.values.column_stride;
  const int token_bits = 32 - __clz(item.tokens - 1);
#pragma unroll 1
  for (auto i = static_cast<int>(threadIdx.x); i < kTileRows << token_bits; i += kTileThreads) {
    const int own_token = along_tokens ? i & ((1 << token_bits) - 1) : i / kTileRows;
    const int own_weight = along_tokens ? i >> token_bits : i % kTileRows;
    if (own_token >= item.tokens || own_weight >= item.weights) continue;
    const int64_t token = item.token + own_token;
    const int64_t weight = item.weight + own_weight;
    float sum = 0;
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice)
      sum += sums[(slice * kTokens + own_token) * kSumPitch + own_weight];
    sum *= scale_of(parameters.weight_scales, weight) * scale_of(parameters.token_scales, token);
    if (out.bias.present())
      sum += load_float(out.bias.data, out.bias.type, out.bias.index(item.batch, token, weight));
    if (parameters.groups.redirects()) {
      finish_redirected(out, parameters.groups.rule(), static_cast<int>(item.batch), token, weight, sum);
    } else {
      finish(out, out.values.index(item.out_batch, token, weight), sum);
    }
  }
}

template <class Reader, bool kWide>
__global__ void __launch_bounds__(kTileThreads, kMinCtas)
    thin_kernel(const __grid_constant__ ThinParameters parameters) {
  float* const sums = &shared_at<float>(parameters.sums_at);
  const RowGroups& groups = parameters.groups;
  ptx::wait_for_previous_grid();
#pragma unroll 1
  for (int64_t index = blockIdx.x; index < (groups.present() ? groups.count() : parameters.work.count());
       index += gridDim.x) {
    WorkItem item = groups.present() ? groups.item(index) : parameters.work.item(index);
    if (parameters.depths != nullptr) take_span(parameters, item);
    sum_item<Reader, kWide>(parameters, item, sums);
    ptx::launch_dependents();
    __syncthreads();
    store_item(parameters, item, sums);
    __syncthreads();
  }
}

// Takes a scale that covers whole rows out of the matrix. What is left is exact in TF32.
core::Array take_outer_scale(core::Matrix& matrix) {
  if (matrix.format.global) return std::exchange(matrix.global_scale, {});
  const bool by_rows = matrix.format.block_k == 0 && !core::is_4bit(matrix.format.element);
  return by_rows ? std::exchange(matrix.scales, {}) : core::Array{};
}

}  // namespace

void launch(const core::GroupedProblem& problem, const core::GroupTable& table,
            const planning::ThinLaunch& plan, const Context& context) {
  core::GemmProblem gemm = problem.gemm;
  if (plan.split_k > 1) gemm.out = {partial_sums(gemm, context), {}};
  if (plan.swap_ab) {
    std::swap(gemm.a, gemm.w);
    std::swap(gemm.m, gemm.n);
    std::swap(gemm.out.values.row_stride, gemm.out.values.column_stride);
    std::swap(gemm.out.bias.row_stride, gemm.out.bias.column_stride);
  }
  const core::Array token_scales = take_outer_scale(gemm.a);
  const core::Array weight_scales = take_outer_scale(gemm.w);
  const auto walks = conversion::SourceWalks::of(gemm.w);
  const bool grouped = problem.groups.count > 0;
  const bool divides_k = grouped && problem.groups.axis == Groups::k;
  const int turn_bytes =
      walks.elements.across ? kTileRows * kTileColumns * core::element_bytes(gemm.w.elements.type) : 0;
  const bool wide = gemm.a.elements.type == DType::f32;
  const bool rounds_weights = !plan.exact && gemm.w.scales.present() && gemm.w.scales.type != DType::e8m0;
  const auto kernel = conversion::with_reader<Spread::fragments>(
      gemm.w, [&]<class Reader>(std::type_identity<Reader> /*reader*/) {
        constexpr bool kAlwaysWide = std::is_same_v<Reader, conversion::ElementReader<32, Spread::fragments>>;
        return wide ? thin_kernel<Reader, true> : thin_kernel<Reader, kAlwaysWide>;
      });
  launch_kernel(kernel,
                {.grid = dim3(plan.ctas),
                 .block = dim3(kTileThreads),
                 .shared_bytes = static_cast<size_t>(turn_bytes + kSumBytes),
                 .dependent = true},
                context.stream,
                {gemm.a.elements, gemm.w, walks, token_scales, weight_scales, gemm.out,
                 Work(gemm.batch, gemm.m, gemm.n, gemm.k, planning::kThinTile, plan.split_k),
                 grouped && !divides_k ? RowGroups(problem, table, planning::kThinTile) : RowGroups(),
                 divides_k ? table.entries : nullptr, plan.split_k, plan.exact, rounds_weights,
                 Divisor(gemm.batch), turn_bytes});
}

}  // namespace lowmm::cuda::portable
