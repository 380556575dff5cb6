// The prologue. All of a CTA's threads bring the tokens into a panel in shared memory, as rows of the MMA's
// type, and normalize and quantize them there. E4M3 values are kept as FP16, which holds each exactly.
//
// Half a warp takes one token's block of K at a time, and a thread works only on the 16 bytes that it copied.
// What is one value for a token, such as its scale or 1 / rms, is left to the epilogue where that is safe.
#pragma once

#include <type_traits>

#include "core/scale_rule.hpp"
#include "cuda/pair_math.cuh"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/dependent_launch.cuh"
#include "cuda/ptx/global_load.cuh"
#include "cuda/quantize/vectors.cuh"
#include "cuda/skinny/tile.cuh"

namespace lowmm::cuda::skinny {

// The offset of what the epilogue multiplies a token's accumulators by.
__device__ __forceinline__ int token_factor_at(const Params& params, int token) {
  return params.shared.statistics + 2 * kWarps * 8 + 4 * token;
}

template <class T>
class Panel {
 public:
  __device__ explicit Panel(const Params& params) : params_(params), tokens_(params.tokens) {}

  // Before the previous kernel has ended. A model's weights have evicted the gain from L2.
  __device__ __forceinline__ void prefetch() const {
    const int column = 64 * static_cast<int>(blockIdx.x + gridDim.x * threadIdx.x);
    ptx::prefetch_word(gain_data() + column, normalizes() && column < tokens_.k);
  }

  // For experts: the next request is for this many rows of x, whose numbers lie at this offset.
  __device__ __forceinline__ void aim(int count, int sources) {
    count_ = count;
    sources_ = sources;
  }

  // request() and then finish() bring in the blocks from `first` on. All threads call them, and the first
  // pass takes K in order.
  __device__ __forceinline__ void request(int first, bool first_pass) {
    thread_ = fresh_thread_index();
    if (first > 0) __syncthreads();  // the warps have read the previous blocks
    // Measuring starts at the end of K, so that the first blocks stay.
    copy(first_pass && first == 0 && measures_first() ? params_.last_panel : first);
  }

  __device__ __forceinline__ void finish(int first, bool first_pass) {
    if (first_pass && first == 0) open();
    ptx::wait_for_copies<0>();
    if (normalizes() || quantizer() != Tokens::none || is_fp8()) convert(first);
    const bool closes = defers_norm() && first_pass && first == params_.last_panel;
    if (closes) publish(0);
    __syncthreads();
    if (closes && __any_sync(~0U, leads())) set_factor(tokens_.norm.inverse_rms(collect().x, tokens_.k));
  }

 private:
  static constexpr int kLanes = kBlockDepth / kVectorElements;
  static constexpr bool kBf16 = T::kType == DType::bf16;

  __device__ bool normalizes() const { return !T::kExperts && tokens_.norm.present(); }
  __device__ int count() const { return T::kExperts ? count_ : tokens_.count; }
  __device__ int count_shift() const {
    return T::kExperts ? 32 - __clz(max(count_ - 1, 0)) : tokens_.count_shift;
  }
  __device__ int source() const { return T::kExperts ? shared_at<int>(sources_ + 4 * token()) : token(); }

  __device__ int half_warp() const { return static_cast<int>(thread_ / kLanes); }
  __device__ int own_piece() const { return static_cast<int>(thread_ % kLanes); }
  __device__ int own_column() const { return own_piece() * kVectorElements; }
  __device__ int token() const { return half_warp() & ((1 << count_shift()) - 1); }
  // Among the token's half warps. It differs by CTA, so that they do not all ask L2 for one line at once.
  __device__ int turn() const { return (half_warp() >> count_shift()) + blockIdx.x & turns() - 1; }
  __device__ int turns() const { return 2 * kWarps >> count_shift(); }
  // One thread for each token, in the last warps, which have the least work.
  __device__ bool leads() const {
    return half_warp() >> count_shift() == turns() - 1 && own_column() == 0 && token() < count();
  }

  __device__ const uint16_t* gain_data() const {
    return static_cast<const uint16_t*>(tokens_.norm.weight.data);
  }
  __device__ DType type() const { return T::kTakesFp8 ? tokens_.x.type : T::kType; }
  __device__ bool is_fp8() const { return type() == DType::e4m3; }
  __device__ Tokens::Quantizer quantizer() const { return T::kTakesFp8 ? tokens_.quantizer : Tokens::none; }

  // BF16 and group scales have the range for x times its gain. FP16 does not.
  __device__ bool defers_norm() const { return normalizes() && (kBf16 || quantizer() == Tokens::by_group); }
  __device__ bool measures_first() const {
    return quantizer() == Tokens::by_row || (normalizes() && !defers_norm());
  }

  __device__ int blocks_from(int first) const { return min(params_.panel_blocks, params_.blocks - first); }
  __device__ int offset_of(int block) const {
    return params_.shared.panel + panel_offset(params_, token(), own_piece()) + 2 * block * kBlockDepth;
  }
  __device__ int scale_offset_of(int block) const { return panel_scale_offset(params_, token(), block); }

  __device__ __forceinline__ void set_factor(float factor) const {
    if (leads()) shared_at<float>(token_factor_at(params_, token())) = factor;
  }

  __device__ bool has_norm() const { return !T::kTakesFp8 || normalizes(); }  // where there is work to do

  // Finds what converting the tokens needs.
  __device__ __forceinline__ void open() {
    float factor = multiplier_ = 1.0F;
    if (T::kTakesFp8 && tokens_.scales.present() && !tokens_.scaled_along_k && token() < count())
      factor = static_cast<const float*>(tokens_.scales.data)[source() * tokens_.scales.row_stride];
    if (measures_first()) {
      uint32_t amax_bits = 0;
#pragma unroll 1
      for (int first = params_.last_panel;; copy(first -= params_.panel_blocks)) {
        ptx::wait_for_copies<0>();
        amax_bits = max(amax_bits, has_norm() ? measure<true>(first) : measure<false>(first));
        if (first == 0) break;
      }
      publish(amax_bits);
      __syncthreads();
      const float2 totals = collect();
      if (normalizes()) multiplier_ = tokens_.norm.inverse_rms(totals.x, tokens_.k);
      if (quantizer() == Tokens::by_row) {
        const core::BlockScale scale =
            core::searched_scale(core::magnitude_bits(totals.y * multiplier_), nullptr, DType::e4m3);
        factor = scale.scale;
        multiplier_ *= scale.multiplier;
      }
    }
    if (quantizer() == Tokens::given) multiplier_ *= core::given_scale(factor).multiplier;
    set_factor(factor);
  }

  // Adds up the squares, and returns the amax of x times its gain. Under a norm, the squares tell of a NaN.
  template <bool kNorm>
  __device__ __forceinline__ uint32_t measure(int first) {
    uint32_t of_pairs = 0;
    float amax = 0;
    for_each_vector<kNorm>(first, [&](int /*block*/, const Pairs& x, const Pairs& gain, bool /*live*/) {
      if constexpr (kNorm) {
#pragma unroll
        for (const float value : weighted<true>(x, gain)) amax = fmaxf(amax, fabsf(value));
      } else {
        of_pairs = quantizer::HalfVector{x}.reduce_max(of_pairs);
      }
    });
    return kNorm ? __float_as_uint(amax) : quantizer::HalfVector::amax_bits(of_pairs, type());
  }

  // Past K the panel has zeros. The wait for the previous kernel comes as late as it can.
  __device__ __forceinline__ void copy(int first) {
    const int bytes = is_fp8() ? 1 : 2;
    const int blocks = token() < count() ? blocks_from(first) : 0;
    const int columns = turns() * kBlockDepth;
    int column = (first + turn()) * kBlockDepth + own_column();
    const auto* row = static_cast<const std::byte*>(tokens_.x.data) + bytes * source() * tokens_.x.row_stride;
    int to = offset_of(turn());
    ptx::wait_for_previous_grid(row, to, column);
#pragma unroll 1
    for (int block = turn(); block < blocks; block += turns(), column += columns, to += 2 * columns) {
      const bool inside = column < tokens_.k;
      const std::byte* from = row + (inside ? static_cast<uint32_t>(bytes * column) : 0);
      if (!is_fp8()) {
        ptx::copy_async<16>(&shared_at<uint4>(to), from, inside ? 16 : 0);
        continue;
      }
      ptx::copy_async<8>(&shared_at<uint4>(to), from, inside ? 8 : 0);
      if (T::kTakesFp8 && tokens_.scaled_along_k && own_column() == 0) {
        ptx::copy_async<4>(
            &shared_at<float>(scale_offset_of(block)),
            static_cast<const float*>(tokens_.scales.data) + tokens_.scales.index(0, source(), first + block),
            4);
      }
    }
    ptx::commit_copies();
    first_gain_ = gain_of(first + turn());
  }

  __device__ __forceinline__ Pairs gain_of(int block) const {
    const int column = block * kBlockDepth + own_column();
    if (!normalizes() || column >= tokens_.k) return {};
    return core::bit_cast<Pairs>(*reinterpret_cast<const uint4*>(gain_data() + column));
  }

  // Calls visit(block, x, gain, live) on all lanes together. Unless `live`, x is zero.
  template <bool kNorm, class Visit>
  __device__ __forceinline__ void for_each_vector(int first, const Visit& visit) const {
    const int blocks = blocks_from(first);
    Pairs gain = first_gain_;
#pragma unroll 1
    for (int base = 0; base < blocks; base += turns()) {
      const int block = base + turn();
      const bool live = block < blocks && token() < count();
      const Pairs next = kNorm && base + turns() < blocks ? gain_of(first + block + turns()) : Pairs{};
      visit(block, live ? core::bit_cast<Pairs>(shared_at<uint4>(offset_of(block))) : Pairs{}, gain, live);
      gain = next;
    }
  }

  // x times any gain. The squares of x add up on the way.
  template <bool kNorm>
  __device__ __forceinline__ Values weighted(const Pairs& x, const Pairs& gain) {
    Values values = quantizer::HalfVector{x}.values(type());
    const Values weights = quantizer::HalfVector{gain}.values(type());
#pragma unroll
    for (int i = 0; i < (kNorm ? kVectorElements : 0); ++i) {
      squares_ = fmaf(values[i], values[i], squares_);
      values[i] *= tokens_.norm.gain(weights[i]);
    }
    return values;
  }

  // Replaces each x with convert(block, x, gain, live).
  template <bool kNorm, class Convert>
  __device__ __forceinline__ void replace(int first, const Convert& convert) const {
    for_each_vector<kNorm>(first, [&](int block, const Pairs& x, const Pairs& gain, bool live) {
      const Pairs pairs = convert(block, x, gain, live);
      if (live) shared_at<uint4>(offset_of(block)) = core::bit_cast<uint4>(pairs);
    });
  }

  __device__ __forceinline__ void convert(int first) {
    if constexpr (kBf16) {
      weigh_bf16(first);
    } else if (is_fp8()) {
      replace<false>(first, [](int /*block*/, const Pairs& x, const Pairs& /*gain*/, bool /*live*/) {
        return bytes_to_f16<DType::e4m3>({x[0], x[1]});
      });
    } else {
      has_norm() ? round<true>(first) : round<false>(first);
    }
  }

  __device__ __forceinline__ void weigh_bf16(int first) {
    // The diagonal of x x^T has the squares of four lanes in each entry.
    ptx::MmaAcc products{};
    const uint32_t offset_mask = tokens_.norm.offset != 0 ? ~0U : 0;
    replace<true>(first, [&](int /*block*/, Pairs x, const Pairs& gain, bool /*live*/) {
      ptx::mma_bf16(products, {x[0], x[1]}, {}, {x[0], x[1]});
      ptx::mma_bf16(products, {x[2], x[3]}, {}, {x[2], x[3]});
#pragma unroll
      for (int i = 0; i < 4; ++i) x[i] = PairMath<DType::bf16>::fma(x[i], gain[i], x[i] & offset_mask);
      return x;
    });
    if (thread_ % 4 == thread_ % 32 / 8) squares_ += thread_ / 4 % 2 == 0 ? products[0] : products[1];
  }

  // To FP16, or through E4M3.
  template <bool kNorm>
  __device__ __forceinline__ void round(int first) {
    replace<kNorm>(first, [&](int block, const Pairs& x, const Pairs& gain, bool live) {
      Values values = weighted<kNorm>(x, gain);
      float multiplier = multiplier_;
      if (T::kTakesFp8 && quantizer() == Tokens::by_group) {
        const uint32_t own =
            kNorm ? quantizer::FloatVector{values}.reduce_max(0)
                  : quantizer::HalfVector::amax_bits(quantizer::HalfVector{x}.reduce_max(0), type());
        multiplier = group_multiplier(own, block, live);
      }
      if (quantizer() == Tokens::given) {
#pragma unroll
        for (float& value : values) value = core::is_finite(value) ? value : core::quiet_nan();
      }
      Pairs pairs;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 pair{values[2 * i] * multiplier, values[2 * i + 1] * multiplier};
        const bool rounds_to_f16 = kNorm && quantizer() == Tokens::none;
        pairs[i] = rounds_to_f16 ? narrow_pair(pair, DType::f16)
                                 : fp8_pair_to_f16<DType::e4m3>(encode_fp8_pair<DType::e4m3>(pair), 0);
      }
      return pairs;
    });
  }

  // Leaves the group's scale for the main loop.
  __device__ __forceinline__ float group_multiplier(uint32_t amax_bits, int block, bool live) const {
#pragma unroll
    for (int distance = kLanes / 2; distance > 0; distance /= 2)
      amax_bits = max(amax_bits, __shfl_xor_sync(~0U, amax_bits, distance));
    const core::BlockScale scale = core::searched_scale(amax_bits, nullptr, DType::e4m3);
    if (live && own_column() == 0) shared_at<float>(scale_offset_of(block)) = scale.scale;
    return scale.multiplier;
  }

  // The sum of x and the greatest y, as bits, over a half warp.
  __device__ __forceinline__ static float2 reduce(float2 entry) {
#pragma unroll
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
      entry.x += __shfl_xor_sync(~0U, entry.x, distance);
      if (T::kTakesFp8) entry.y = greater(entry.y, __shfl_xor_sync(~0U, entry.y, distance));
    }
    return entry;
  }
  __device__ static float greater(float a, float b) {
    return __uint_as_float(max(__float_as_uint(a), __float_as_uint(b)));
  }

  __device__ __forceinline__ void publish(uint32_t amax_bits) const {
    const float2 entry = reduce({squares_, __uint_as_float(amax_bits)});
    if (own_column() == 0) shared_at<float2>(params_.shared.statistics + 8 * half_warp()) = entry;
  }

  // The token's sum of squares and its amax, from what its half warps have published.
  __device__ __forceinline__ float2 collect() const {
    float2 total{};
#pragma unroll
    for (int i = 0; i < 2 * kWarps; i += kLanes) {
      const int other = i + own_piece();
      if (other >= turns()) break;
      const float2 entry =
          shared_at<float2>(params_.shared.statistics + 8 * (token() + (other << count_shift())));
      total = {total.x + entry.x, greater(total.y, entry.y)};
    }
    return reduce(total);
  }

  const Params& params_;
  const Tokens& tokens_;
  int count_ = 0;
  int sources_ = 0;
  uint32_t thread_ = 0;
  Pairs first_gain_{};
  float squares_ = 0;
  float multiplier_ = 1.0F;  // of x times its gain
};

}  // namespace lowmm::cuda::skinny
