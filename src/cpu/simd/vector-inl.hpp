// The vector type of the instruction set being compiled.
#if defined(LOWMM_CPU_SIMD_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)  // once for each instruction set
#ifdef LOWMM_CPU_SIMD_VECTOR_INL
#undef LOWMM_CPU_SIMD_VECTOR_INL
#else
#define LOWMM_CPU_SIMD_VECTOR_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>

// False for the fallback that runs on any CPU, which may have one lane and has no FP16 conversion.
#undef LOWMM_REAL_VECTORS
#define LOWMM_REAL_VECTORS (HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)

// An array of vectors stays in registers only if every loop over it is unrolled. It must be a C
// array: the constructor of std::array is compiled without this instruction set.
#define LOWMM_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace lowmm::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::ScalableTag<int32_t> kInts;
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<int32_t>>;

inline constexpr int kLanes = hn::MaxLanes(kFloats);
inline constexpr int kStep = 2 * kLanes;
inline constexpr int kRegisters = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;

// kStep consecutive values.
struct Pair {
  Floats low;
  Floats high;
};

HWY_INLINE Pair load_pair(const float* values) {
  return {hn::LoadU(kFloats, values), hn::LoadU(kFloats, values + kLanes)};
}

HWY_INLINE void store_pair(const Pair& pair, float* values) {
  hn::StoreU(pair.low, kFloats, values);
  hn::StoreU(pair.high, kFloats, values + kLanes);
}

HWY_INLINE Pair times(const Pair& pair, Floats factor) {
  return {hn::Mul(pair.low, factor), hn::Mul(pair.high, factor)};
}

}  // namespace lowmm::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
