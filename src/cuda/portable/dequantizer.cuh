// From a panel to the tensor cores' registers. Each lane takes consecutive elements of a plane's row. That is
// not the order of K that the MMA documents, but both operands share it, and so the same products are summed.
// It makes a fragment one load, whatever the elements' width.
//
// An arithmetic reads a plane in kParts fragments, and consumes each in kSteps steps. The loader dequantizes
// 4-bit elements to kDequantized.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/pair_codec.cuh"
#include "cuda/ptx/mma.cuh"
#include "plan/portable_layout.hpp"

namespace lowmm::cuda::portable {

inline constexpr int kFragmentRows = 8;

// Fragments of consecutive rows in one part of a plane, which starts at `run`.
template <size_t kCount, int kParts>
struct FragmentRun {
  const std::byte* run;
  int part;

  // Each lane's share of a fragment is a `Stored`.
  template <class Stored, class Decode>
  __device__ __forceinline__ auto read(const Decode& dequantize) const {
    const auto lane = static_cast<int>(threadIdx.x % 32);
    const Stored* own = reinterpret_cast<const Stored*>(run) + (lane / 4 * kParts + part) * 4 + lane % 4;
    std::array<decltype(dequantize(Stored{})), kCount> fragments;
#pragma unroll
    for (size_t i = 0; i < kCount; ++i) {
      const Stored stored = own[i * 32 * kParts];
      fragments[i] = dequantize(stored);
    }
    return fragments;
  }
};

template <DType kType>
struct HalfArithmetic {
  using Acc = ptx::MmaAcc;
  static constexpr int kParts = 1;
  static constexpr int kSteps = 2;
  static constexpr DType kDequantized = kType;
  static constexpr bool kTakesNibbles = true;

  template <class Run>
  __device__ __forceinline__ static auto read(const Run& run, DType stored) {
    if (stored == kType) {
      return run.template read<uint4>([](uint4 words) { return Pairs{words.x, words.y, words.z, words.w}; });
    }
    if (stored == DType::e4m3) return read_bytes<DType::e4m3>(run);
    return stored == DType::e5m2 ? read_bytes<DType::e5m2>(run) : read_bytes<DType::i8>(run);
  }

  __device__ __forceinline__ static void mma(Acc& acc, const Pairs& upper, const Pairs& lower,
                                             const Pairs& column, int step) {
    const auto half = [step](const Pairs& pairs) { return uint2{pairs[2 * step], pairs[2 * step + 1]}; };
    mma(acc, half(upper), half(lower), half(column));
  }

  __device__ __forceinline__ static void mma(Acc& acc, uint2 upper, uint2 lower, uint2 column) {
    ptx::mma_16bit<kType>(acc, upper, lower, column);
  }

 private:
  template <DType kStored, class Run>
  __device__ __forceinline__ static auto read_bytes(const Run& run) {
    return run.template read<uint2>([](uint2 codes) {
      Pairs pairs = bytes_to_f16<kStored>(codes);
      if constexpr (kType != DType::f16) {
#pragma unroll
        for (uint32_t& pair : pairs) pair = narrow_pair(upcast_pair(pair, DType::f16), kType);
      }
      return pairs;
    });
  }
};

// TF32 has the range of BF16 and the precision of FP16. With kTf32x3, each operand is the sum of two TF32
// values, and three of their four products give FP32's accuracy.
template <bool kTf32x3>
struct FloatArithmetic {
  using Acc = ptx::MmaAcc;
  using Fragment = std::array<float2, 2>;
  static constexpr int kParts = 2;
  static constexpr int kSteps = 2;
  static constexpr DType kDequantized = DType::f32;
  static constexpr bool kTakesNibbles = true;

  template <class Run>
  __device__ __forceinline__ static auto read(const Run& run, DType stored) {
    if (stored == DType::f32) {
      return run.template read<float4>([](float4 values) {
        return Fragment{float2{rounded(values.x), rounded(values.y)},
                        float2{rounded(values.z), rounded(values.w)}};
      });
    }
    if (stored == DType::bf16) return read_halves<DType::bf16>(run);
    if (stored == DType::f16) return read_halves<DType::f16>(run);
    if (stored == DType::e4m3) return read_bytes<DType::e4m3>(run);
    return stored == DType::e5m2 ? read_bytes<DType::e5m2>(run) : read_bytes<DType::i8>(run);
  }

  __device__ __forceinline__ static void mma(Acc& acc, const Fragment& upper, const Fragment& lower,
                                             const Fragment& column, int step) {
    if constexpr (kTf32x3) {
      ptx::mma_tf32(acc, low(upper[step]), low(lower[step]), high(column[step]));
      ptx::mma_tf32(acc, high(upper[step]), high(lower[step]), low(column[step]));
    }
    ptx::mma_tf32(acc, high(upper[step]), high(lower[step]), high(column[step]));
  }

 private:
  static constexpr uint32_t kTf32Bits = 0xFFFFE000U;

  __device__ __forceinline__ static float rounded(float value) {
    return kTf32x3 ? value : __uint_as_float(ptx::round_to_tf32(value));
  }

  // The tensor cores ignore the bits that TF32 lacks.
  __device__ __forceinline__ static uint2 high(float2 values) { return core::bit_cast<uint2>(values); }

  // What high() loses, plus half of TF32's last place, so that the same truncation rounds it.
  __device__ __forceinline__ static uint2 low(float2 values) {
    const auto rest = [](float value) {
      return __float_as_uint(value - __uint_as_float(__float_as_uint(value) & kTf32Bits)) +
             (~kTf32Bits + 1) / 2;
    };
    return {rest(values.x), rest(values.y)};
  }

  template <DType kStored, class Run>
  __device__ __forceinline__ static auto read_halves(const Run& run) {
    return run.template read<uint2>(
        [](uint2 pairs) { return Fragment{upcast_pair(pairs.x, kStored), upcast_pair(pairs.y, kStored)}; });
  }

  template <DType kStored, class Run>
  __device__ __forceinline__ static auto read_bytes(const Run& run) {
    return run.template read<uint32_t>([](uint32_t codes) {
      return Fragment{upcast_pair(byte_pair_to_f16<kStored>(codes, 0), DType::f16),
                      upcast_pair(byte_pair_to_f16<kStored>(codes, 1), DType::f16)};
    });
  }
};

struct IntegerArithmetic {
  using Acc = ptx::IntegerAcc;
  static constexpr int kParts = 1;
  static constexpr int kSteps = 1;
  static constexpr DType kDequantized = DType::i8;
  static constexpr bool kTakesNibbles = false;

  template <class Run>
  __device__ __forceinline__ static auto read(const Run& run, DType /*stored*/) {
    return run.template read<uint2>([](uint2 codes) { return codes; });
  }

  __device__ __forceinline__ static void mma(Acc& acc, uint2 upper, uint2 lower, uint2 column, int /*step*/) {
    ptx::mma_s8(acc, upper, lower, column);
  }
};

}  // namespace lowmm::cuda::portable
